//! The operator as users meet it, on a real API server. docs/contributing.md describes the set-up.

mod harness;
#[path = "../support/mod.rs"]
mod support;

mod admission;
mod approvals;
mod changes;
mod check;
mod claims;
mod cloud_provider;
mod commands;
mod compat;
mod deletion;
mod deploy;
mod economy;
mod edited_records;
mod election;
mod failures;
mod faults;
mod generate;
mod handover;
mod health;
mod helm;
mod ignition;
mod install;
mod job_command;
mod lanes;
mod large_software;
mod lost_records;
mod metrics;
mod nested;
mod pool_race;
mod pools;
mod queue;
mod released_machines;
mod reporter;
mod restarts;
mod retries;
mod software;
mod sources;
mod takeover;
mod uninstall;
mod upkeep;
mod verbs;
mod vm_pools;
mod vms;
