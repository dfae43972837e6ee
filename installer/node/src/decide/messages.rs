//! Picks out of a program's output the part that says what went wrong.

const MAX_CHARS: usize = 700;

/// From the output of a command that failed.
pub fn gist(output: &str) -> String {
    let noise = ["W: ", "[WARNING", "Warning: ", "To see the stack trace", "[preflight] If you know", "evicting pod"];
    let errors = ["[ERROR", "E: ", "Error", "error", "couldn't", "failed"];
    let starts = |line: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| line.starts_with(prefix));
    let lines = lines(output).filter(|line| !starts(line, &noise) && !matches!(klog_level(line), Some('I' | 'W')));
    last(lines.collect(), |line| starts(line, &errors), 4)
}

/// From the end of a service's journal.
pub fn last_words(journal: &str) -> String {
    let marks =
        ["level=error", "level=fatal", "failed to load plugin", "containerd: ", "Error: ", "error: ", "panic: "];
    let is_error =
        |line: &str| matches!(klog_level(line), Some('E' | 'F')) || marks.iter().any(|mark| line.contains(mark));
    last(lines(journal).collect(), is_error, 1)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}

/// Kubernetes' programs start a log line with its level and the date, as in `E1226`.
fn klog_level(line: &str) -> Option<char> {
    let has_date = line.get(1..6)?.strip_suffix(' ')?.bytes().all(|byte| byte.is_ascii_digit());
    line.chars().next().filter(|_| has_date)
}

/// The last few different errors, or the last lines if none looks like one.
fn last(lines: Vec<&str>, is_error: impl Fn(&str) -> bool, count: usize) -> String {
    let has_errors = lines.iter().any(|line| is_error(line));
    let mut chosen = Vec::new();
    for line in lines.into_iter().rev().filter(|line| !has_errors || is_error(line)) {
        let line = line.split_once("] ").filter(|_| klog_level(line).is_some()).map_or(line, |(_, message)| message);
        if chosen.len() < count && !chosen.contains(&line) {
            chosen.insert(0, line);
        }
    }
    chosen.join(" ").chars().take(MAX_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_picked_out_of_a_commands_output() {
        let output = "W1225 noise\n[preflight] Running\n\t[ERROR Mem]: too little\nTo see the stack trace use --v=5\n";
        assert_eq!(gist(output), "[ERROR Mem]: too little");
        assert_eq!(gist("é1234 one\ntwo\n"), "é1234 one two");
    }

    #[test]
    fn a_services_last_error_is_its_last_words() {
        let journal = "E1226 10:00:00.1 7 a.go:1] earlier\nE1226 10:00:01.1 8 run.go:72] \"command failed\" err=\"no\"\n\
                       I1226 10:00:03.1 9 server.go:1] starting";
        assert_eq!(last_words(journal), "\"command failed\" err=\"no\"");
    }
}
