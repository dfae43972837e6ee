//! An object from the API server, whose fields are parsed only when they are wanted.

pub use crate::raw_object::RawObject;

#[deprecated = "renamed to `RawObject`"]
pub type Lazy = RawObject;
