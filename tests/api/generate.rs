//! `bpa generate`.

use crate::harness::*;

fn generate(site: &Site, line: &str) -> Outcome {
    site.bpa(&Vec::from_iter(["generate"].into_iter().chain(line.split(' '))), "")
}

#[test]
fn every_flavor_passes_a_server_side_dry_run_and_the_planner() {
    let site = Site::for_vms();
    let list = generate(&site, "--list").exits(0).stdout;
    let flavors: Vec<&str> = list.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(flavors, ["macs", "metal3", "libvirt", "virtlet", "kubevirt", "kubevirt-kccm"]);

    let [master, worker] = [1, 2].map(|slot| site.machine(slot).mac);
    let manifest = generate(&site, &format!("1.30 --flavor macs --master-mac {master} --worker-mac {worker}"));
    site.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", "-"], &manifest.exits(0).stdout).exits(0);

    for &flavor in &flavors[1..] {
        // YAML would read this name as a number.
        let manifest = generate(&site, &format!("1.30 --flavor {flavor} --masters 3 --workers 2")).exits(0).stdout;
        assert!(manifest.starts_with("# "), "{manifest}");
        site.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", "-"], &manifest).exits(0);
        let plan = site.bpa(&["plan", "--offline", "-f", "-", "-o", "json"], &manifest).json();
        assert_eq!(plan["clusters"][0]["reason"], "WaitingForHosts", "{plan:#}");

        let provisioning = parse_yaml(&manifest).pop().unwrap();
        let spec = &provisioning["spec"];
        assert_eq!(name_of(&provisioning), "1.30");
        assert_eq!(["master", "worker"].map(|role| &find(&spec["pools"], "role", role)["count"]), [3, 2]);
        assert_eq!(spec["cloudProvider"] == "kubevirt", flavor == "kubevirt-kccm");
    }
}

#[test]
fn the_virtlet_flavor_brings_all_that_its_pods_need() {
    let site = Site::for_vms();
    let manifest = generate(&site, &format!("edge --flavor virtlet --workers 0 -n {}", site.name)).exits(0).stdout;
    let documents = parse_yaml(&manifest);
    assert!(documents.iter().all(|document| document["metadata"]["namespace"] == site.name));
    let config: Value = serde_json::from_str(text(&documents[0]["spec"]["config"])).unwrap();
    assert_eq!(column(&config["plugins"], "type"), ["flannel", "tuning"]);

    site.kubectl(&["apply", "-f", "-"], &manifest).exits(0);
    site.boot_virtlet("edge-master-0", 1);
    site.cluster_of(&documents[1]).complete(1);
}

#[test]
fn a_bad_call_prints_no_manifest() {
    let site = Site::stopped(&[]);
    for (line, cause) in [
        ("Edge --flavor metal3", "lower-case"),
        ("edge --flavor cloud", "kubevirt-kccm"),
        ("edge", "--flavor"),
        ("edge --flavor metal3 --masters 0", "--masters"),
        ("edge --flavor metal3 --workers 1000", "limit of 1000"),
    ] {
        let outcome = generate(&site, line).exits(2);
        assert_eq!(outcome.stdout, "");
        assert_mentions(outcome.stderr, &[cause]);
    }
}
