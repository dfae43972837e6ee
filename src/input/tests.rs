use serde_json::{Value, json};

use super::*;
use crate::crd::{ProvisioningSpec, read_spec};

const CLUSTER: &str = "\
apiVersion: bpa.akraino.org/v1alpha1
kind: Provisioning
metadata:
  name: edge
  labels:
    cluster: edge
spec:
  masters:
    - master-1:
        mac-address: 52:54:00:12:34:56
  PodSubnet: 172.21.64.0/18
";

const HOST: &str = "apiVersion: metal3.io/v1alpha1\nkind: BareMetalHost\nmetadata: {name: a, namespace: metal}\n";

fn try_read(content: impl AsRef<[u8]>) -> Result<Vec<DynamicObject>, Error> {
    let mut collector = objects::Collector::default();
    read_stream("in.yaml", content.as_ref(), &mut collector).map(|()| collector.into_objects())
}

#[track_caller]
fn objects(content: impl AsRef<[u8]>) -> Vec<DynamicObject> {
    try_read(content).unwrap()
}

#[track_caller]
fn failure(content: impl AsRef<[u8]>) -> String {
    try_read(content).unwrap_err().to_string()
}

fn clean() -> Vec<DynamicObject> {
    objects(format!("{CLUSTER}---\n{HOST}"))
}

#[test]
fn a_clean_file_gives_its_objects_as_the_api_server_would() {
    let [cluster, host] = &clean()[..] else { panic!("expected two objects") };
    let spec: ProvisioningSpec = read_spec(cluster).unwrap();
    assert_eq!(
        spec.masters.unwrap()[0]["master-1"].as_ref().unwrap().mac_address.as_deref(),
        Some("52:54:00:12:34:56")
    );
    assert_eq!((cluster.metadata.namespace.as_deref(), host.metadata.namespace.as_deref()), (None, Some("metal")));
    assert_eq!(serde_json::from_value::<DynamicObject>(json!(cluster)).unwrap(), *cluster);
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let text = format!("{CLUSTER}---\n{HOST}");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": clean(), "metadata": {"resourceVersion": ""}});
    for saved in [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.replace('\n', "  # note\n\n"),
        text.trim_end().to_owned(),
        format!("\u{feff}{text}"),
        format!("\u{feff}{CLUSTER}---\n\u{feff}{HOST}"),
        format!("---\n# nothing\n---\n{{}}\n---\n{text}---\nnull\n...\n---\n"),
        format!("{}{text}", "# licence\n".repeat(5000)),
        format!("{text}---\n{CLUSTER}"),
        serde_saphyr::to_string(&list).unwrap(),
        format!("{list}"),
        format!("{list:#}").replace("  ", "\t"),
        format!("{:#}", list["items"]),
        format!("{:#}\n{:#}\n", list["items"][0], list["items"][1]),
        format!("{}\n---\n{}\n", list["items"][0], list["items"][1]),
    ] {
        assert_eq!(try_read(&saved).map_err(|error| error.to_string()), Ok(clean()), "{saved}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(objects(utf16), clean());
}

#[test]
fn the_items_of_a_typed_list_take_its_type() {
    let list =
        "{kind: BareMetalHostList, apiVersion: metal3.io/v1alpha1, items: [{metadata: {name: a, namespace: metal}}]}";
    assert_eq!(objects(list), objects(HOST));
}

#[test]
fn unrelated_kinds_are_not_checked() {
    for other in [
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: []\n",
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a, labels: {version: 1}}\n",
        "apiVersion: metal3.io/v1alpha1\nkind: Provisioning\nmetadata: {name: edge}\nspec: {watchAllNamespaces: true}\n",
    ] {
        assert_eq!(objects(format!("{other}---\n{CLUSTER}")).last(), clean().first(), "{other}");
    }
}

#[test]
fn a_misspelt_name_is_an_error_with_its_line_and_the_right_spelling() {
    for (right, wrong, expected) in [
        ("PodSubnet", "podSubnet", "11: unknown field `podSubnet` in spec; write `PodSubnet`"),
        (
            "mac-address",
            "macAddress",
            "10: unknown field `macAddress` in spec.masters[0].master-1; write `mac-address`",
        ),
        ("mac-address", "mac", "10: unknown field `mac` in spec.masters[0].master-1; write `mac-address`"),
        ("masters", "matsers", "8: unknown field `matsers` in spec; write `masters`"),
        ("labels", "lables", "5: unknown field `lables` in metadata; write `labels`"),
        ("spec", "Spec", "7: unknown field `Spec`; write `spec`"),
        ("kind", "Kind", "2: unknown field `Kind`; write `kind`"),
        ("Provisioning", "provisioning", "2: unknown kind `provisioning`; write `Provisioning`"),
        ("v1alpha1", "v1", "1: unknown apiVersion `bpa.akraino.org/v1`; write `bpa.akraino.org/v1alpha1`"),
        ("akraino", "akriano", "1: unknown apiVersion `bpa.akriano.org/v1alpha1`; write `bpa.akraino.org/v1alpha1`"),
    ] {
        assert_eq!(failure(CLUSTER.replace(right, wrong)), format!("in.yaml:{expected}"));
    }
    assert!(failure(HOST.replace("Metal", "metal")).ends_with("`BaremetalHost`; write `BareMetalHost`"));
    assert!(failure("{apiVersion: v1, kind: LIST, items: []}").ends_with("unknown kind `LIST`; write `List`"));
    let outdented = failure(CLUSTER.replace("  PodSubnet", "PodSubnet"));
    assert!(outdented.starts_with("in.yaml:11: unknown field `PodSubnet`; check its indentation"), "{outdented}");
    let software =
        "{apiVersion: bpa.akraino.org/v1alpha1, kind: Software, metadata: {name: a}, spec: {mastersoftware: []}}";
    assert!(failure(software).ends_with("write `masterSoftware`"));
}

#[test]
fn every_fault_is_found_on_its_line_in_any_layout() {
    let misspell = |text: String| text.replace("PodSubnet", "podSubnet").replace("mac-address", "macAddress");
    let list = json!({"kind": "List", "items": [clean()[1], clean()[0]]});
    for text in [
        format!("---\n---\n# none\n---\n{HOST}---\n{CLUSTER}").replace('\n', "\r\n"),
        serde_saphyr::to_string(&list).unwrap(),
        format!("{list:#}").replace("  ", "\t"),
        format!("{:#}\nnull\n\n{:#}\n", list["items"][0], list["items"][1]),
    ] {
        let text = misspell(text);
        let Err(Error::Invalid(faults)) = try_read(&text) else { panic!("no fault in {text}") };
        let line_of = |word| text.lines().position(|line| line.contains(word)).unwrap() + 1;
        let lines: Vec<_> = faults.iter().map(|fault| fault.line).collect();
        assert_eq!(lines, [line_of("macAddress"), line_of("podSubnet")], "{text}");
    }
}

#[test]
fn a_bad_value_is_left_for_the_planner() {
    for (good, bad) in [
        ("52:54:00:12:34:56", "nonsense"),
        ("52:54:00:12:34:56", "525400123456"),
        ("172.21.64.0/18", "{a: b}"),
        ("        mac-address", "      mac-address"),
        ("    - master-1", "    master-1"),
        ("  PodSubnet: 172.21.64.0/18", "  vars: {anything: {goes: here}}\nstatus: {future: 1}"),
    ] {
        assert_eq!(objects(CLUSTER.replace(good, bad)).len(), 1, "{bad}");
    }
}

#[test]
fn scalars_have_the_types_that_kubectl_gives_them() {
    let read = objects(format!("{HOST}# é\nspec: [yes, 'yes', 0644, 1.30, 52540012e999, 0200.0000.0001, ~]"));
    assert_eq!(read[0].data["spec"], json!([true, "yes", 420, 1.3, "52540012e999", "0200.0000.0001", Value::Null]));
}

#[test]
fn a_key_that_kubectl_would_change_must_be_in_quotes() {
    for (key, sent) in [("007", "7"), ("0x10", "16"), ("2.50", "2.5"), ("off", "false"), ("y", "true")] {
        let expected = format!("in.yaml:9: kubectl reads the key `{key}` as {sent}; write \"{key}\", in quotes");
        assert_eq!(failure(CLUSTER.replace("master-1", key)), expected);
        let quoted = objects(CLUSTER.replace("master-1", &format!("'{key}'")) + &format!("  vars: {{a: {key}}}\n"));
        assert!(quoted[0].data["spec"]["masters"][0].get(key).is_some());
    }
    assert!(
        failure(format!("{CLUSTER}  vars:\n    a: [{{b: {{}}, on: 1}}]\n")).starts_with("in.yaml:13: kubectl reads")
    );
    assert!(failure(CLUSTER.replace("master-1", "null")).ends_with("reads as null; put it in quotes"));
    assert!(objects(CLUSTER.replace("master-1", "101"))[0].data["spec"]["masters"][0].get("101").is_some());
}

#[test]
fn a_whole_number_is_one_however_it_is_written() {
    let read = objects(format!("{CLUSTER}  vars: {{a: [08, 22.0, 1e3, 1.5]}}\n"));
    assert_eq!(read[0].data["spec"]["vars"]["a"], json!([8, 22, 1000, 1.5]));
}

#[test]
fn what_cannot_be_read_says_where_and_why() {
    for (text, expected) in [
        (format!("{CLUSTER}{HOST}"), "12: the key `apiVersion` is written twice"),
        ("{\n\"kind\": \"a\",\n\"kind\": \"b\"}".into(), "3: not valid JSON: the key `kind` is written twice"),
        (CLUSTER.replace("  name", "\tname"), "4: not valid YAML"),
        ("{\"kind\": \"List\"}\n{\n\"a\" 1}".into(), "3: not valid JSON"),
        (CLUSTER.replace("cluster: edge", "cluster: 7"), "6: metadata.labels.cluster: it cannot be the number 7; put"),
        (CLUSTER.replace("  name: edge\n", ""), "3: this Provisioning has no metadata.name"),
        (format!("{CLUSTER}---\n{}", CLUSTER.replace("/18", "/19")), "16: Provisioning edge differs from an earlier"),
        ("0 02:00:00:00:00:0a 192.0.2.5 * *\n".into(), "1: not a Kubernetes object"),
        ("\nreplicas: 3\n".into(), "2: not a Kubernetes object: it has no `kind`"),
    ] {
        let error = failure(&text);
        assert!(error.starts_with(&format!("in.yaml:{expected}")), "{text}\n{error}");
    }
    let pasted = failure(CLUSTER.replacen(": ", ":\u{a0}", 1));
    assert!(pasted.starts_with("in.yaml:1: ") && pasted.contains("no-break space"), "{pasted}");
    assert!(failure(b"a: b\n# caf\xe9\n").starts_with("in.yaml:2: not UTF-8"));
}

#[test]
fn anchors_work_and_limits_hold() {
    let shared = format!("{HOST}spec:\n- &common {{a: 1}}\n{}", "- {<<: *common, b: 2}\n".repeat(2000));
    assert_eq!(objects(shared)[0].data["spec"][2000], json!({"a": 1, "b": 2}));

    let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
    let laughs = format!("a0: &a0 x\n{}", (0..12).map(level).collect::<String>());
    let long_text = format!("a: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a,".repeat(1000));
    for bomb in [laughs, long_text] {
        assert!(failure(bomb).contains("YAML aliases expand past the limit"));
    }
    for deep in ["[".repeat(100_000), format!("a: {}", "[".repeat(100_000)), "- ".repeat(100_000)] {
        let error = failure(deep);
        assert!(error.contains("nested deeper than the limit"), "{error}");
    }
}

#[test]
fn a_folder_gives_its_manifests_in_name_order() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [folder.path().to_owned()];
    assert!(matches!(read(&paths), Err(Error::EmptyFolder { .. })));
    fs::create_dir(folder.path().join("b")).unwrap();
    std::os::unix::fs::symlink(folder.path(), folder.path().join("loop")).unwrap();
    for (name, text) in [("b/host.YML", HOST), ("a.yaml", CLUSTER), ("README.md", "hello"), (".#a.yaml", "lock")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(read(&paths).unwrap(), clean());

    File::create(folder.path().join("huge.json")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert!(matches!(read(&paths), Err(Error::TooLarge { .. })));
    assert!(matches!(read(&[folder.path().join("absent.yaml")]), Err(Error::Unreadable { .. })));
}
