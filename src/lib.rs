//! A Kubernetes operator that installs clusters on machines known by MAC address.

pub mod api;
pub mod error;
pub mod input;
pub mod leases;
pub mod model;
pub mod sources;
pub mod watch;
