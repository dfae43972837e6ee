//! The Job's script and our own playbook under real Ansible, with stand-ins for Kubespray's playbooks.
//!
//! Every host is a folder, reached by Ansible's local connection.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use tempfile::TempDir;

use super::*;

const NOTHING_CHANGED: i32 = bpa_operator::installer::EXIT_NOTHING_CHANGED;
const TOKEN: &str = "abcdef.0123456789abcdef";

struct Image(TempDir);

impl Image {
    fn new() -> Self {
        let image = Self(tempfile::tempdir().unwrap());
        let root = image.0.path().display();
        let defaults = json!({
            "kube_config_dir": format!("{root}/hosts/{{{{ inventory_hostname }}}}"),
            "kubectl": format!("{root}/bin/kubectl"),
            "kube_apiserver_port": 6443,
        });
        image.write("roles/kubespray_defaults/defaults/main.yml", &defaults.to_string());
        image.write("ansible.cfg", "[defaults]\nroles_path = roles\ninterpreter_python = auto_silent\n");
        image.write("secret/password", "unused\n");
        image.write("out/step", "");
        // It answers the host check as the machine at 127.0.1.N would.
        image.write("bin/ssh", "#!/bin/sh\necho \"$*\" | sed -n 's/.* 127.0.1.\\(.\\) .*/02:00:00:00:00:0\\1/p'\n");
        for playbook in ["playbooks/boilerplate", "playbooks/facts", "cluster", "remove-node", "upgrade-cluster"] {
            image.playbook(playbook, json!([]));
        }
        image
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o700)).unwrap();
    }

    fn playbook(&self, name: &str, tasks: Value) {
        let play = json!([{"name": format!("Play of {name}"), "hosts": "all", "gather_facts": false, "tasks": tasks}]);
        self.write(&format!("{name}.yml"), &play.to_string());
    }

    /// A role with these tasks.
    fn role(&self, name: &str, tasks: Value) {
        self.write(&format!("roles/{name}/tasks/main.yml"), &tasks.to_string());
    }

    fn run(&self, mut case: Case) -> Outcome {
        let local = [
            ("ansible_connection".into(), json!("local")),
            ("ansible_become".into(), json!(false)),
            ("ansible_python_interpreter".into(), json!("{{ ansible_playbook_python }}")),
        ];
        case.layout.settings.vars.extend(local);
        case.files().iter().for_each(|(name, content)| self.write(&format!("config/{name}"), content));
        let prelude = read(repo("templates/job/prelude.sh"));
        let script = format!("PATH=$HOME/bin:$PATH\n{prelude}{}", kubespray().script());
        let mut command = isolated("/bin/sh", self.0.path());
        command.args(["-c", &script, "kubespray"]).args(case.arguments(&[])).env("BPA_CLUSTER", "edge");
        let paths =
            [("BPA_CONFIG", "config"), ("BPA_SSH", "secret"), ("BPA_OUT", "out"), ("BPA_TERMINATION_LOG", "end")];
        run(command.envs(paths.map(|(name, path)| (name, self.path(path)))), "")
    }
}

#[test]
fn a_failure_names_the_host_and_task_and_the_kubeconfig_is_still_published() {
    let image = Image::new();
    let tasks = json!([
        {"file": {"path": "{{ artifacts_dir }}", "state": "directory"}},
        {"copy": {"dest": "{{ artifacts_dir }}/admin.conf", "content": "the kubeconfig"}},
        {"name": "Join", "fail": {"msg": format!("no use for {TOKEN}")}},
    ]);
    image.playbook("cluster", tasks);

    let outcome = image.run(Case::new("b1", Step::Install)).exits(2);
    assert_eq!(read(image.path("end")), "host b1, task \"Join\": no use for [hidden]\n");
    assert_eq!(read(image.path("out/step")), "Play of cluster\n");
    assert_eq!(read(image.path("out/kubeconfig")), "the kubeconfig");
    assert!(!outcome.stdout.contains(TOKEN) && !outcome.stderr.contains(TOKEN));
}

/// The messages that the log has for failures which were ignored.
fn ignored(outcome: &Outcome) -> Vec<&str> {
    outcome.stdout.lines().filter_map(|line| Some(line.split_once(": ignored: ")?.1)).collect()
}

#[test]
fn a_failed_download_shows_its_cause_and_other_hidden_results_stay_hidden() {
    let image = Image::new();
    let no_log = "{{ not (unsafe_show_logs | bool) }}";
    let url = format!("file://{}", image.path("absent").display());
    let fetch = json!({"url": "{{ download.url }}", "dest": image.path("fetched")});
    image.role("download", json!([{"name": "Download item", "get_url": fetch, "no_log": no_log}]));
    let tasks = json!([
        {"fail": {"msg": "a private key"}, "no_log": no_log, "ignore_errors": true},
        {"include_role": {"name": "download"}, "vars": {"download": {"url": url}}},
    ]);
    image.playbook("cluster", tasks);

    let outcome = image.run(Case::new("b1", Step::Install)).exits(2);
    assert_mentions(read(image.path("end")), &["Download item", "No such file", &url]);
    assert_mentions(ignored(&outcome)[0], &["hides its result", "unsafe_show_logs"]);

    let mut case = Case::new("b1", Step::Install);
    case.layout.settings.vars.insert("unsafe_show_logs".into(), json!(true));
    assert_eq!(ignored(&image.run(case).exits(2)), ["a private key"]);
}

#[test]
fn serial_in_vars_sets_the_size_of_the_batches() {
    let image = Image::new();
    let task =
        json!({"fail": {"msg": "{{ ansible_play_batch | join('+') }}"}, "ignore_errors": true, "run_once": true});
    let play =
        json!({"hosts": "all", "gather_facts": false, "serial": "{{ serial | default('20%') }}", "tasks": [task]});
    image.write("upgrade-cluster.yml", &json!([play]).to_string());
    let mut case = Case::new("m1 w1 w2", Step::Upgrade { to: "1.35.4".parse().unwrap() });
    case.layout.settings.vars.insert("serial".into(), json!(2));

    assert_eq!(ignored(&image.run(case).exits(0)), ["m1+w1", "w2"]);
}

#[test]
fn a_play_with_a_misleading_name_gives_steps_that_say_what_it_does() {
    let image = Image::new();
    let roles = ["kubernetes/preinstall", "container-engine/containerd", "adduser", "download"];
    roles.iter().for_each(|role| image.role(role, json!([{"debug": {}}])));
    let play = |name, roles: &[&str]| json!({"name": name, "hosts": "all", "gather_facts": false, "roles": roles});
    let plays = [play("Prepare for etcd install", &roles), play("Install etcd", &["download"])];
    image.write("cluster.yml", &json!(plays).to_string());

    let log = image.run(Case::new("b1", Step::Install)).exits(0).stdout;
    let lines = log.rsplit("cluster.yml").next().unwrap().lines().filter_map(|line| Some(line.split_once("s ")?.1));
    assert_eq!(
        Vec::from_iter(lines.filter(|line| !line.starts_with(' '))),
        ["Prepare the hosts", "Install the container runtime", "Download programs and images", "Install etcd", "Done"]
    );
}

#[test]
fn a_sudo_that_wants_a_password_stops_a_cached_download_before_any_change() {
    let image = Image::new();
    let case = || {
        let mut case = Case::new("b1", Step::Install);
        case.layout.settings.ssh.user = "admin".into();
        case.layout.settings.vars.insert("download_run_once".into(), json!(true));
        case
    };
    image.write("bin/sudo", "#!/bin/sh\necho 'sudo: a password is required' >&2; exit 1\n");
    image.run(case()).exits(NOTHING_CHANGED);
    assert_mentions(read(image.path("end")), &["host b1", "download_run_once", "let admin use sudo"]);
    assert!(!image.path("hosts/b1").exists(), "b1 was marked");

    image.write("bin/sudo", "#!/bin/sh\n");
    image.run(case()).exits(0);
}

#[test]
fn only_a_node_of_this_same_install_is_taken_again() {
    let image = Image::new();
    image.run(Case::new("b1", Step::Install)).exits(0);
    image.write("hosts/b1/kubelet.conf", "");
    image.run(Case::new("b1", Step::Install)).exits(0);

    let mut namesake = Case::new("b1 w1", Step::Install);
    namesake.layout.settings.id = Some("3c4d".into());
    image.run(namesake).exits(NOTHING_CHANGED);
    assert_mentions(read(image.path("end")), &["host b1", "another cluster"]);
    assert!(!image.path("hosts/w1").exists(), "w1 was marked");
}

#[test]
fn the_masters_that_stay_stop_using_the_first_ones_address() {
    let image = Image::new();
    let kubeconfig =
        |slot: u8| format!("clusters:\n- cluster:\n    server: https://127.0.1.{slot}:6443\n  name: \"\"\n");
    for host in ["m2", "m3"] {
        image.write(&format!("hosts/{host}/admin.conf"), &kubeconfig(1));
    }
    let info = |slot| json!({"data": {"kubeconfig": kubeconfig(slot)}});
    image.write("cluster-info", &info(1).to_string());
    image.write("bin/kubectl", "#!/bin/sh\ncd; [ $3 = get ] && cat cluster-info || printf %s \"$9\" >patch\n");

    image.run(Case::new("m1! m2 m3", remove("m1", true))).exits(0);
    assert_eq!(["m2", "m3"].map(|host| read(image.path(&format!("hosts/{host}/admin.conf")))), [2, 3].map(kubeconfig));
    assert_eq!(serde_json::from_str::<Value>(&read(image.path("patch"))).unwrap(), info(2));
}
