//! Checks of the operator's own installation.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{apps::v1::Deployment, authorization::v1::SubjectAccessReview, coordination::v1::Lease, core::v1::Pod},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{Finding, Mark};
use crate::{
    cli::operator::is_held,
    client::{ApiResult, Objects, kind, typed},
    controller::summary::Summary,
    crd::{items, keys},
    manifests,
    planner::why_pod_waits,
    text::list,
};

const INSTALL: &str = "install this release: `bpa manifests --image IMAGE | kubectl apply -f -`";

pub(super) async fn crds(client: &Client) -> ApiResult<Vec<Finding>> {
    let fields = |crd: &Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"].clone();
    let mut findings = Vec::new();
    for ours in manifests::crds() {
        let name = ours["metadata"]["name"].as_str().unwrap_or_default();
        let fix = "run `bpa manifests --crds | kubectl apply -f -`";
        findings.push(match Objects::of::<CustomResourceDefinition>(client, "").get(name).await? {
            None => Mark::Failed.found(format!("{name} is missing")).fix(fix),
            Some(live) if live.metadata.deletion_timestamp.is_some() => Mark::Failed
                .found(format!("{name} is being deleted"))
                .fix(format!("let the operator finish that, then {fix}")),
            Some(live) => match missing_field(&fields(&ours), &fields(&live.data)) {
                Some(field) => Mark::Failed.found(format!("{name} is outdated: it lacks {field}")).fix(fix),
                None => Mark::Ok.found(format!("{name} is installed")),
            },
        });
    }
    Ok(findings)
}

fn missing_field(ours: &Value, live: &Value) -> Option<String> {
    ours.as_object()?.iter().find_map(|(name, field)| match live.get(name) {
        None => Some(name.clone()),
        Some(found) => Some(format!("{name}.{}", missing_field(&field["properties"], &found["properties"])?)),
    })
}

/// Fills `summary` with what the leader says of itself.
pub(super) async fn operator(client: &Client, home: &str, summary: &mut Option<Summary>) -> ApiResult<Vec<Finding>> {
    let ours = format!("{}={}", keys::MANAGED_BY, keys::OPERATOR);
    let mut leases = Objects::of::<Lease>(client, home).list(&ours).await?;
    if !leases.iter().any(is_held) {
        // Outside a cluster, the operator's namespace is its kubeconfig's.
        leases = Objects::of::<Lease>(client, client.default_namespace()).list(&ours).await?;
    }
    let mut findings = Vec::from_iter(deployment(client, home).await?);
    let Some(lease) = leases.iter().find(|lease| is_held(lease)) else {
        let logs = format!("read `kubectl -n {home} logs deployment/{}`", keys::OPERATOR);
        findings.push(match findings.first().map(|finding| finding.result) {
            None => Mark::Failed
                .found(format!("no operator runs in {home}"))
                .fix(format!("{INSTALL}, or give --operator-namespace")),
            Some(Mark::Ok) => {
                Mark::Warning.found("no replica leads, unless it runs with --no-leader-election").fix(logs)
            }
            Some(_) => Mark::Failed.found("no replica leads").fix(logs),
        });
        return Ok(findings);
    };
    let leader = lease.data["spec"]["holderIdentity"].as_str().unwrap_or_default();
    *summary = lease.annotations().get(keys::SUMMARY).and_then(|text| serde_json::from_str(text).ok());
    let version = env!("CARGO_PKG_VERSION");
    findings.push(match summary {
        None => Mark::Waiting.found(format!("{leader} has just begun to lead")),
        Some(Summary { blocked_by: Some(cause), .. }) => {
            Mark::Failed.found(format!("{leader} leads, but waits for {cause}")).fix("mend that CRD or permission")
        }
        Some(summary) if summary.version != version => {
            Mark::Warning.found(format!("{leader} leads at {}, and this is {version}", summary.version)).fix(INSTALL)
        }
        Some(_) => Mark::Ok.found(format!("{leader} leads, at version {version}")),
    });
    let here = client.default_namespace().to_owned();
    if summary.as_ref().is_some_and(|summary| !summary.namespaces.is_empty() && !summary.namespaces.contains(&here)) {
        findings.push(
            Mark::Warning.found(format!("it ignores the namespace {here}")).fix("add that to its WATCH_NAMESPACE"),
        );
    }
    Ok(findings)
}

async fn deployment(client: &Client, home: &str) -> ApiResult<Option<Finding>> {
    let deployment = Objects::of::<Deployment>(client, home).get(keys::OPERATOR).await?;
    let Some(deployment) = deployment.filter(|deployment| deployment.data["spec"]["replicas"] != 0) else {
        return Ok(None);
    };
    let (wanted, available) =
        (&deployment.data["spec"]["replicas"], deployment.data["status"]["availableReplicas"].as_i64().unwrap_or(0));
    let state = format!("Deployment {home}/{} has {available} of {wanted} replicas available", keys::OPERATOR);
    if *wanted == available {
        return Ok(Some(Mark::Ok.found(state)));
    }
    let pods = Objects::of::<Pod>(client, home).list(&manifests::pod_selector()).await?;
    let cause = pods.into_iter().filter_map(typed::<Pod>).find_map(|pod| why_pod_waits(&pod));
    let fix = match &cause {
        Some(cause) if cause.contains("Image") => {
            "build and push the image, and name it with `bpa manifests --image`".into()
        }
        _ => format!("see `kubectl -n {home} describe pods`"),
    };
    Ok(Some(Mark::Warning.found(cause.map_or(state.clone(), |cause| format!("{state}: {cause}"))).fix(fix)))
}

pub(super) async fn permissions(client: &Client, home: &str) -> ApiResult<Vec<Finding>> {
    let Some(deployment) = Objects::of::<Deployment>(client, home).get(keys::OPERATOR).await? else {
        return Ok(vec![Mark::Absent.found("not checked, as there is no Deployment to name the account")]);
    };
    let account = deployment.data["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap_or("default");
    let needs = [(manifests::rules(), ""), (manifests::election_rules(), home)];
    let needs = Vec::from_iter(
        needs.iter().flat_map(|(rules, namespace)| rules.iter().flat_map(|rule| requests(rule, namespace))),
    );
    let reviews = Objects::of::<SubjectAccessReview>(client, "");
    let review = async |need: &Value| {
        let groups =
            ["system:authenticated".into(), "system:serviceaccounts".into(), format!("system:serviceaccounts:{home}")];
        let spec = json!({"user": format!("system:serviceaccount:{home}:{account}"), "groups": groups, "resourceAttributes": need});
        let answer =
            reviews.put(&DynamicObject::new("", &kind::<SubjectAccessReview>()).data(json!({"spec": spec}))).await?;
        let words = ["verb", "resource", "subresource"].map(|field| need[field].as_str().unwrap_or_default());
        Ok((answer.field("status")["allowed"] != true).then(|| words.join(" ").trim_end().to_owned()))
    };
    let denied: Vec<Option<String>> = stream::iter(&needs).map(review).buffered(16).try_collect().await?;
    Ok(vec![match list(denied.into_iter().flatten(), ", ").as_str() {
        "" => Mark::Ok.found(format!("{home}/{account} has all {} that it needs", needs.len())),
        denied => Mark::Failed.found(format!("{home}/{account} may not {denied}")).fix(INSTALL),
    }])
}

/// Expands an RBAC rule into the single requests that it allows, since an access review takes one at a time.
fn requests(rule: &Value, namespace: &str) -> Vec<Value> {
    let names = if rule["resourceNames"].is_array() { items(&rule["resourceNames"]) } else { &[Value::Null] };
    let mut all = Vec::new();
    for path in items(&rule["resources"]).iter().filter_map(Value::as_str) {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        for verb in items(&rule["verbs"]) {
            all.extend(names.iter().map(|name| {
                json!({
                    "group": rule["apiGroups"][0], "resource": resource, "subresource": subresource,
                    "verb": verb, "name": name, "namespace": namespace,
                })
            }));
        }
    }
    all
}
