//! `bpa move`.

use std::path::PathBuf;

use super::{Answer, Connection, output::Mark, print, say};
use crate::{
    domain::is_dns_name,
    handover::{Error, Handover, Outcome},
};

/// Hand a cluster to another management cluster, or to itself
///
/// Nothing is installed, reset or deprovisioned. If it is interrupted, run it again. Exits 1 if the move is refused.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  bpa move edge-7 --to-kubeconfig hub.conf --dry-run
  bpa kubeconfig edge-7 >edge-7.conf && bpa move edge-7 --to-kubeconfig edge-7.conf")]
pub struct Args {
    /// The Provisioning
    name: String,

    /// The kubeconfig of the new management cluster
    #[arg(long, value_name = "FILE")]
    to_kubeconfig: PathBuf,

    /// That kubeconfig's context
    #[arg(long, value_name = "NAME")]
    to_context: Option<String>,

    /// Check everything and list what would move, but change nothing
    #[arg(long)]
    dry_run: bool,

    /// Undo a move that stopped before its point of no return
    #[arg(long, conflicts_with = "dry_run")]
    abort: bool,
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let name = args.name;
    anyhow::ensure!(is_dns_name(&name), "{name:?} cannot be the name of a Provisioning");
    let source = connection.client().await?;
    let target = Connection::beside(&source, args.to_kubeconfig, args.to_context).client().await?;
    let is_coloured = super::output::is_coloured(&std::io::stderr());
    let tell = |step: &str| say(format_args!("{} {step}", Mark::Started.sign(is_coloured)));
    let handover = Handover::new(source, target, &name, &tell);
    let outcome = match (args.dry_run, args.abort) {
        (true, _) => handover.dry_run().await,
        (_, true) => handover.abort().await,
        _ => handover.carry_out().await,
    };
    let text = match outcome {
        Ok(Outcome::WouldMove(objects)) => objects.iter().map(|object| format!("would move {object}\n")).collect(),
        Ok(Outcome::WouldFinish) => format!("would finish the move of {name}, which is past its point of no return\n"),
        Ok(Outcome::Moved) => format!("{name} is managed by the target\n"),
        Ok(Outcome::Stayed) => format!("{name} is managed by the source\n"),
        Err(Error::Refused(cause)) => return Answer::no(format!("{name} is refused: {cause}")),
        Err(error) => return Err(anyhow::Error::new(error).context("the move stopped, and goes on when run again")),
    };
    print(&text).map(|()| Answer::Yes)
}
