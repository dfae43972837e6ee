//! The binary under the names that kubectl looks for: `kubectl-bpa` and `kubectl_complete-bpa`.

use std::{env, path::PathBuf, process::ExitCode};

use clap::{Arg, Command, CommandFactory, FromArgMatches};

use super::{Cli, print};

const PLUGIN: &str = "kubectl bpa";

fn is_called(name: &str) -> bool {
    env::args_os().next().is_some_and(|path| PathBuf::from(path).ends_with(name))
}

/// What the user typed to get here.
pub fn program() -> &'static str {
    if is_called("kubectl-bpa") { PLUGIN } else { "bpa" }
}

pub(super) fn parse() -> Cli {
    let command = if program() == PLUGIN { as_plugin(Cli::command()).bin_name(PLUGIN) } else { Cli::command() };
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

/// Makes the examples say `kubectl bpa`.
fn as_plugin(command: Command) -> Command {
    let examples = command.get_after_help().map(|text| text.to_string().replace(" bpa ", &format!(" {PLUGIN} ")));
    let command = command.mut_subcommands(as_plugin);
    match examples {
        Some(examples) => command.after_help(examples),
        None => command,
    }
}

pub fn is_asked_to_complete() -> bool {
    is_called("kubectl_complete-bpa")
}

/// Answers kubectl with one candidate a line, and then whether to offer files (`:0`) or not (`:4`).
pub fn complete() -> ExitCode {
    let words = Vec::from_iter(env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let (partial, before) = words.split_last().map_or(("", &[][..]), |(last, before)| (last, before));
    let answer = match candidates(before, partial) {
        Some(all) => {
            all.iter().filter(|word| word.starts_with(partial)).fold(String::new(), |text, word| text + word + "\n")
                + ":4\n"
        }
        None => ":0\n".into(),
    };
    print(&answer).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The completions of a partly typed word, or `None` if the shell should complete a file name.
fn candidates(before: &[String], partial: &str) -> Option<Vec<String>> {
    let mut root = Cli::command();
    root.build();
    let verb = before.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    let arguments = || verb.get_arguments().filter(|argument| !argument.is_hide_set());
    let long = |argument: &Arg| argument.get_long().map(|name| format!("--{name}"));
    let is_awaiting_value = |argument: &&Arg| {
        let spellings = [long(argument), argument.get_short().map(|letter| format!("-{letter}"))];
        argument.get_action().takes_values() && spellings.iter().flatten().any(|flag| before.last() == Some(flag))
    };
    let values =
        |argument: &Arg| Vec::from_iter(argument.get_possible_values().iter().map(|value| value.get_name().into()));
    Some(match arguments().find(is_awaiting_value) {
        Some(flag) if flag.get_value_hint() == clap::ValueHint::AnyPath => return None,
        Some(flag) => values(flag),
        None if partial.starts_with('-') => arguments().filter_map(long).collect(),
        None => {
            let verbs = verb.get_subcommands().filter(|verb| !verb.is_hide_set()).map(|verb| verb.get_name().into());
            verbs.chain(verb.get_positionals().flat_map(values)).collect()
        }
    })
}
