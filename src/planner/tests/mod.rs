//! The planner, driven through whole lives of a cluster with no API server.

mod day2;
mod golden;
mod kubespray;
mod machines;
// mod random_lives;
mod runs;
mod site;
mod specs;
