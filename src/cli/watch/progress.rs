//! Turns a series of statuses into log lines ("news") and a live summary ("the picture"). Pure: times are arguments.

use std::collections::HashMap;

use crate::{
    cli::{
        output::{Mark, between, span},
        status::State,
    },
    crd::{NodeStatus, Reason, RunStatus},
};

#[derive(Debug, PartialEq)]
pub struct News {
    pub mark: Mark,
    pub text: String,
    /// Whether the live summary also shows this, in which case a terminal does not print the line.
    pub is_pictured: bool,
}

impl News {
    pub fn new(mark: Mark, text: String) -> Self {
        Self { mark, text, is_pictured: false }
    }

    fn pictured(mark: Mark, text: String) -> Self {
        Self { mark, text, is_pictured: true }
    }
}

/// Times are seconds since the watch began.
#[derive(Default)]
pub struct Progress {
    last: Option<State>,
    /// The installer's step, and when it was first seen.
    step: Option<(String, u64)>,
    /// When the step or the reason last changed.
    changed_at: u64,
    /// What the installer last did on each node, in this step.
    tasks: HashMap<String, String>,
}

pub fn running(state: &State) -> Option<&RunStatus> {
    state.status.runs.last().filter(|run| run.finished_at.is_none())
}

impl Progress {
    pub fn update(&mut self, state: &State, now: u64) -> Vec<News> {
        let last = self.last.replace(state.clone());
        let is_first = last.is_none();
        let last = last.unwrap_or_default();
        let (old, new) = (&last.status, &state.status);
        let mut news = Vec::new();

        let [was_running, is_running] = [&last, state].map(|state| running(state).map(|run| run.number));
        let is_new_step = new.step.is_some() && new.step.as_ref() != self.step.as_ref().map(|(step, _)| step);
        if (is_new_step || was_running != is_running)
            && let Some((step, began)) = self.step.take()
        {
            let has_failed = new.runs.iter().any(|run| Some(run.number) == was_running && run.message.is_some());
            let mark = if has_failed { Mark::Failed } else { Mark::Ok };
            news.push(News::new(mark, format!("{step} ({})", span(now - began))));
            self.tasks.clear();
        }
        let was_over =
            |run: &RunStatus| old.runs.iter().any(|old| old.number == run.number && old.finished_at.is_some());
        news.extend(new.runs.iter().filter(|run| !is_first && !was_over(run)).filter_map(run_ended));

        let known: HashMap<&str, &NodeStatus> = old.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
        news.extend(new.nodes.iter().flat_map(|node| node_changes(known.get(node.name.as_str()).copied(), node)));
        let gone = old.nodes.iter().filter(|old| new.nodes.iter().all(|node| node.name != old.name));
        news.extend(gone.map(|node| News::new(Mark::Absent, format!("{} is no longer in the cluster", node.name))));
        let warnings = new.warnings.iter().filter(|warning| !old.warnings.contains(warning));
        news.extend(warnings.map(|warning| News::new(Mark::Warning, warning.clone())));

        if let Some(run) = running(state).filter(|_| was_running != is_running) {
            news.push(News::new(Mark::Started, format!("Run {}: {}", run.number, run.step)));
        }
        if let Some(step) = new.step.clone().filter(|_| self.step.is_none()) {
            news.push(News::pictured(Mark::Started, step.clone()));
            self.step = Some((step, now));
            self.changed_at = now;
        }
        if is_first || state.message() != last.message() {
            self.changed_at = now;
            match state.reason() {
                _ if state.is_settled() => {}
                Some(Reason::Installing) => {}
                Some(_) => news.push(News::new(Mark::Waiting, state.message())),
                None => news.push(News::pictured(Mark::Waiting, state.message())),
            }
        }
        news
    }

    /// Notes a line of the installer's log, if it is of the form `12.3s NODE: TASK: RESULT`.
    pub fn read_log(&mut self, line: &str) {
        let Some((_, rest)) = line.trim_start().split_once("s   ") else { return };
        let is_node = |name: &str| self.last.iter().flat_map(|state| &state.status.nodes).any(|node| node.name == name);
        if let Some((node, task)) = rest.split_once(": ").filter(|(node, _)| is_node(node)) {
            self.tasks.insert(node.into(), task.into());
        }
    }

    /// What is going on and for how long, and then a row for each node.
    pub fn picture(&self, now: u64) -> Option<(String, Vec<Vec<String>>)> {
        let state = self.last.as_ref()?;
        let (doing, since) = match (&self.step, state.reason()) {
            (Some((step, began)), Some(Reason::Installing | Reason::Deleting)) => (step.clone(), *began),
            (_, Some(reason)) => (reason.to_string(), self.changed_at),
            (_, None) => (state.message(), self.changed_at),
        };
        let row = |node: &NodeStatus| {
            let condition = match (self.tasks.get(&node.name), node.ready) {
                (Some(task), _) => task,
                _ if node.address.is_none() => &format!("no address for {}", node.mac),
                (_, Some(true)) => "Ready",
                (_, Some(false)) => "not Ready",
                (_, None) => "",
            };
            vec![node.name.clone(), node.address.clone().unwrap_or_else(|| "-".into()), condition.into()]
        };
        Some((format!("{doing} ({})", span(now - since)), state.status.nodes.iter().map(row).collect()))
    }
}

fn run_ended(run: &RunStatus) -> Option<News> {
    let took = between(&run.started_at, run.finished_at.as_ref()?.0);
    Some(match run.message {
        None => News::new(Mark::Ok, format!("Run {} succeeded in {took}", run.number)),
        Some(_) => News::new(Mark::Failed, format!("Run {} failed after {took}", run.number)),
    })
}

fn node_changes(old: Option<&NodeStatus>, node: &NodeStatus) -> impl Iterator<Item = News> {
    let name = &node.name;
    let address = old.is_none_or(|old| old.address != node.address).then(|| match (&node.address, &node.source) {
        (Some(address), Some(source)) => News::new(Mark::Ok, format!("{name} is at {address} ({source})")),
        _ => News::pictured(Mark::Waiting, format!("{name} has no address")),
    });
    let health = node.ready.filter(|_| old.is_none_or(|old| (old.ready, &old.version) != (node.ready, &node.version)));
    let health = health.map(|is_ready| match (is_ready, &node.version) {
        (true, Some(version)) => News::new(Mark::Ok, format!("{name} is Ready at {version}")),
        (true, None) => News::new(Mark::Ok, format!("{name} is Ready")),
        (false, _) => News::new(Mark::Waiting, format!("{name} is not Ready")),
    });
    address.into_iter().chain(health)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn state(reason: &str, step: Option<&str>, runs: Value) -> State {
        let ready = json!({"type": "Ready", "status": "False", "reason": reason, "message": "why", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let node = json!({"name": "a", "roles": [], "mac": "m", "address": "192.0.2.1", "source": "lease"});
        let status = json!({"conditions": [ready], "step": step, "runs": runs, "nodes": [node]});
        State { status: serde_json::from_value(status).unwrap(), ..State::default() }
    }

    fn run(number: i32, result: &str) -> Value {
        json!({
            "number": number, "job": "j", "step": "install", "result": result, "startedAt": "2026-01-01T00:00:00Z",
            "finishedAt": (result != "Running").then_some("2026-01-01T00:01:30Z"),
            "message": (result == "Failed").then_some("disk full"),
        })
    }

    fn lines(news: Vec<News>) -> Vec<String> {
        news.iter().map(|news| format!("{} {}", news.mark.sign(false), news.text)).collect()
    }

    #[test]
    fn each_step_is_timed_and_the_one_that_a_run_fails_in_is_marked() {
        let mut progress = Progress::default();
        let at = |step| state("Installing", Some(step), json!([run(1, "Failed"), run(2, "Running")]));
        assert_eq!(lines(progress.update(&at("One"), 0)), ["✔ a is at 192.0.2.1 (lease)", "► Run 2: install", "► One"]);
        assert_eq!(progress.update(&at("One"), 5), []);
        assert_eq!(lines(progress.update(&at("Two"), 65)), ["✔ One (1m5s)", "► Two"]);

        let retried = state("Installing", Some("Two"), json!([run(2, "Failed"), run(3, "Running")]));
        assert_eq!(
            lines(progress.update(&retried, 70)),
            ["✗ Two (5s)", "✗ Run 2 failed after 1m30s", "► Run 3: install", "► Two"]
        );
    }

    #[test]
    fn a_node_shows_its_last_task_until_the_step_ends() {
        let mut progress = Progress::default();
        let at = |step| state("Installing", Some(step), json!([run(1, "Running")]));
        progress.update(&at("One"), 1);
        for line in ["   2.0s   a: Pull images: changed", "   2.1s   stranger: Pull images: ok", "   2.2s Two", "a: b"]
        {
            progress.read_log(line);
        }
        let (heading, rows) = progress.picture(4).unwrap();
        assert_eq!(
            (heading.as_str(), rows.concat().join("|").as_str()),
            ("One (3s)", "a|192.0.2.1|Pull images: changed")
        );

        progress.update(&at("Two"), 5);
        assert_eq!(progress.picture(5).unwrap().1[0][2], "");
    }
}
