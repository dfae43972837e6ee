//! The permissions of the KubeVirt cloud provider, which the operator must hold in order to grant them.

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::rule;

/// Every call that the cloud provider makes in the parent cluster. It lists nothing, since each Node names its VMI.
pub(crate) fn policy_rules() -> Vec<PolicyRule> {
    vec![
        rule("kubevirt.io", &["virtualmachineinstances"], &["get"]),
        rule("", &["services"], &["get", "create", "update", "delete"]),
    ]
}
