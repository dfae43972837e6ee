//! A Kubernetes operator that installs clusters on machines known by MAC address.
//!
//! ```text
//! sources ──> host index ──┐
//! Provisioning ─> validate ┴─> plan ─> render ─> apply ─> status
//!                 └────── pure: no client, file or clock ─┘
//! ```
//!
//! [`api`], [`model`], [`leases`], [`plan`] and [`installer`] are pure. [`sources`], [`controller`] and [`cli`] do the I/O.

pub mod api;
pub mod cli;
pub mod client;
pub mod controller;
pub mod error;
pub mod handover;
pub mod input;
pub mod installer;
mod jitter;
pub mod lazy;
pub mod leases;
pub mod machines;
pub mod manifests;
pub mod model;
pub mod plan;
mod shutdown;
pub mod sources;
pub mod templates;
mod text;
pub mod watch;
mod yaml;
