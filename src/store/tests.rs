//! The record across releases.

use std::fs;

use serde_json::{Value, json};

use super::Record;

/// Never edit these files: they are what released operators have stored.
fn format_1_records() -> impl Iterator<Item = (String, Value)> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/format-1")).unwrap();
    files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).map(|text| (text.clone(), parsed(&text)))
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_format_1_record_is_understood_whole_and_written_as_it_was() {
    for (text, stored) in format_1_records() {
        let record = Record::decode(&text).unwrap();
        assert_eq!(record.unknown, Default::default(), "a released field is no longer read");
        assert_eq!(parsed(&record.encode()), stored);
        assert_eq!(parsed(&crate::model::Record::decode(&text).unwrap().encode()), stored);
    }
}

#[test]
fn the_released_records_have_every_operation_of_format_1() {
    let mut kinds = Vec::from_iter(
        format_1_records().filter_map(|(_, json)| Some(json["attempt"]["step"]["kind"].as_str()?.to_owned())),
    );
    kinds.sort();
    kinds.dedup();
    assert_eq!(kinds, ["add", "install", "remove", "reset", "roles", "software", "upgrade"]);
}

fn with_later_fields() -> Value {
    let mut stored = parsed(include_str!("format-1/every-field.json"));
    for path in [
        "",
        "/layout/settings/ssh",
        "/layout/members/1",
        "/poolMachines/1/place",
        "/attempt",
        "/attempt/step",
        "/history/0/run",
    ] {
        stored.pointer_mut(path).unwrap()["later"] = json!({"at": path});
    }
    stored
}

#[test]
fn fields_of_a_later_release_are_kept_at_any_depth() {
    let stored = with_later_fields();
    assert_eq!(parsed(&Record::decode(&stored.to_string()).unwrap().encode()), stored);
    assert_eq!(parsed(&crate::model::Record::decode(&stored.to_string()).unwrap().encode()), stored);
}

#[test]
fn such_a_field_follows_its_member_and_never_passes_to_another_run() {
    let mut record = Record::decode(&with_later_fields().to_string()).unwrap();
    record.cluster.topology.members.reverse();
    record.change.as_mut().unwrap().run.number += 1;
    let written = parsed(&record.encode());
    let has_field = |path: &str| written.pointer(path).unwrap().get("later").is_some();
    assert_eq!(["/layout/members/0", "/layout/members/1", "/attempt"].map(has_field), [true, false, false]);
}

#[test]
fn a_record_that_the_first_release_would_misread_has_format_2() {
    let mut record = Record::decode(include_str!("format-1/software.json")).unwrap();
    record.maintenance.as_mut().unwrap().operation = crate::ops::Refresh { request: None }.into();
    let written = parsed(&record.encode());
    assert!(written["format"] == 2 && written["attempt"].is_null());
    assert_eq!(Record::decode(&written.to_string()), Ok(record));
}

#[test]
fn what_cannot_be_read_is_named() {
    for (text, cause) in [
        ("", "not JSON"),
        ("[]", "no format number"),
        (r#"{"format": 3}"#, "format 3"),
        (r#"{"format": 1, "installed": "yes"}"#, "at installed"),
        (r#"{"format": 1}"#, "missing field"),
    ] {
        assert!(Record::decode(text).unwrap_err().contains(cause), "{text}");
    }
    let mut stored = parsed(include_str!("format-1/pools.json"));
    stored["softwareSummary"] = json!({"a": [{"result": {"packages": "", "job": ""}, "members": [[1, 99]]}]});
    assert!(Record::decode(&stored.to_string()).unwrap_err().contains("no such members"));
}
