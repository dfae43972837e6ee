//! The one program that the kubeadm installer puts on a host.
//!
//! `model`, `decide` and `render` are pure. `system` reaches the host, and `tasks` and `agent` put the two together.

mod agent;
mod decide;
mod model;
mod render;
mod system;
mod tasks;

use std::{env, io, path::Path, process::ExitCode};

const USAGE: &str = "usage: bpa-node task          carry out the JSON request on standard input, and print the reply
       bpa-node agent CONFIG  run the API server proxy and the pod network
       bpa-node virtual-ip    run keepalived on this master
       bpa-node stand-down    stop this master for good; the agent calls it after a restore
       bpa-node --version";

fn main() -> ExitCode {
    system::initialise();
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let outcome = match &arguments[..] {
        [verb] if verb == "task" => tasks::serve(io::stdin().lock(), io::stdout().lock()),
        [verb, config] if verb == "agent" => agent::run(Path::new(config)),
        [verb] if verb == "virtual-ip" => agent::virtual_ip::run(),
        [verb] if verb == "stand-down" => tasks::stand_down(),
        [flag] if flag == "--version" => {
            println!("bpa-node {}", env!("CARGO_PKG_VERSION"));
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(|error| eprintln!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
