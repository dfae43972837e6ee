//! The installers.

pub use crate::installers::*;
