//! Keeps the record's account of the nodes' settings true, and reports on it.

use super::{conditions::Conditions, context::Context, situation};
use crate::{
    crd,
    domain::{changed_fixed_setting, differences, settings_hash, unappliable},
    ops::Lane,
    store::Record,
    text::list,
};

pub const SETTINGS_APPLIED: &str = "SettingsApplied";
const DRIFTED: &str = "Drifted";
const NOT_VERIFIED: &str = "NotVerified";

/// The first release applied no edit of `vars`, and recorded it as applied at its next run. What it may have left
/// unapplied is noted when its cluster is first met, so that no upgrade of the operator restarts anything.
pub fn note_inherited(cx: &Context, record: &mut Record) {
    record.cluster.inherited_settings = unnoted_inheritance(cx, record).or(record.cluster.inherited_settings.take());
}

fn unnoted_inheritance(cx: &Context, record: &Record) -> Option<String> {
    let wanted = situation::wanted_vars(cx, record).filter(|_| record.cluster.inherited_settings.is_none())?;
    // If we have seen it with nothing to note, a difference is a new edit. A status that is lost errs on the safe side.
    let conditions = crd::items(&cx.snapshot.provisioning.data["status"]["conditions"]);
    let was_clean = |it: &serde_json::Value| {
        it["type"] == SETTINGS_APPLIED && it["reason"] != DRIFTED && it["reason"] != NOT_VERIFIED
    };
    // That release did not store the names of its operations.
    let theirs = record
        .last_success(Lane::Change)
        .filter(|past| past.operation.is_none() && !conditions.iter().any(was_clean))?;
    let recorded = &record.cluster.topology.settings.vars;
    let may_have_misrecorded = theirs.run.number > 1 && !differences(&Default::default(), recorded).is_empty();
    let is_drifted = !record.cluster.lacking(wanted).is_empty() || changed_fixed_setting(recorded, wanted).is_some();
    (may_have_misrecorded || is_drifted).then(|| settings_hash(wanted))
}

/// Variables that steer only later runs are recorded without one.
pub fn record_harmless_edits(cx: &Context, record: &mut Record) {
    if let Some(wanted) = situation::wanted_vars(cx, record).filter(|wanted| record.cluster.lacking(wanted).is_empty())
    {
        record.cluster.note_all_have(wanted);
    }
}

pub fn report(cx: &Context, record: &Record, conditions: &mut Conditions) {
    let Ok(spec) = &cx.spec else { return conditions.keep(SETTINGS_APPLIED) };
    let (cluster, wanted) = (&record.cluster, &spec.settings.vars);
    let recorded = &cluster.topology.settings.vars;
    let mut set = |holds, reason, message: &str| conditions.set(SETTINGS_APPLIED, holds, reason, message);
    if situation::wanted_vars(cx, record).is_none() {
        let message = format!("{} cannot apply an edit of spec.vars to running nodes", spec.settings.installer);
        return if recorded == wanted {
            set(true, "Applied", "spec.vars is as it was at the install")
        } else {
            set(false, "Unsupported", &message)
        };
    }
    let (lacking, difference) = (cluster.lacking(wanted), list(differences(recorded, wanted), "; "));
    let others = unappliable(recorded, wanted);
    let remedy = format!("run `bpa reconfigure {}`, or edit a setting", cx.key.name);
    match unnoted_inheritance(cx, record).or(cluster.inherited_settings.clone()) == Some(settings_hash(wanted)) {
        true if difference.is_empty() => {
            let message =
                format!("an earlier release may have recorded edits of spec.vars without applying them; {remedy}");
            conditions.set_unknown(SETTINGS_APPLIED, NOT_VERIFIED, &message);
        }
        true => set(false, DRIFTED, &format!("an earlier release did not apply {difference}; {remedy}")),
        false if lacking.is_empty() && !others.is_empty() => {
            set(false, "Unsupported", &format!("no run brings {} to nodes that are running", list(others, ", ")));
        }
        false if lacking.is_empty() => set(true, "Applied", "every node has the settings of the spec"),
        false => set(false, "Pending", &format!("the settings of the spec have yet to reach {}", list(lacking, ", "))),
    }
}
