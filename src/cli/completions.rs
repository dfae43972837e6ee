//! `bpa completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Answer, Cli, output::pour};

/// Print a script that makes a shell complete bpa's verbs and flags
#[derive(clap::Args)]
#[command(
    alias = "completion",
    after_help = "Examples:
  source <(bpa completions bash)
  bpa completions zsh >\"${fpath[1]}/_bpa\"
  bpa completions fish >~/.config/fish/completions/bpa.fish"
)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> anyhow::Result<Answer> {
    // The script is buffered because the generator panics if it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "bpa", &mut script);
    pour(&script).map(|_| Answer::Yes)
}
