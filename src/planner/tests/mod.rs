//! The planner, driven through whole lives of a cluster with no API server.

mod day2;
mod kubespray;
mod random_lives;
mod runs;
mod site;
mod specs;
