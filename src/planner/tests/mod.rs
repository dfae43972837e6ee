//! The planner, driven through whole lives of a cluster with no API server.

mod addresses;
mod approvals;
mod backup_store;
mod backups;
mod certificates;
mod day2;
mod faults;
mod first_boot;
mod following;
mod golden;
mod invariants;
mod kubespray;
mod lanes;
mod machines;
mod ownership;
mod pools;
mod random_lives;
mod restores;
mod retries;
mod runs;
mod settings;
mod site;
mod sites;
mod specs;
mod versions;
mod virtual_ip;
