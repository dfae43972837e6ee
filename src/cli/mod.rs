//! The `bpa` command: one file for each verb. Data goes to standard output, and everything else to standard error.

mod approve;
mod connection;
mod generate;
mod hosts;
mod manifests;
mod plan;
mod report;
mod retry;
mod world;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::connection::Connection;
use crate::{controller, error::describe};

/// Install Kubernetes clusters on machines known by MAC address
#[derive(Parser)]
#[command(name = "bpa", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Run the operator
    #[command(after_help = "Example:\n  bpa run --leases /var/lib/dhcp/dhcpd.leases")]
    Run(Box<controller::Settings>),
    Generate(generate::Args),
    Plan(Box<plan::Args>),
    Hosts(Box<hosts::Args>),
    Approve(approve::Args),
    Retry(retry::Args),
    Manifests(manifests::Args),
    #[command(hide = true)]
    Report(report::Args),
}

/// How a verb that ran to its end came out. One that could not, exits 2.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Yes,
    No,
}

impl Answer {
    /// Declines, and says why.
    fn no(why: impl std::fmt::Display) -> anyhow::Result<Self> {
        say(why);
        Ok(Self::No)
    }
}

pub fn main() -> ExitCode {
    let Cli { verb, connection } = Cli::parse();
    start_logging(matches!(verb, Verb::Run(_) | Verb::Report(_)));
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let answer = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let answer = runtime.block_on(run(verb, &connection));
        // A call to a hypervisor that hangs must not keep the process alive.
        runtime.shutdown_background();
        answer
    });
    match answer {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::FAILURE,
        Err(error) => {
            say(format_args!("error: {}", describe(error.as_ref())));
            ExitCode::from(2)
        }
    }
}

async fn run(verb: Verb, connection: &Connection) -> anyhow::Result<Answer> {
    match verb {
        Verb::Run(settings) => controller::run(connection.client().await?, *settings).await.map(|()| Answer::Yes),
        Verb::Generate(args) => generate::run(args, connection),
        Verb::Plan(args) => plan::run(*args, connection).await,
        Verb::Hosts(args) => hosts::run(*args, connection).await,
        Verb::Approve(args) => approve::run(args, connection).await,
        Verb::Retry(args) => retry::run(args, connection).await,
        Verb::Manifests(args) => manifests::run(args),
        Verb::Report(args) => report::run(args, connection).await,
    }
}

fn start_logging(is_service: bool) {
    let default =
        if is_service { "warn,bpa_operator=info,kube_client=off,kube_runtime=error" } else { "off,bpa_operator=warn" };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let is_coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(is_coloured)
        .with_target(false);
    if is_service { logs.init() } else { logs.without_time().init() }
}

/// Writes data. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the output"))
        }
        _ => Ok(()),
    }
}

/// Writes a line for the person at the terminal.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Columns padded as kubectl pads them.
fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
