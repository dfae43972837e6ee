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

/// The `STEP JSON` of a kubeadm Job, less the cluster's random id.
pub fn step_of(job: &Value) -> (&str, Value) {
    let args = installer_args(job);
    let mut variables: Value = serde_json::from_str(args[1]).unwrap();
    variables.as_object_mut().unwrap().remove("bpa_cluster_id");
    (args[0], variables)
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
