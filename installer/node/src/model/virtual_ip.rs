//! What a master knows of the cluster's virtual IP.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The file that a master has for as long as it takes its turn at holding the address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub address: IpAddr,
    /// This master's name.
    pub node: String,
}

/// What preflight finds out about the address that the spec asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// This master has a share in it already.
    Shared,
    /// Some machine answers there.
    Answers(IpAddr),
    /// Why this master could never hold it.
    Unfit(String),
}
