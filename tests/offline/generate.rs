//! `bpa generate` for machines named by MAC. The API tests have the flavors with pools.

use crate::harness::*;

fn macs(slots: impl IntoIterator<Item = u8>) -> String {
    Vec::from_iter(slots.into_iter().map(|slot| RACK.machine(slot).mac)).join(",")
}

#[test]
fn named_machines_become_a_kubeadm_cluster_in_the_order_given() {
    for (workers, first_roles) in [(format!("--worker-mac {}", macs(2..=12)), 1), (String::new(), 2)] {
        let manifest = bpa(&format!("generate edge --master-mac {} {workers}", macs([1])), &[]).exits(0).stdout;
        let mut objects = parse_yaml(&manifest);
        assert_eq!(objects[0]["spec"]["installer"], "kubeadm");
        objects.extend((1..=12).map(|slot| RACK.machine(slot).host()));

        let Planned(cluster) = plan(&objects);
        let count = if workers.is_empty() { 1 } else { 12 };
        let names = ["master-1".into()].into_iter().chain((1..count).map(|number| format!("worker-{number}")));
        assert_eq!(cluster["action"], "Install");
        assert_eq!(column(&cluster["nodes"], "name"), Vec::<String>::from_iter(names));
        assert_eq!(column(&cluster["nodes"], "mac").join(","), macs(1..=count));
        assert_eq!(items(&cluster["nodes"][0]["roles"]).len(), first_roles);
    }
}

#[test]
fn macs_that_make_no_cluster_print_no_manifest() {
    let mac = macs([1]);
    for (line, cause) in [
        ("--flavor macs".into(), "--master-mac"),
        (format!("--worker-mac {mac}"), "--master-mac"),
        ("--master-mac 02:00".into(), "02:00"),
        (format!("--master-mac {mac} --worker-mac {}", mac.replace(':', "-")), "twice"),
        (format!("--master-mac {mac} --workers 2"), "--workers"),
        (format!("--master-mac {mac} --flavor libvirt"), "a pool finds its own"),
    ] {
        let outcome = bpa(&format!("generate edge {line}"), &[]).exits(2);
        assert_eq!(outcome.stdout, "");
        assert_mentions(outcome.stderr, &[cause]);
    }
}
