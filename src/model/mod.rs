//! The validated vocabulary that every later stage works with. Pure: no client, file or clock.

mod mac;

pub use mac::{Mac, MacError};
