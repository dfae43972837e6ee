//! How the verbs write: streams, colours, tables and times.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    ops::ControlFlow,
};

use anstyle::AnsiColor;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::Value;

use crate::{text::clip, yaml};

/// Writes data, and says whether anyone still reads it.
pub fn pour(bytes: &[u8]) -> anyhow::Result<ControlFlow<()>> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        Err(error) => Err(anyhow::Error::new(error).context("cannot write the output")),
    }
}

/// Writes data. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    pour(text.as_bytes()).map(drop)
}

/// Writes a line for the person at the terminal.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Whether a stream is a terminal that understands escape sequences.
pub fn is_interactive(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub fn is_coloured(stream: &impl IsTerminal) -> bool {
    is_interactive(stream) && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// What a line reports. The signs differ, so that nothing rests on colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Started,
    Waiting,
    Absent,
    Ok,
    Warning,
    Failed,
}

impl Mark {
    pub fn sign(self, is_coloured: bool) -> String {
        let (sign, colour) = match self {
            Self::Started => ('►', AnsiColor::Cyan),
            Self::Waiting => ('◎', AnsiColor::Yellow),
            Self::Absent => ('-', AnsiColor::BrightBlack),
            Self::Ok => ('✔', AnsiColor::Green),
            Self::Warning => ('!', AnsiColor::Yellow),
            Self::Failed => ('✗', AnsiColor::Red),
        };
        let style = colour.on_default();
        if is_coloured { format!("{style}{sign}{style:#}") } else { sign.into() }
    }
}

/// kubectl's `-o`.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Output {
    Text,
    Wide,
    Json,
    Yaml,
}

impl Output {
    pub fn render(self, data: impl FnOnce() -> Value, text: impl FnOnce() -> String) -> String {
        match self {
            Self::Json => format!("{:#}\n", data()),
            Self::Yaml => yaml::to_string(&data()),
            Self::Text | Self::Wide => text(),
        }
    }
}

/// Strips control characters from untrusted text, so that it cannot move the cursor or start a new row.
pub fn one_line(text: &str) -> String {
    clip(text, 4096)
}

pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("<none>".into(), |value| one_line(&value.to_string()))
}

/// Columns padded as kubectl pads them.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// A length of time in its two largest units, such as 3m20s.
pub fn span(seconds: u64) -> String {
    let (large, unit, small, subunit) = match seconds {
        ..60 => return format!("{seconds}s"),
        60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        3600..86400 => (seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => (seconds / 86400, 'd', seconds / 3600 % 24, 'h'),
    };
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit}{small}{subunit}") }
}

/// Formats the time from `start` to `end`. It is zero if another machine's clock has put `start` in the future.
pub fn between(start: &Time, end: Timestamp) -> String {
    span(u64::try_from(end.as_second() - start.0.as_second()).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_has_at_most_two_units() {
        let spans = [0, 59, 60, 200, 3599, 3661, 86400, 90061].map(span);
        assert_eq!(spans, ["0s", "59s", "1m", "3m20s", "59m59s", "1h1m", "1d", "1d1h"]);
    }
}
