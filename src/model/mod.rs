//! The validated vocabulary that every later stage works with. Pure: no client, file or clock.

mod evidence;
mod health;
mod index;
mod key;
mod kubeconfig;
mod layout;
mod ledger;
mod mac;
mod names;
mod networks;
mod packages;
mod pool;
mod record;
mod report;
mod resolve;
mod spec;
mod vars;
mod version;

pub use evidence::*;
pub use health::*;
pub use index::*;
pub use key::*;
pub use kubeconfig::*;
pub use layout::*;
pub use ledger::*;
pub use mac::*;
pub use names::*;
pub use networks::*;
pub use packages::*;
pub use pool::*;
pub use record::*;
pub use report::*;
pub use resolve::*;
pub use spec::*;
pub use vars::*;
pub use version::*;
