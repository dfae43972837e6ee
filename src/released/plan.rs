//! The planner.

pub use crate::planner::*;
