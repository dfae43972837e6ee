//! `bpa move`.

use std::path::PathBuf;

use anyhow::Context;

use super::{Answer, Connection, output::Mark, print, say};
use crate::{
    domain::is_dns_name,
    handover::{Error, Handover, Outcome, abort_without_target},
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
    #[arg(long, value_name = "FILE", required_unless_present = "without_target")]
    to_kubeconfig: Option<PathBuf>,

    /// That kubeconfig's context
    #[arg(long, value_name = "NAME")]
    to_context: Option<String>,

    /// Check everything and list what would move, but change nothing
    #[arg(long)]
    dry_run: bool,

    /// Undo a move that stopped before its point of no return
    #[arg(long, conflicts_with = "dry_run")]
    abort: bool,

    /// Abort although the target is lost. Any copies stay there, frozen
    #[arg(long, requires = "abort", conflicts_with_all = ["to_kubeconfig", "to_context", "dry_run"])]
    without_target: bool,
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let name = args.name;
    anyhow::ensure!(is_dns_name(&name), "{name:?} cannot be the name of a Provisioning");
    let source = connection.client().await?;
    let is_coloured = super::output::is_coloured(&std::io::stderr());
    let tell = |step: &str| say(format_args!("{} {step}", Mark::Started.sign(is_coloured)));
    let unreachable = || {
        let command = connection.suggest(format_args!("move {name} --abort --without-target"));
        format!("cannot reach the target (if it is lost, run `{command}`)")
    };
    let outcome = match args.to_kubeconfig {
        None => abort_without_target(&source, &name, &tell).await,
        Some(kubeconfig) => {
            let target = Connection::beside(&source, kubeconfig, args.to_context).client().await;
            let target = if args.abort { target.with_context(unreachable)? } else { target? };
            let handover = Handover::new(source, target, &name, &tell);
            match (args.dry_run, args.abort) {
                (true, _) => handover.dry_run().await,
                (_, true) => match handover.abort().await {
                    Err(Error::Call(error)) if !handover.can_reach_target().await => {
                        return Err(error).with_context(unreachable);
                    }
                    outcome => outcome,
                },
                _ => handover.carry_out().await,
            }
        }
    };
    let text = match outcome {
        Ok(Outcome::WouldMove(objects)) => objects.iter().map(|object| format!("would move {object}\n")).collect(),
        Ok(Outcome::WouldFinish) => format!("would finish the move of {name}, which is past its point of no return\n"),
        Ok(Outcome::Moved) => format!("{name} is managed by the target\n"),
        Ok(Outcome::Stayed) => format!("{name} is managed by the source\n"),
        Err(Error::Refused(cause)) => return Answer::no(format!("{name} is refused: {cause}")),
        Err(error) if args.abort => return Err(error).context("the abort stopped, and goes on when run again"),
        Err(error) => return Err(error).context("the move stopped, and goes on when run again"),
    };
    print(&text).map(|()| Answer::Yes)
}
