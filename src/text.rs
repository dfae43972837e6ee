//! Small helpers for the sentences in status, Events and the command line.

use std::fmt::Display;

/// One line of at most `limit` bytes, for text that comes from outside.
pub fn clip(text: &str, limit: usize) -> String {
    let words: Vec<&str> =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    let line = words.join(" ");
    if line.len() <= limit { line } else { format!("{}...", &line[..line.floor_char_boundary(limit - 3)]) }
}

/// The first few items and a count of the rest, so that a large cluster does not make a large message.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    const SHOWN: usize = 5;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(separator);
    match items.count() {
        0 => shown,
        more => format!("{shown}{separator}and {more} more"),
    }
}

/// The name that `written` is a misspelling of. Case and punctuation count for nothing.
pub fn closest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// A name within this edit distance of a known one is taken for a typo.
    const MAX_EDITS: usize = 2;
    let written = letters(written);
    let edits = |name: &'a str| {
        let candidate = letters(name);
        let allowed = MAX_EDITS.min(candidate.len() / 3);
        let is_near = written.len().abs_diff(candidate.len()) <= allowed;
        is_near.then(|| strsim::osa_distance(&written, &candidate)).filter(|&edits| edits <= allowed).zip(Some(name))
    };
    known.into_iter().filter_map(edits).min().map(|(_, name)| name)
}

pub fn letters(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
