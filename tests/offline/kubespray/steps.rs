//! Which playbooks each step runs, on which hosts.

use super::*;

const VALIDATE: &str = "check hosts.ini playbooks/boilerplate.yml";
const ANY_COUNT: &str = r#"--extra-vars={"ignore_assert_errors":true}"#;
const REWRITE: &str = r#"upgrade-cluster.yml --limit=kube_control_plane --extra-vars={"drain_nodes":false}"#;

impl Case {
    fn runs(&self) -> Vec<String> {
        self.arguments(&[]).split_off(2)
    }

    /// Each run's playbook, or the tag of our own.
    fn outline(&self) -> String {
        let part = |run: &String| match Vec::from_iter(run.split(' '))[2..] {
            ["bpa.yml", tags, ..] => tags.replace("--tags=", ""),
            ref words => words[0].replace("playbooks/", "").replace(".yml", ""),
        };
        Vec::from_iter(self.runs().iter().map(part)).join(" ")
    }

    /// The run of a playbook, and all its extra variables.
    fn run_of(&self, playbook: &str) -> (String, Value) {
        let run = self.runs().into_iter().find(|run| run.contains(playbook)).unwrap();
        let variables = run.split(' ').filter_map(|word| word.strip_prefix("--extra-vars="));
        let variables = variables.fold(json!({}), |all, more| with(all, serde_json::from_str(more).unwrap()));
        (run, variables)
    }

    fn logins(&self) -> String {
        assert!(self.contacts().iter().all(|contact| contact.required), "Kubespray stops on any host that is down");
        Vec::from_iter(self.contacts().iter().map(|contact| contact.name.to_string())).join(" ")
    }

    fn inventory(&self, file: &str) -> Inventory {
        Inventory::read(&self.files()[file])
    }
}

#[test]
fn an_install_an_upgrade_and_a_reset_take_every_host() {
    let upgrade = Step::Upgrade { to: "1.35.4".parse().unwrap() };
    for (step, outline, last) in [
        (Step::Install, "boilerplate inspect mark cluster", "cluster.yml"),
        (upgrade, "boilerplate upgrade-cluster", "upgrade-cluster.yml"),
        (Step::Reset, "boilerplate reset", r#"reset.yml --extra-vars={"reset_confirmation":"yes"}"#),
    ] {
        let case = Case::new("m1 w1 w2", step);
        assert_eq!((&*case.outline(), &*case.logins()), (outline, "m1 w1 w2"));
        assert_eq!((&*case.runs()[0], case.runs().pop()), (VALIDATE, Some(format!("change hosts.ini {last}"))));
    }
}

#[test]
fn a_reset_goes_ahead_without_the_dead_masters() {
    for left in ["m1 m2 w1", "w1"] {
        assert!(Case::new(left, Step::Reset).runs().iter().all(|run| run.ends_with(ANY_COUNT)), "{left}");
    }
}

#[test]
fn new_workers_are_scaled_in_after_the_others_facts_are_read() {
    let case = Case::new("m1 w1 w2 w3", add(&["w2", "w3"]));

    assert_eq!((&*case.outline(), &*case.logins()), ("boilerplate facts inspect mark scale", "m1 w1 w2 w3"));
    assert_eq!(case.runs()[1], "check hosts.ini playbooks/facts.yml --limit=all,!w2,!w3 --skip-tags=bootstrap_os");
    assert_eq!(case.runs()[4], "change hosts.ini scale.yml --limit=w2,w3");
}

#[test]
fn new_masters_join_by_cluster_yml_and_every_api_server_learns_of_them() {
    let case = Case::new("m1 w1 m2 m3", add(&["m2", "m3"]));

    assert_eq!(case.outline(), "boilerplate inspect mark cluster upgrade-cluster cluster");
    assert_eq!(case.runs()[3], r#"change hosts.ini cluster.yml --extra-vars={"etcd_retries":10}"#);
    assert_eq!(case.runs()[4], format!("change hosts.ini {REWRITE}"));
}

#[test]
fn a_half_removed_first_master_rejoins_last_and_is_uncordoned() {
    let case = Case::new("m1? m2 m3", add(&["m1"]));

    let inventory = case.inventory("hosts.ini");
    assert_eq!(inventory.hosts("kube_control_plane"), ["m2", "m3", "m1"]);
    assert_eq!(inventory.vars("m1")["etcd_member_name"], "etcd1");
    assert_eq!(case.run_of("--tags=kubectl").1, json!({"bpa_commands": [["uncordon", "m1"]]}));
}

#[test]
fn removing_a_worker_needs_only_it_and_the_first_master() {
    for (nodes, ungraceful, logins) in [("m1 m2 m3 w1 w2", false, "m1 w1"), ("m1 m2 m3 w1! w2", true, "m1")] {
        let case = Case::new(nodes, remove("w1", ungraceful));

        assert_eq!((&*case.outline(), &*case.logins()), ("boilerplate remove-node", logins));
        let (run, variables) = case.run_of("remove-node.yml");
        assert_mentions(run, &[" --limit=w1 "]);
        let how = json!({"reset_nodes": !ungraceful, "allow_ungraceful_removal": ungraceful});
        assert_eq!(variables, with(how, json!({"node": "w1", "skip_confirmation": true})));
    }
}

#[test]
fn the_first_master_goes_last_before_it_is_removed_and_the_rest_are_told() {
    let mut case = Case::new("m1 m2 m3 w1", remove("m1", false));

    assert_eq!(case.outline(), "boilerplate repoint remove-node facts upgrade-cluster cluster");
    assert_eq!(case.logins(), "m2 m3 w1 m1");
    assert_eq!(case.inventory("hosts.ini").hosts("etcd"), ["m2", "m3", "m1"]);
    let remaining = case.inventory("remaining.ini");
    assert_eq!(remaining.hosts("etcd"), ["m2", "m3"]);
    assert_eq!((text(&remaining.vars("m2")["etcd_member_name"]), remaining.vars("m1")), ("etcd2", &Value::Null));
    assert_eq!(case.run_of("remove-node.yml").1["ignore_assert_errors"], Value::Null);
    assert_eq!(case.runs()[4], format!("change remaining.ini {REWRITE} {ANY_COUNT}"));
    assert_eq!(case.runs()[5], format!("change remaining.ini cluster.yml {ANY_COUNT}"));

    case.layout.settings.endpoint = serde_json::from_value(json!({"host": "api.example", "port": 443})).unwrap();
    assert_eq!(case.outline(), "boilerplate remove-node facts upgrade-cluster cluster");
}

#[test]
fn no_dead_node_is_contacted_or_worked_through() {
    let case = Case::new("m1! m2! m3 m4 m5 w1! w2", remove("m2", true));

    assert_eq!((&*case.outline(), &*case.logins()), ("boilerplate repoint remove-node", "m3 m4 m5 w2"));
    let inventory = case.inventory("hosts.ini");
    assert_eq!(inventory.hosts("kube_control_plane")[0], "m3");
    for (host, ssh) in [("m1", json!("/bin/false")), ("m2", json!("/bin/false")), ("m3", Value::Null)] {
        assert_eq!(inventory.vars(host)["ansible_ssh_executable"], ssh);
    }
    // Kubespray finds the etcd member by this fact, which it cannot gather from a dead host.
    assert_eq!(inventory.vars("m2")["main_access_ip"], "127.0.1.2");

    let last = Case::new("m3 m4 m5 w1! w2 m1!", remove("m1", true));
    assert_eq!(last.outline(), "boilerplate repoint remove-node facts upgrade-cluster cluster");
    assert_eq!(last.inventory("remaining.ini").hosts("kube_node"), ["w2"]);
}

#[test]
fn a_change_of_roles_sets_or_lifts_the_taint() {
    let case = Case::new("m1 b2 m3", Step::Roles { nodes: vec![name("b2"), name("m3")] });

    let taint = "node-role.kubernetes.io/control-plane:NoSchedule";
    let set = |node| json!(["taint", "node", node, taint, "--overwrite"]);
    let commands = json!([set("b2"), ["taint", "node", "b2", format!("{taint}-")], set("m3")]);
    assert_eq!((case.run_of("--tags=kubectl").1["bpa_commands"].take(), &*case.logins()), (commands, "m1"));
}

#[test]
fn sudo_is_tried_first_wherever_rsync_will_need_it() {
    let check = |nodes, step, user: &str, switch: &str| {
        let mut case = Case::new(nodes, step);
        case.layout.settings.ssh.user = user.into();
        case.layout.settings.vars.insert(switch.into(), json!(true));
        case.runs().into_iter().find(|run| run.contains("rsync"))
    };
    let on = |inventory| Some(format!("check {inventory} bpa.yml --tags=rsync"));

    assert_eq!(check("m1 w1", add(&["w1"]), "admin", "download_force_cache"), on("hosts.ini"));
    assert_eq!(check("m1! m2 m3", remove("m1", true), "admin", "download_run_once"), on("remaining.ini"));
    assert_eq!(check("m1 w1", remove("w1", false), "admin", "download_run_once"), None);
    assert_eq!(check("m1", Step::Install, "root", "download_run_once"), None);
    assert_eq!(check("m1", Step::Install, "admin", "helm_enabled"), None);
}

#[test]
fn the_operators_mirrors_and_proxies_apply_unless_the_spec_has_its_own() {
    let mut case = Case::new("b1", Step::Install);
    case.layout.settings.vars.insert("http_proxy".into(), json!("http://own.example"));
    let flags = "--binary-mirror http://files.example --image-mirror http://images.example --no-proxy .example \
                 --http-proxy http://proxy.example --https-proxy http://proxy.example";

    let arguments = case.arguments(&Vec::from_iter(flags.split(' ')));
    let mirror = json!({"host": "http://images.example", "capabilities": ["pull", "resolve"]});
    assert_eq!(
        serde_json::from_str::<Value>(&arguments[1]).unwrap(),
        json!({
            "dl_k8s_io_url": "http://files.example",
            "containerd_registries_mirrors": [{"prefix": "registry.k8s.io", "mirrors": [mirror]}],
            "https_proxy": "http://proxy.example",
            "additional_no_proxy": ".example",
            "unsafe_show_logs": "{{ download is defined }}",
        })
    );
}
