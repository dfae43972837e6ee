//! The library interface of the first release, kept for programs that were written against it.
//!
//! The operator itself uses nothing here, and a change to the operator should need no change here.

#![allow(deprecated, reason = "the deprecated names are defined and converted here")]

pub mod api;
mod client;
mod handover;
pub mod installer;
pub mod lazy;
pub mod model;
pub mod observe;
pub mod plan;
mod record;
