//! `--max-concurrent-installs`.

use crate::harness::*;

const ONE: &[&str] = &["--max-concurrent-installs", "1"];

#[track_caller]
fn await_place(cluster: &Cluster, place: usize) {
    cluster.await_message("Queued", &[&format!("number {place} in line")]);
    assert_eq!(cluster.status()["queuePosition"], place);
}

#[test]
fn runs_take_turns_in_the_order_of_arrival_across_a_restart_and_a_failure() {
    let site = Site::stopped(&[1, 2, 3, 4]);
    site.start(ONE);
    let first = site.apply("z", site.spec(&[1], &[]));
    first.await_job(1);
    // Named against the order of their arrival, which has whole seconds.
    let [second, third, fourth] = [("y", 2), ("x", 3), ("w", 4)].map(|(name, slot)| {
        await_next_second();
        let cluster = site.apply(name, site.spec(&[slot], &[]));
        await_place(&cluster, usize::from(slot) - 1);
        cluster
    });
    assert_eq!(site.operator().metric("bpa_runs_queued"), 3.0);

    site.kill_operator();
    site.succeed(&first.await_job(1));
    site.start(ONE);
    second.await_job(1);
    await_place(&third, 1);
    await_place(&fourth, 2);

    third.delete();
    await_place(&fourth, 1);
    fourth.assert_jobs_stay_at(0);
    site.finish(&second.await_job(1), 2, "disk full");
    fourth.complete(1);
    assert_eq!(fourth.status()["queuePosition"], Value::Null);
}

#[test]
fn clusters_that_arrive_together_fill_the_slots_and_no_more() {
    let site = Site::stopped(&[1, 2, 3, 4, 5, 6]);
    let clusters = Vec::from_iter((1..=6).map(|slot| site.apply(&format!("c{slot}"), site.spec(&[slot], &[]))));
    site.start(&["--max-concurrent-installs", "2"]);
    for started in [2, 4, 6] {
        let jobs = || Vec::from_iter(clusters.iter().flat_map(Cluster::jobs));
        eventually(|| (jobs().len() >= started).then_some(()).ok_or("a slot is idle"));
        site.await_reconciled();
        assert_eq!(jobs().len(), started);
        site.list("Job", "").iter().filter(|job| !is_finished(job)).for_each(|job| site.succeed(job));
    }
}
