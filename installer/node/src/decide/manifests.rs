//! Reads what a node runs with: whether what kubeadm would write now differs in anything that matters, and what it needs.

use std::path::PathBuf;

use serde_json::Value;

fn parsed(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_default()
}

/// etcd reads its `--initial-cluster` flags only when it first starts, and those of a member that joined differ.
pub fn is_same_pod(present: &str, wanted: &str) -> bool {
    let [present, wanted] = [present, wanted].map(|text| {
        let mut spec = parsed(text).get("spec").cloned().unwrap_or_default();
        if let Some(Value::Array(command)) = spec.pointer_mut("/containers/0/command") {
            command.retain(|word| !word.as_str().is_some_and(|word| word.starts_with("--initial-cluster")));
        }
        spec
    });
    present == wanted
}

/// Each is the configuration and the file of flags. The kubelet reads its taints only when it first registers, and the
/// host's own drop-in overrides `resolvConf`.
pub fn is_same_kubelet(present: &[String; 2], wanted: &[String; 2]) -> bool {
    let [present, wanted] = [present, wanted].map(|[config, flags]| {
        let mut config = parsed(config);
        config.as_object_mut().map(|config| config.remove("resolvConf"));
        let flags = flags
            .split([' ', '"', '\n'])
            .filter(|word| word.starts_with("--") && !word.starts_with("--register-with-taints="));
        let mut flags = Vec::from_iter(flags);
        flags.sort_unstable();
        (config, flags)
    });
    present == wanted
}

/// The owner's files that an API server's flags name. Without that of encryption, a backup's Secrets could not be read.
pub fn configuration_files(command: &[String]) -> Vec<PathBuf> {
    let is_owners =
        |flag: &str| ["-config", "-config-file", "-policy-file", "-auth-file"].iter().any(|end| flag.ends_with(end));
    let flags = command.iter().filter_map(|word| word.split_once('='));
    flags.filter(|(flag, path)| is_owners(flag) && path.starts_with('/')).map(|(_, path)| path.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_takes_the_owners_files_and_not_the_nodes_own_keys() {
        let flags =
            ["--encryption-provider-config=/e.yaml", "--tls-private-key-file=/k", "--runtime-config=api/all=true"];
        assert_eq!(configuration_files(&flags.map(String::from)), [PathBuf::from("/e.yaml")]);
    }

    #[test]
    fn a_member_that_joined_is_restarted_only_for_a_flag_that_it_would_read() {
        let pod = |flags: &str| format!("spec: {{containers: [{{command: [etcd, {flags}]}}]}}");
        let joined = pod("--initial-cluster=a+b, --initial-cluster-state=existing, --name=b");
        assert!(is_same_pod(&joined, &pod("--initial-cluster=b, --name=b")));
        assert!(!is_same_pod(&joined, &pod("--initial-cluster=b, --name=b, --quota-backend-bytes=1")));
    }

    #[test]
    fn a_kubelet_is_restarted_only_for_what_it_would_read() {
        let files = |config: &str, flags: &str| [config.into(), format!("KUBELET_KUBEADM_ARGS=\"{flags}\"\n")];
        let present = files("{maxPods: 50, resolvConf: /a}", "--v=2 --register-with-taints=a:NoSchedule --node-ip=1");
        assert!(is_same_kubelet(&present, &files("maxPods: 50", "--node-ip=1 --v=2")));
        assert!(!is_same_kubelet(&present, &files("maxPods: 51", "--node-ip=1 --v=2")));
        assert!(!is_same_kubelet(&present, &files("maxPods: 50", "--node-ip=1")));
    }
}
