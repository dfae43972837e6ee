//! Whole lives of clusters, compared line by line with the files in `golden/`.
//!
//! After a deliberate change, run these tests with `BPA_TEST_BLESS=1` and review the difference.

use std::{env, fmt::Write, fs, path::Path, sync::LazyLock};

use kube::ResourceExt;
use serde_json::{Value, json};
use similar::TextDiff;

use super::{machines::*, site::*};
use crate::{crd::Reason, domain::*, planner::*, templates::Templates};

static BUILT_IN: LazyLock<Templates> = LazyLock::new(|| Templates::load(None).unwrap());

fn assert_golden(name: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/planner/tests/golden").join(name);
    if env::var_os("BPA_TEST_BLESS").is_some() {
        fs::write(&path, actual).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    assert!(expected == actual, "{name} differs:\n{}", TextDiff::from_lines(expected.as_str(), actual).unified_diff());
}

/// A site whose plans, Jobs and Jobs' files are written down as they happen.
struct Story {
    site: Site,
    plans: String,
    jobs: String,
}

impl Story {
    fn new(mut site: Site) -> Self {
        site.templates = &BUILT_IN;
        Self { site, plans: String::new(), jobs: String::new() }
    }

    /// Does something, then reconciles until the operator waits. Every Job ends with `exit_code`.
    fn act(&mut self, what: &str, exit_code: i32, act: impl FnOnce(&mut Site)) -> &mut Self {
        writeln!(self.plans, "\n# {what}").unwrap();
        act(&mut self.site);
        for _ in 0..50 {
            let plan = self.site.reconcile();
            self.note(&plan);
            if self.site.live_job().is_some() {
                self.site.finish_job(exit_code);
            } else if plan.decision.reason == Reason::AwaitingApproval {
                self.site.approve();
            } else if plan.effects.is_empty() || self.site.is_gone {
                return self;
            }
        }
        panic!("the cluster never comes to rest:\n{}", self.plans);
    }

    fn edit(&mut self, fields: Value) -> &mut Self {
        self.act(&format!("edit {fields}"), 0, |site| site.edit(fields))
    }

    fn note(&mut self, plan: &Plan) {
        let (out, effects) = (&mut self.plans, &plan.effects);
        // An id stands for the plan, and the steps below say the same in words.
        let id = plan.status.plan.as_ref().map_or("ID", |plan| &plan.id);
        let entry =
            format!("{:?} {}: {}\n", plan.action, plan.decision.reason, plan.decision.message.replace(id, "ID"));
        if effects.is_empty() && out.rsplit("\n# ").next().is_some_and(|since| since.contains(&entry)) {
            return;
        }
        out.push_str(&entry);
        let mut line = |label: &str, items: Vec<String>| {
            if !items.is_empty() {
                writeln!(out, "    {label}: {}", items.join("; ")).unwrap();
            }
        };
        line("steps", plan.status.plan.iter().flat_map(|plan| plan.steps.clone()).collect());
        line("warnings", plan.warnings_beside_end_of_life());
        let release = |release: &Release| format!("{} holding {:?}", release.host, release.still_holds);
        line("release", effects.releases.iter().map(release).collect());
        line("mark", effects.mark.iter().map(|machine| machine.mac.to_string()).collect());
        line("claim", effects.claims.iter().map(Key::to_string).collect());
        line("make", effects.create.iter().map(|order| order.machine.place.to_string()).collect());
        line("destroy", effects.destroy.iter().map(|machine| machine.place.to_string()).collect());
        line("write", effects.objects.iter().map(|object| object.body.name_any()).collect());
        line("delete", effects.delete_objects.iter().map(|deletion| deletion.name.clone()).collect());
        line("delete Jobs", effects.delete_jobs.iter().map(|run| run.job.name.clone()).collect());
        if let Some(launch) = &effects.launch {
            self.note_job(json!(launch.job.body));
        }
    }

    /// The first Job whole, and of later ones only the arguments. Scripts and playbooks have tests of their own.
    fn note_job(&mut self, mut job: Value) {
        let is_first = self.jobs.is_empty();
        writeln!(self.jobs, "=== Job {}", job["metadata"]["name"].as_str().unwrap()).unwrap();
        let container = &mut job["spec"]["template"]["spec"]["containers"][0];
        container["command"][2] = "SCRIPT".into();
        writeln!(self.jobs, "args: {}", container["args"]).unwrap();
        if is_first {
            writeln!(self.jobs, "{job:#}").unwrap();
        }
        let files = self.site.snapshot.inventory.iter().flat_map(|map| map.data.iter().flatten());
        for (name, content) in files.filter(|(name, _)| !name.starts_with("bpa.")) {
            writeln!(self.jobs, "--- {name}\n{}", content.trim_end()).unwrap();
        }
    }

    fn check(&self, name: &str) {
        assert_golden(&format!("{name}.plans"), self.plans.trim_start());
        assert_golden(&format!("{name}.jobs"), &self.jobs);
    }
}

fn day_2(installer: &str, versions: [&str; 2]) {
    let spec = json!({
        "installer": installer, "kubernetesVersion": versions[0], "masters": nodes("m1:1"), "PodSubnet": "auto",
        "vars": {"answer": 42},
    });
    Story::new(Site::new(spec).with_hosts([1, 4], true))
        .act("apply", 0, |_| {})
        .edit(json!({"masters": nodes("m1:1 m2:2 m3:3"), "workers": nodes("w1:4 w2:5")}))
        .act("an upgrade fails", 2, |site| site.edit(json!({"kubernetesVersion": versions[1]})))
        .act("retry", 0, Site::retry)
        .act("apply a Software", 0, |site| site.add_software("tools", json!({"workerSoftware": ["jq"]})))
        .edit(json!({"workers": nodes("w2:5")}))
        .edit(json!({"masters": nodes("m2:2 m3:3"), "ungracefulRemovals": ["m1"]}))
        .edit(json!({"serviceSubnet": "10.1.0.0/16"}))
        .edit(json!({"serviceSubnet": null, "deletionPolicy": "Reset"}))
        .act("delete", 0, Site::delete)
        .check(installer);
}

#[test]
fn a_kubeadm_cluster() {
    day_2("kubeadm", ["1.33.4", "1.34.3"]);
}

#[test]
fn a_kubespray_cluster() {
    day_2("kubespray", ["1.33.4", "1.34.3"]);
}

#[test]
fn a_kud_cluster() {
    let spec = json!({"masters": nodes("m1:1"), "PodSubnet": "172.21.64.0/18", "KUDPlugins": ["onap4k8s"]});
    Story::new(Site::new(spec).with_hosts([1, 2], true))
        .act("the install fails", 2, |_| {})
        .act("retry", 0, Site::retry)
        .edit(json!({"workers": nodes("w1:2")}))
        .edit(json!({"workers": []}))
        .act("delete", 0, Site::delete)
        .check("kud");
}

#[test]
fn a_cluster_of_pools() {
    let pools = |hosts, vms| {
        json!([imaged_pool("cp", "master", 1), ready_pool("w", "worker", hosts), vm_pool("vm", "worker", vms)])
    };
    let site = Site::new(json!({"installer": "kubeadm", "pools": pools(1, 1)}));
    Story::new(site.with_hosts([1], false).with_hosts([2, 3], true))
        .act("apply", 0, |_| {})
        .edit(json!({"pools": pools(3, 1)}))
        .edit(json!({"pools": pools(2, 2)}))
        .edit(json!({"pools": pools(1, 1)}))
        .edit(json!({"ungracefulRemovals": ["vm-0"]}))
        .act("delete", 0, Site::delete)
        .check("pools");
}

#[test]
fn a_cluster_among_others() {
    let mut site = Site::new(kubeadm("m1:1", "w1:2")).with_hosts([3, 4], true);
    site.add_neighbour("other", kubeadm("m1:2", ""));
    let machine = Consumer { group: "x".into(), kind: "Machine".into(), namespace: "capi".into(), name: "a".into() };
    site.change_host(&host(3), |host| host.consumer = Some(Box::new(machine.clone())));
    Story::new(site)
        .act("apply", 0, |_| {})
        .edit(json!({"workers": nodes("w1:3")}))
        .edit(json!({"workers": nodes("w1:99")}))
        .edit(json!({"workers": nodes("w1:4"), "requireApproval": "Always"}))
        .act("the host is taken", 0, |site| site.change_host(&host(4), |host| host.consumer = Some(Box::new(machine))))
        .edit(json!({"deletionPolicy": "Orphan"}))
        .act("delete", 0, Site::delete)
        .check("neighbours");
}
