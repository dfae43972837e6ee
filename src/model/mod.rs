//! The validated vocabulary that every later stage works with. Pure: no client, file or clock.

mod evidence;
mod index;
mod key;
mod mac;
mod resolve;

pub use evidence::*;
pub use index::HostIndex;
pub use key::Key;
pub use mac::{Mac, MacError};
pub use resolve::*;
