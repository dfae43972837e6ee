//! The control plane and the operator as processes, and what the kernel and the audit log say of them.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Lines, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use serde::Deserialize;
use tokio::time::sleep;

use crate::fleet::{FLEET, NEIGHBOUR, TENANT};

/// Of all its threads, in user and system mode.
fn cpu_of(pid: &str) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    // Linux counts these in hundredths of a second.
    Duration::from_millis(10 * fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
}

#[derive(Deserialize)]
pub struct Entry {
    pub verb: String,
    #[serde(rename = "requestURI")]
    pub uri: String,
}

pub struct Plane {
    script: Child,
    answers: Lines<BufReader<ChildStdout>>,
    folder: PathBuf,
}

impl Plane {
    /// Without controllers, whose work would be the same on both sides and so flatter every ratio.
    pub fn start() -> Self {
        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/control-plane.sh"));
        let mut script =
            command.arg("--without-controllers").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut answers = BufReader::new(script.stdout.take().unwrap()).lines();
        Self { folder: answers.next().expect("the control plane did not start").unwrap().into(), script, answers }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn restart_api_server(&mut self) {
        writeln!(self.script.stdin.as_ref().unwrap(), "restart").unwrap();
        self.answers.next().expect("the API server did not restart").unwrap();
    }

    /// Each request under the operator's account, other than watches and those for the Lease.
    pub fn audit(&self) -> Vec<Entry> {
        let log = fs::read_to_string(self.file("audit.jsonl")).unwrap();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok());
        entries.filter(|entry| entry.verb != "watch" && !entry.uri.contains("/leases")).collect()
    }

    /// Their verbs.
    pub fn requests(&self) -> Vec<String> {
        self.audit().into_iter().map(|entry| entry.verb).collect()
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        // Waiting closes the script's input first, which stops it.
        self.script.wait().unwrap();
    }
}

pub struct Operator {
    child: Child,
    listen: SocketAddr,
}

impl Operator {
    /// Returns once it is ready.
    pub async fn start(plane: &Plane) -> Self {
        let listen = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_bpa"));
        command
            .env_clear()
            .env("KUBECONFIG", plane.file("operator.conf"))
            .stderr(File::create(plane.file("operator.log")).unwrap());
        command.args([
            "run",
            "--watch-namespace",
            &[FLEET, TENANT, NEIGHBOUR].join(","),
            "--host-namespace",
            FLEET,
            "--listen",
            &listen.to_string(),
        ]);
        // An API server with this much in it takes longer than the usual lease to restart.
        command.args(["--lease-seconds", "300"]);
        let operator = Self { child: command.spawn().unwrap(), listen };
        operator.until(Duration::from_millis(10), async || operator.get("/readyz").ends_with("ok\n")).await;
        operator
    }

    async fn until(&self, interval: Duration, holds: impl AsyncFn() -> bool) {
        let began = Instant::now();
        while !holds().await {
            assert!(began.elapsed() < Duration::from_secs(300), "the operator is stuck: {}", self.get("/readyz"));
            sleep(interval).await;
        }
    }

    fn get(&self, path: &str) -> String {
        let mut answer = String::new();
        if let Ok(mut stream) = TcpStream::connect(self.listen) {
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer)).unwrap();
        }
        answer
    }

    /// The sum of the samples that start with this.
    pub fn metric(&self, start: &str) -> f64 {
        let page = self.get("/metrics");
        assert!(page.contains(start), "{start} is not among the metrics: {page}");
        page.lines()
            .filter(|line| line.starts_with(start))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Returns once no reconcile has ended for two seconds.
    pub async fn await_rest(&self) {
        self.until(Duration::ZERO, async || {
            let before = self.metric("bpa_reconciles_total");
            sleep(Duration::from_secs(2)).await;
            before == self.metric("bpa_reconciles_total")
        })
        .await;
    }

    /// Call it while the sources are failing.
    pub async fn await_relist(&self) {
        let feeds = |source: &str, state: &str| {
            self.metric(&format!("bpa_source_feeds{{source=\"{source}\",state=\"{state}\""))
        };
        let is_listed = |source: &&str| feeds(source, "failing") + feeds(source, "syncing") == 0.0;
        self.until(Duration::from_secs(1), async || ["baremetalhost", "virtlet"].iter().all(is_listed)).await;
        self.await_rest().await;
    }

    pub fn cpu(&self) -> Duration {
        cpu_of(&self.child.id().to_string())
    }

    pub fn peak_mebibytes(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Operator {
    /// With SIGTERM, so that the next one gets the Lease at once.
    fn drop(&mut self) {
        Command::new("sh").args(["-c", &format!("kill {}", self.child.id())]).status().unwrap();
        self.child.wait().unwrap();
    }
}
