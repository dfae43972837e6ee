//! A cluster is installed, grown and deleted while a seeded schedule of faults strikes the operator's writes.
//!
//! `BPA_TEST_SEEDS=FIRST..END` runs other schedules, at most 200 at a time.

use std::{
    collections::BTreeMap,
    env,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillBefore,
    KillAfter,
    LoseReply,
    Answer(u16),
    ExpireWatches,
    StallWatches,
    /// Every connection breaks, as when the API server restarts.
    Outage,
    /// All calls for the written kind are forbidden.
    Revoke,
    /// The leader is stopped until another has taken over.
    Pause,
}

use Fault::*;

const FAULTS: [Fault; 11] = [
    KillBefore,
    KillAfter,
    LoseReply,
    Answer(409),
    Answer(429),
    Answer(500),
    ExpireWatches,
    StallWatches,
    Outage,
    Revoke,
    Pause,
];
/// No fewer than an undisturbed life has, so that the first 880 seeds put each fault at each write.
const WRITES: usize = 80;
/// How long a lasting fault lasts.
const SPELL: Duration = Duration::from_millis(1500);
const LEASE_SECONDS: u64 = 4;

/// By the number of the write that each strikes.
fn schedule(seed: usize) -> BTreeMap<usize, Fault> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let first = (seed / FAULTS.len() % WRITES, FAULTS[seed % FAULTS.len()]);
    let later = (0..random.usize(..3)).map(|_| (first.0 + random.usize(1..20), FAULTS[random.usize(..FAULTS.len())]));
    [first].into_iter().chain(later).collect()
}

#[derive(Default)]
struct Storm {
    schedule: BTreeMap<usize, Fault>,
    writes: usize,
    struck: Vec<String>,
    /// A part of the paths that are refused or cut, and until when.
    blockade: Option<(String, Option<u16>, Instant)>,
    operator: Option<Replica>,
    paused: Vec<(Replica, Instant)>,
}

fn decide(shared: &Arc<Mutex<Storm>>, call: &Call, watches: &Watches) -> Fate {
    let (mut storm, later) = (shared.lock(), shared.clone());
    if let Some((_, code, _)) =
        storm.blockade.as_ref().filter(|(part, _, end)| call.path.contains(part) && Instant::now() < *end)
    {
        return code.map_or(Fate::Cut, Fate::Refuse);
    }
    if !call.is_write() {
        return Fate::Pass;
    }
    storm.writes += 1;
    let Some(&fault) = storm.schedule.get(&(storm.writes - 1)) else { return Fate::Pass };
    storm.struck.push(format!("{fault:?} at {} {}", call.method, call.path));
    match fault {
        KillBefore => {
            storm.operator = None;
            Fate::Cut
        }
        KillAfter => Fate::Land(Box::new(move || later.lock().operator.take().is_none())),
        LoseReply => Fate::Land(Box::new(|| false)),
        Answer(code) => Fate::Refuse(code),
        ExpireWatches | StallWatches => {
            watches.suffer(if fault == StallWatches { Mishap::Stall(2 * SPELL) } else { Mishap::Expire });
            Fate::Pass
        }
        Outage => {
            storm.blockade = Some((String::new(), None, Instant::now() + SPELL));
            watches.suffer(Mishap::Cut);
            Fate::Land(Box::new(|| false))
        }
        Revoke => {
            let plural = call.path.split('/').skip_while(|part| *part != "namespaces").nth(2).unwrap();
            storm.blockade = Some((format!("/{plural}"), Some(403), Instant::now() + SPELL));
            Fate::Refuse(403)
        }
        Pause => Fate::Land(Box::new(move || {
            let mut storm = later.lock();
            let leader = storm.operator.take().inspect(|leader| leader.signal("STOP"));
            storm.paused.extend(leader.map(|leader| (leader, Instant::now() + Duration::from_secs(LEASE_SECONDS + 1))));
            true
        })),
    }
}

struct Life<'a> {
    site: &'a Site,
    storm: Arc<Mutex<Storm>>,
    proxy: Proxy,
}

impl Life<'_> {
    /// Waits, while playing the kubelet that restarts the operator.
    #[track_caller]
    fn until(&self, what: &str, holds: impl Fn() -> bool) {
        eventually(|| {
            let mut storm = self.storm.lock();
            if storm.operator.as_mut().is_none_or(|operator| !operator.is_running()) {
                let election = match storm.schedule.values().any(|fault| *fault == Pause) {
                    true => format!("--lease-seconds={LEASE_SECONDS}"),
                    false => "--no-leader-election".into(),
                };
                storm.operator = Some(self.site.replica(&self.proxy.kubeconfig, &[&election]));
            }
            storm.paused.retain_mut(|(former, _)| former.is_running());
            storm.paused.iter().filter(|(_, end)| *end < Instant::now()).for_each(|(former, _)| former.signal("CONT"));
            let (struck, is_calm) = (storm.struck.clone(), storm.paused.is_empty());
            drop(storm);
            if is_calm && holds() { Ok(()) } else { Err(format!("{what}, after {struck:?}")) }
        });
    }

    /// Lets the Job of this number succeed, and returns the record's UID.
    #[track_caller]
    fn complete(&self, cluster: &Cluster, number: usize) -> Value {
        self.until("no Job", || cluster.jobs().len() >= number);
        self.site.succeed(&cluster.await_job(number));
        self.until("not Ready", || {
            let status = cluster.status();
            status["phase"] == "Ready" && items(&status["runs"]).len() == number
        });
        self.site.get("ConfigMap", "edge-record")["metadata"]["uid"].take()
    }
}

/// Returns how many writes the operator made. The site itself checks that no cluster ever has two live Jobs.
fn live(schedule: BTreeMap<usize, Fault>) -> usize {
    let site = Site::stopped(&[1, 3, 4]);
    site.is_faulty.set(!schedule.is_empty());
    site.write_leases(&[site.machine(2).lease()]);
    let storm = Arc::new(Mutex::new(Storm { schedule, ..Storm::default() }));
    let shared = storm.clone();
    let proxy = Proxy::start(&site.plane.file("operator.conf"), move |call, watches| decide(&shared, call, watches));
    let life = Life { site: &site, storm, proxy };

    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[2])));
    life.until("no Job", || !edge.jobs().is_empty());
    // It wants the machine that has only a lease, and so nowhere to carry a claim.
    let rival = site.apply("rival", kubeadm(site.spec(&[4], &[2])));
    let record = life.complete(&edge, 1);
    edge.edit(site.spec(&[1], &[2, 3]));
    assert_eq!(life.complete(&edge, 2), record, "the record was lost");
    assert_eq!(edge.address_map().as_object().unwrap().len(), 3);
    assert_eq!([1, 3, 4].map(|slot| site.claim_on(slot)["name"].take()), [json!("edge"), json!("edge"), Value::Null]);
    assert!(rival.jobs().is_empty(), "a machine is in two clusters");

    edge.delete();
    life.until("the finalizer is stuck", || edge.object().is_null());
    life.until("objects are left", || edge.objects().is_empty());
    // The machine still runs the deleted cluster, so it is free only for a person to give.
    life.until("the machine was not freed", || rival.status()["phase"] == "AwaitingApproval");
    assert!(rival.jobs().is_empty(), "a running cluster was installed over");
    rival.tell("approve");
    life.until("the approval was lost", || rival.status()["phase"] == "Installing");
    assert_eq!([1, 3].map(|slot| site.claim_on(slot)), [Value::Null, Value::Null], "a claim has leaked");
    assert_eq!(Vec::from_iter(edge.jobs().iter().map(|job| operation_of(job).to_owned())), ["install", "add"]);
    assert_eq!(rival.await_job(1)["metadata"]["uid"], rival.jobs().pop().unwrap()["metadata"]["uid"]);

    // The planner's own checker would hide a broken invariant behind this reason.
    site.resources.iter().for_each(|history| history.assert_never("Unsupported"));

    let mut storm = life.storm.lock();
    storm.operator = None;
    let is_due = |number: &&usize| **number < storm.writes;
    assert_eq!(storm.struck.len(), storm.schedule.keys().filter(is_due).count());
    storm.writes
}

#[test]
fn the_schedules_reach_every_write_of_a_life() {
    let writes = live(BTreeMap::new());
    assert!((WRITES * 3 / 4..=WRITES).contains(&writes), "{writes}");
}

#[test]
fn whatever_strikes_the_invariants_hold_and_the_cluster_converges() {
    let (seeds, at_once) = match env::var("BPA_TEST_SEEDS") {
        Ok(range) => {
            let (first, end) = range.split_once("..").expect("BPA_TEST_SEEDS is FIRST..END");
            (Vec::from_iter(first.parse().unwrap()..end.parse().unwrap()), 12)
        }
        // Each fault twice, spread over the life.
        Err(_) => (Vec::from_iter((0..2 * FAULTS.len()).map(|n| n % FAULTS.len() + n * 7 % 70 * FAULTS.len())), 4),
    };
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().pop();
    let work = || {
        while let Some(seed) = next() {
            let run = thread::Builder::new().name(format!("seed {seed}")).spawn(move || live(schedule(seed)));
            if run.unwrap().join().is_err() {
                failed.lock().push(seed);
            }
        }
    };
    thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(failed.into_inner(), [0; 0], "these seeds failed");
}

#[test]
fn a_restart_of_the_api_server_and_a_revoked_permission_only_delay_a_cluster() {
    let site = Site::on(ControlPlane::start(&[]));
    site.is_faulty.set(true);
    [1, 2].into_iter().for_each(|slot| drop(site.create(site.machine(slot).host())));
    site.start(&[]);
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[])));
    edge.await_job(1);
    site.plane.restart_api_server();
    edge.complete(1);

    let rules = site.get("ClusterRole", "bpa-operator")["rules"].take();
    let mut fewer = rules.clone();
    let jobs = fewer.as_array_mut().unwrap().iter_mut().find(|rule| rule["resources"] == json!(["jobs"])).unwrap();
    jobs["verbs"] = json!(["get", "list", "watch"]);
    site.patch("ClusterRole", "bpa-operator", json!({"rules": fewer}));
    eventually(|| {
        let checked = site.bpa(&["check"], "").stdout;
        if checked.contains("may not create jobs, delete jobs") { Ok(()) } else { Err(checked) }
    });
    edge.edit(site.spec(&[1, 2], &[]));
    edge.await_message("WriteFailed", &["cannot create Job", "forbidden"]);

    site.patch("ClusterRole", "bpa-operator", json!({"rules": rules}));
    edge.complete(2);
    edge.assert_jobs_stay_at(2);
}

#[test]
fn a_reporters_rights_that_are_refused_are_given_later_and_repeat_no_job() {
    let site = Site::on(ControlPlane::start(&[]));
    site.is_faulty.set(true);
    [1, 2].into_iter().for_each(|slot| drop(site.create(site.machine(slot).host())));
    let rules = site.get("ClusterRole", "bpa-operator")["rules"].take();
    let mut fewer = rules.clone();
    let mut all = fewer.as_array_mut().unwrap().iter_mut();
    all.find(|rule| items(&rule["resources"]).contains(&json!("roles"))).unwrap()["verbs"] =
        json!(["get", "list", "watch"]);
    site.patch("ClusterRole", "bpa-operator", json!({"rules": fewer}));
    site.start(&[]);
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[])));
    let other = site.apply("other", kubeadm(site.spec(&[2], &[])));
    for cluster in [&edge, &other] {
        cluster.await_status_mentioning(&["Installing", "cannot create Role", "forbidden"]);
    }
    // It could not report, and may have installed all the same.
    site.delete("Job", name_of(&other.await_job(1)));
    other.await_message("InstallFailed", &["deleted before its result was recorded"]);

    site.patch("ClusterRole", "bpa-operator", json!({"rules": rules}));
    until(|| edge.status(), |status| !status.to_string().contains("forbidden"));
    assert!(["Role", "RoleBinding"].iter().all(|kind| site.get(kind, &edge.named("reporter")).is_object()));
    edge.complete(1);
    edge.assert_jobs_stay_at(1);
    other.assert_jobs_stay_at(1);
}
