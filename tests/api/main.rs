//! The operator as users meet it, on a real API server. docs/contributing.md describes the set-up.

mod harness;
#[path = "../support/mod.rs"]
mod support;

mod admission;
mod changes;
mod claims;
mod cloud_provider;
mod commands;
mod compat;
mod deletion;
mod deploy;
mod failures;
mod generate;
mod health;
mod install;
mod job_command;
mod pool_race;
mod pools;
mod reporter;
mod restarts;
mod software;
mod sources;
mod takeover;
mod vm_pools;
mod vms;
