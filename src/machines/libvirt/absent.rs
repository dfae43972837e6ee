//! Stands for this module in a build without libvirt.

use super::{Hindrance, Workshop};
use crate::{crd::LibvirtPool, domain::PoolMachine, sources::NOT_BUILT_IN};

pub async fn check(workshop: &Workshop<'_>, machine: &PoolMachine, _: &LibvirtPool) -> Result<(), Hindrance> {
    destroy(workshop, machine).await
}

pub use check as make;

pub async fn destroy(_: &Workshop<'_>, _: &PoolMachine) -> Result<(), Hindrance> {
    Err(Hindrance(NOT_BUILT_IN.into()))
}
