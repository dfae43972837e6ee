//! A Kubernetes operator that installs clusters on machines known by MAC address.

pub mod model;
