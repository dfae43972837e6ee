//! Plays the kubelet: writes a pod's status, and leaves the Job's to the real Job controller.

use super::*;

/// The exit status by which a Job says that it stopped before it changed any host.
pub const UNTOUCHED: i32 = 90;

pub fn is_finished(job: &Value) -> bool {
    ["Complete", "Failed"].iter().any(|kind| kstatus::condition(job, kind)["status"] == "True")
}

pub fn pod_spec(job: &Value) -> &Value {
    &job["spec"]["template"]["spec"]
}

/// The container that runs the installer.
pub fn installer(job: &Value) -> &Value {
    &pod_spec(job)["containers"][0]
}

pub fn sidecar(job: &Value) -> &Value {
    find(&pod_spec(job)["initContainers"], "restartPolicy", "Always")
}

/// A container's command followed by its arguments.
pub fn command_line(container: &Value) -> Vec<&str> {
    items(&container["command"]).iter().chain(items(&container["args"])).map(text).collect()
}

/// What follows `/bin/sh -c SCRIPT INSTALLER`.
pub fn installer_args(job: &Value) -> Vec<&str> {
    command_line(installer(job)).split_off(4)
}

/// The name of a Job's operation, as its label has it.
pub fn operation_of(job: &Value) -> &str {
    text(&job["metadata"]["labels"]["bpa.akraino.org/operation"])
}

/// The volume that a container has at `path`.
#[track_caller]
pub fn volume_at<'a>(job: &'a Value, container: &Value, path: &str) -> &'a Value {
    let mount = find(&container["volumeMounts"], "mountPath", path);
    assert!(mount.is_object(), "nothing is mounted at {path} in {container:#}");
    find(&pod_spec(job)["volumes"], "name", text(&mount["name"]))
}

impl Namespace {
    #[track_caller]
    pub fn pod_of(&self, job: &Value) -> Value {
        let selector = format!("batch.kubernetes.io/controller-uid={}", text(&job["metadata"]["uid"]));
        eventually(|| self.list("Pod", &selector).pop().ok_or(format!("Job {} has no pod", name_of(job))))
    }

    /// The files of the ConfigMap that a Job reads its inventory and hosts from.
    pub fn config_of(&self, job: &Value) -> Value {
        let name = text(&volume_at(job, installer(job), "/run/bpa/config")["configMap"]["name"]);
        self.get("ConfigMap", name)["data"].take()
    }

    /// The request file of a Job that is still the cluster's newest.
    pub fn request_of(&self, job: &Value) -> Value {
        let request: Value = serde_json::from_str(text(&self.config_of(job)["request.json"])).unwrap();
        assert_eq!(request["bpa_request"], job["metadata"]["annotations"]["bpa.akraino.org/request"]);
        request
    }

    /// The variables that a Job's request has for its operation alone.
    pub fn variables_of(&self, job: &Value) -> Value {
        let common = ["bpa_request", "bpa_operation", "bpa_hosts", "bpa_playbooks", "bpa_cluster_id"];
        let mut request = self.request_of(job);
        request.as_object_mut().unwrap().retain(|name, _| !common.contains(&name.as_str()));
        request
    }

    /// Each host that a Job logs in to, as `NAME ADDRESS MAC NEED` on a line.
    pub fn hosts_of(&self, job: &Value) -> String {
        items(&self.request_of(job)["bpa_hosts"]).iter().map(|host| format!("{}\n", text(host))).collect()
    }

    /// Puts a Job's pod on a node. Deleting it then takes until a test says that its containers have stopped.
    pub fn start_pod(&self, job: &Value) -> Value {
        let pod = self.pod_of(job);
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name_of(&pod)}, "target": {"name": "node"}});
        self.kubectl(&["create", "--validate=false", "-f", "-"], &binding.to_string()).exits(0);
        self.set_container_state(job, "Running", json!({"running": {}}))
    }

    #[track_caller]
    pub fn set_container_state(&self, job: &Value, phase: &str, state: Value) -> Value {
        let container = installer(job);
        let status = json!({
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": false, "restartCount": 0, "state": state,
        });
        self.patch_status("Pod", name_of(&self.pod_of(job)), json!({"phase": phase, "containerStatuses": [status]}))
    }

    /// Ends a Job's installer with this exit status and termination log.
    #[track_caller]
    pub fn finish(&self, job: &Value, code: i32, message: &str) {
        let (phase, reason) = if code == 0 { ("Succeeded", "Completed") } else { ("Failed", "Error") };
        let state = json!({"terminated": {"exitCode": code, "reason": reason, "message": message}});
        self.set_container_state(job, phase, state);
    }

    #[track_caller]
    pub fn succeed(&self, job: &Value) {
        self.finish(job, 0, "");
    }

    #[track_caller]
    pub fn fail_to_pull(&self, job: &Value) {
        let message = format!("Back-off pulling image {}", installer(job)["image"]);
        self.set_container_state(
            job,
            "Pending",
            json!({"waiting": {"reason": "ImagePullBackOff", "message": message}}),
        );
    }
}
