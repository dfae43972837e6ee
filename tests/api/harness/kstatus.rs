//! The kstatus contract, which lets `kubectl wait`, Flux and Argo CD judge a resource without knowing its kind.

use super::*;

/// A condition of an object, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    find(&object["status"]["conditions"], "type", kind)
}

/// The rules that an object's status breaks. `previous` is the revision before it.
pub fn faults(object: &Value, previous: Option<&Value>) -> Vec<&'static str> {
    let status = &object["status"];
    let ready = condition(object, "Ready");
    let abnormal: Vec<&Value> =
        ["Reconciling", "Stalled"].iter().map(|kind| condition(object, kind)).filter(|c| c.is_object()).collect();
    let observed = status["observedGeneration"].as_i64();
    let is_restamped = |now: &Value| {
        let before = previous.map_or(&Value::Null, |previous| condition(previous, text(&now["type"])));
        before["status"] == now["status"] && before["lastTransitionTime"] != now["lastTransitionTime"]
    };
    let rules = [
        (ready.is_object(), "Ready is missing"),
        (!text(&ready["message"]).is_empty(), "Ready has no message"),
        (abnormal.iter().all(|c| c["status"] == "True"), "Reconciling or Stalled is present but not true"),
        (abnormal.len() < 2, "Reconciling and Stalled are both present"),
        (abnormal.is_empty() || ready["status"] == "False", "Ready is not false beside Reconciling or Stalled"),
        (abnormal.iter().all(|c| c["reason"] == ready["reason"]), "Ready does not repeat the reason"),
        (observed.is_some(), "observedGeneration is missing"),
        (observed <= object["metadata"]["generation"].as_i64(), "observedGeneration is ahead of generation"),
        (ready["observedGeneration"].as_i64() == observed, "Ready is about another generation"),
        (ready["status"] != "True" || status.get("phase").is_none_or(|p| p == "Ready"), "Ready contradicts the phase"),
        (!items(&status["conditions"]).iter().any(is_restamped), "lastTransitionTime moved with no transition"),
    ];
    rules.into_iter().filter(|(holds, _)| !holds).map(|(_, fault)| fault).collect()
}

#[test]
fn the_checker_finds_each_broken_rule() {
    let entry = |kind: &str, change: Value| {
        let fields = json!({"status": "True", "reason": "Busy", "message": "m", "observedGeneration": 2});
        with(with(fields, json!({"type": kind, "lastTransitionTime": "noon"})), change)
    };
    let unready = |change: Value| with(entry("Ready", json!({"status": "False"})), change);
    let object = |conditions: &[Value], change: Value| {
        let status = with(json!({"observedGeneration": 2, "phase": "Pending", "conditions": conditions}), change);
        json!({"metadata": {"generation": 2}, "status": status})
    };
    let busy = entry("Reconciling", json!({}));
    let good = object(&[unready(json!({})), busy.clone()], json!({}));
    assert_eq!(faults(&good, Some(&good)), [""; 0]);

    for (conditions, change, fault) in [
        (vec![], json!({}), "Ready is missing"),
        (vec![unready(json!({"message": ""}))], json!({}), "no message"),
        (vec![unready(json!({})), entry("Stalled", json!({"status": "False"}))], json!({}), "not true"),
        (vec![unready(json!({})), busy.clone(), entry("Stalled", json!({}))], json!({}), "both present"),
        (vec![entry("Ready", json!({})), busy.clone()], json!({}), "not false"),
        (vec![unready(json!({"reason": "Other"})), busy], json!({}), "repeat the reason"),
        (vec![unready(json!({}))], json!({"observedGeneration": null}), "observedGeneration is missing"),
        (vec![unready(json!({}))], json!({"observedGeneration": 3}), "ahead"),
        (vec![unready(json!({"observedGeneration": 1}))], json!({}), "another generation"),
        (vec![entry("Ready", json!({}))], json!({}), "phase"),
        (vec![unready(json!({"lastTransitionTime": "later"}))], json!({}), "no transition"),
    ] {
        assert_mentions(faults(&object(&conditions, change), Some(&good)).join("; "), &[fault]);
    }
}
