//! `bpa manifests`.

use super::{Answer, print};
use crate::{manifests, yaml};

/// Print the manifests that install the operator
#[derive(clap::Args)]
#[command(after_help = "Example:\n  bpa manifests | kubectl apply -f -")]
pub struct Args {
    /// Print only the CRDs
    #[arg(long, conflicts_with = "no_crds")]
    crds: bool,

    /// Print everything but the CRDs
    #[arg(long)]
    no_crds: bool,
}

pub fn run(args: Args) -> anyhow::Result<Answer> {
    let crds = if args.no_crds { Vec::new() } else { manifests::crds() };
    let operator = if args.crds { Vec::new() } else { manifests::operator() };
    let documents: Vec<String> = crds.iter().chain(&operator).map(yaml::to_string).collect();
    print(&documents.join("---\n")).map(|()| Answer::Yes)
}
