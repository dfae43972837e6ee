//! Measures the operator against a bare client on one real API server. docs/performance.md gives the method.
//!
//! It fails if a target is missed.

mod api;
mod baseline;
mod fleet;
mod latency;
mod live;
mod mischief;
mod processes;
mod sites;

use std::{
    ops::Range,
    process::ExitCode,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use self::{
    api::{Api, Arrivals, HOST, JOB, PROVISIONING},
    baseline::Baseline,
    fleet::{BARE, FLEET, NODES},
    latency::Rounds,
    processes::{Entry, Operator, Plane},
    sites::{Manner, Sites},
};

const FEW_HOSTS: usize = 100;
const HOSTS: usize = 10_000;
const CLUSTERS: usize = 1000;
const PODS: usize = 5000;
/// Calls in flight, for the bare client as for the operator.
const AT_ONCE: usize = 16;
const STARTS: usize = 5;
/// The two sides take turns with this many clusters of the burst, since the machine's speed drifts.
const TURN: usize = 100;

struct Bench {
    plane: Plane,
    admin: Api,
    jobs: Arrivals,
    ready: Arrivals,
}

#[derive(Default)]
struct Table {
    misses: usize,
}

impl Table {
    fn row(&mut self, measure: &str, detail: String, figure: f64, target: f64) {
        self.misses += usize::from(figure > target);
        println!(
            "{measure:<38} {figure:>7.2} {target:>7.2}  {:<7}{detail}",
            if figure > target { "MISSED" } else { "" }
        );
    }

    /// A miss names the first few, since the audit log does not outlast the run.
    fn no_requests(&mut self, measure: &str, requests: &[Entry]) {
        let first = Vec::from_iter(requests.iter().take(5).map(|entry| format!("{} {}", entry.verb, entry.uri)));
        self.row(measure, first.join(", "), requests.len() as f64, 0.0);
    }

    fn ratio(&mut self, measure: &str, ours: &[Duration], theirs: &[Duration], target: f64) {
        let [a, b] = [ours, theirs].map(|times| [0.5, 0.99].map(|rank| percentile(times, rank)));
        let tails = if ours.len() > STARTS { format!("; p99 {:.1} against {:.1}", a[1], b[1]) } else { String::new() };
        self.row(measure, format!("{:.1} ms against {:.1}{tails}", a[0], b[0]), a[0] / b[0], target);
    }
}

/// In milliseconds, by nearest rank.
fn percentile(times: &[Duration], rank: f64) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[(rank * sorted.len() as f64).ceil() as usize - 1].as_secs_f64() * 1e3
}

async fn for_each(numbers: Range<usize>, work: impl AsyncFn(usize)) {
    stream::iter(numbers).for_each_concurrent(AT_ONCE, |number| work(number)).await;
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    sites::enter_own_network();
    let plane = Plane::start();
    let admin = Api::connect(&plane.file("admin.conf")).await;
    fleet::prepare(&admin).await;
    let jobs = Arrivals::follow(&admin, JOB, |_| true);
    let ready = Arrivals::follow(&admin, PROVISIONING, |object| object.field("status")["phase"] == "Ready");
    let (mut bench, mut table) = (Bench { plane, admin, jobs, ready }, Table::default());
    println!("{:<38} {:>7} {:>7}", "measure", "figure", "target");

    let add_hosts =
        async |numbers| for_each(numbers, async |n| drop(bench.admin.create(HOST, FLEET, fleet::host(n)).await)).await;
    add_hosts(0..FEW_HOSTS).await;
    let operator = Operator::start(&bench.plane).await;
    let baseline = Baseline::learn(&bench).await;
    let few = Rounds::of_creation(&bench, &baseline, "few").await;
    drop(operator);

    add_hosts(FEW_HOSTS..HOSTS).await;
    let (mut starts, mut lists) = (Vec::new(), Vec::new());
    for _ in 0..STARTS {
        let began = Instant::now();
        assert_eq!(baseline.api.count(HOST, FLEET).await, HOSTS);
        lists.push(began.elapsed());
        let began = Instant::now();
        let _operator = Operator::start(&bench.plane).await;
        starts.push(began.elapsed());
    }
    table.ratio("start to ready", &starts, &lists, 1.5);

    let operator = Operator::start(&bench.plane).await;
    let many = Rounds::of_creation(&bench, &baseline, "many").await;
    let late = Rounds::of_last_host(&bench, &baseline).await;
    table.ratio("create to Job", &many.to_job.operator, &many.to_job.bare, 1.5);
    table.ratio("create to Job, least writes", &many.to_job.operator, &many.least, 1.5);
    table.ratio("last host to Job", &late.operator, &late.bare, 1.5);
    table.ratio("Job complete to Ready", &many.to_ready.operator, &many.to_ready.bare, 1.5);
    table.ratio("create to Job, 10,000 hosts to 100", &many.to_job.operator, &few.to_job.operator, 1.2);

    for_each(0..PODS, async |n| fleet::run_pod(&bench.admin, n).await).await;
    burst(&bench, &baseline, &operator, &mut table).await;
    rest(&bench, &operator, &mut table).await;

    let sites = Sites::new((0..CLUSTERS).map(|n| (n * NODES, Manner::Plain)).chain(mischief::SITES));
    let mut plug = Some(sites.power_on());
    live::bring_to_life(&bench, &operator, &sites).await;
    live::outage(&bench, &operator, &sites, &mut plug, &mut table).await;
    live::class_edit(&bench, &operator, &mut table).await;

    let requests = bench.plane.requests().len();
    bench.plane.restart_api_server();
    operator.await_relist().await;
    let pages = bench.plane.requests().split_off(requests).iter().filter(|verb| *verb == "list").count();
    assert!(pages >= (HOSTS + PODS) / 500, "there was no relist");
    table.row("peak RSS of the live fleet, MiB", String::new(), operator.peak_mebibytes(), 128.0);
    mischief::measure(&bench, &sites, &mut table).await;
    if table.misses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn burst(bench: &Bench, baseline: &Baseline, operator: &Operator, table: &mut Table) {
    let name = live::name;
    let have_jobs = async |namespace, numbers: Range<usize>, began: Instant| {
        let arrivals = stream::iter(numbers).then(async |n| bench.jobs.of(namespace, &fleet::job_name(&name(n))).await);
        arrivals.fold(began, async |last, arrival| last.max(arrival)).await - began
    };
    let (requests, cpu, mut turns) = (bench.plane.requests().len(), operator.cpu(), Vec::new());
    for turn in (0..CLUSTERS).step_by(TURN).map(|first| first..first + TURN) {
        let scripts = Vec::from_iter(turn.clone().map(|n| baseline.script(&name(n), n)));
        let create =
            |namespace| move |n| bench.admin.create(PROVISIONING, namespace, fleet::provisioning(&name(n), n * NODES));
        // A collection costs the server seconds, so neither side inherits garbage.
        bench.admin.collect_garbage().await;
        let began = Instant::now();
        let created = stream::iter(turn.clone()).map(create(BARE)).buffered(AT_ONCE).zip(stream::iter(&scripts));
        created
            .for_each_concurrent(AT_ONCE, async |(version, script)| drop(baseline.launch(script, version).await))
            .await;
        let bare = have_jobs(BARE, turn.clone(), began).await;

        bench.admin.collect_garbage().await;
        let began = Instant::now();
        for_each(turn.clone(), async |n| drop(create(FLEET)(n).await)).await;
        turns.push((have_jobs(FLEET, turn, began).await, bare));
        operator.await_rest().await;
    }
    let each = |time: Duration| time.as_secs_f64() * 1e3 / CLUSTERS as f64;
    let (ours, bare) =
        turns.iter().fold((0.0, 0.0), |sums, it| (sums.0 + it.0.as_secs_f64(), sums.1 + it.1.as_secs_f64()));
    // In a ratio of the sums, one stall of the machine would count against whichever side it met.
    let mut ratios = Vec::from_iter(turns.iter().map(|(ours, bare)| ours.div_duration_f64(*bare)));
    ratios.sort_by(f64::total_cmp);
    let detail = format!("{ours:.1} s against {bare:.1}; by turn {ratios:.2?}");
    table.row("1,000 clusters to Jobs", detail, ratios[ratios.len() / 2], 1.25);

    operator.await_rest().await;
    for_each(0..CLUSTERS, async |n| fleet::complete_job(&bench.admin, FLEET, &name(n)).await).await;
    for_each(0..CLUSTERS, async |n| _ = bench.ready.of(FLEET, &name(n)).await).await;
    operator.await_rest().await;
    let mut requests = bench.plane.audit().split_off(requests);
    requests.retain(|entry| entry.uri.contains(&format!("/namespaces/{FLEET}/")));
    let reads = requests.iter().filter(|entry| entry.verb == "get").count();
    let each_cluster = |count: usize| count as f64 / CLUSTERS as f64;
    let detail = format!("and {:.1} reads", each_cluster(reads));
    table.row("writes from create to Ready", detail, each_cluster(requests.len() - reads), (16 + NODES) as f64);
    table.row("operator CPU a cluster, ms", String::new(), each(operator.cpu() - cpu), 15.0);
}

/// Checks that changes to unused fields of hosts, half of which are claimed, cost nothing.
///
/// A cluster's resync comes at least five minutes after its last reconcile. The burst has just reconciled every cluster
/// that exists, so none is due during this check.
async fn rest(bench: &Bench, operator: &Operator, table: &mut Table) {
    let (requests, reconciles) = (bench.plane.requests().len(), operator.metric("bpa_reconciles_total"));
    let patch = json!({"status": {"lastUpdated": "2030-01-01T00:00:00Z"}}).to_string();
    for_each(0..1000, async |n| drop(bench.admin.patch(HOST, FLEET, &fleet::host_name(n * 10), patch.clone()).await))
        .await;
    sleep(Duration::from_secs(10)).await;
    table.no_requests("requests at rest", &bench.plane.audit().split_off(requests));
    table.row("reconciles at rest", String::new(), operator.metric("bpa_reconciles_total") - reconciles, 0.0);
}
