//! Whole lives of guests on libvirt's test driver.

use std::fs;

use virt::{domain::Domain, network::Network, storage_pool::StoragePool, sys};

use super::{
    lifecycle::{DESTROYING, MAKING, destroy, make, survey},
    storage::Storage,
    *,
};
use crate::{
    crd::FirstBoot,
    domain::{Key, vm_mac},
    templates::{LIBVIRT_DOMAIN, LIBVIRT_VOLUME, Templates},
};

const NODE: &str = "<node>
  <network><name>lan</name><bridge name='virbr1'/><ip address='192.0.2.1' prefix='24'><dhcp>
    <range start='192.0.2.10' end='192.0.2.12'/><host mac='02:00:00:00:00:01' name='printer' ip='192.0.2.12'/>
  </dhcp></ip></network>
  <network><name>static</name><bridge name='virbr2'/></network>
  <pool type='dir'><name>images</name><target><path>/it's &amp; &lt;here&gt;</path></target>
    <volume><name>base</name><capacity unit='G'>2</capacity><target><format type='qcow2'/></target></volume>
  </pool>
</node>";

/// Unlike test:///default, a node that is read from a file has a state of its own.
pub fn node_file() -> (tempfile::NamedTempFile, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, NODE).unwrap();
    let uri = format!("test://{}", file.path().display());
    (file, uri)
}

fn hypervisor() -> Connection {
    Connection::open(&node_file().1).unwrap()
}

pub fn guest(number: u8) -> Guest {
    let (owner, node) = (Key::new("site", "edge"), format!("vm-{number}").parse().unwrap());
    let (domain, mac) = (format!("edge-{node}"), vm_mac(&owner, &node));
    Guest { domain, owner, node, mac, storage_pool: "images".into(), network: "lan".into() }
}

fn request() -> CreateRequest {
    CreateRequest {
        size: Size { cpu: 3, memory: 1 << 30, disk: 5 << 30 },
        base_volume: "base".into(),
        autostart: true,
        format: FirstBoot::CloudInit,
        user_data: "#cloud-config\n".into(),
        templates: Templates::load(None).unwrap(),
    }
}

fn domain(at: &Connection) -> Domain {
    Domain::lookup_by_name(at, "edge-vm-0").unwrap()
}

fn network(at: &Connection) -> Network {
    Network::lookup_by_name(at, "lan").unwrap()
}

fn storage(at: &Connection) -> Storage<'_> {
    Storage::open(at, "images").unwrap().unwrap()
}

/// A line for each domain, volume and reservation.
fn contents(at: &Connection) -> Vec<String> {
    let describe = |it: &Domain| {
        let (name, running, autostart) = (it.get_name().unwrap(), it.is_active().unwrap(), it.get_autostart().unwrap());
        format!("{name} running={running} autostart={autostart}")
    };
    let mut lines: Vec<_> = at.list_all_domains(0).unwrap().iter().map(describe).collect();
    lines.extend(StoragePool::lookup_by_name(at, "images").unwrap().list_volumes().unwrap());
    let xml = network(at).get_xml_desc(0).unwrap();
    lines.extend(xml.lines().map(str::trim).filter(|line| line.starts_with("<host ")).map(String::from));
    lines.sort();
    lines
}

fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part} in {text}");
    }
}

#[test]
fn a_guest_is_made_as_ordered() {
    let (at, guest) = (hypervisor(), guest(0));
    make(&at, &guest, &request()).unwrap();
    let reservation = format!("<host mac='{}' name='{}' ip='192.0.2.11'/>", guest.mac, guest.reservation_name());
    let [disk, seed] = guest.volumes();
    let printer = "<host mac='02:00:00:00:00:01' name='printer' ip='192.0.2.12'/>";
    assert_eq!(contents(&at), [printer, &reservation, "base", "edge-vm-0 running=true autostart=true", &disk, &seed]);

    let folder = "/it&apos;s &amp; &lt;here&gt;";
    let xml = domain(&at).get_xml_desc(0).unwrap();
    assert_has(&xml, &[">1048576</memory>", ">3</vcpu>", &format!("{folder}/{disk}"), &seed, &guest.mac.to_string()]);
    let xml = storage(&at).find(&disk).unwrap().unwrap().get_xml_desc(0).unwrap();
    assert_has(&xml, &[">5368709120</capacity>"]);
    assert_has(xml.split_once("<backingStore>").unwrap().1, &[&format!("{folder}/base<"), "'qcow2'"]);
}

#[test]
fn ignition_goes_through_fw_cfg_and_not_a_disk() {
    let at = hypervisor();
    make(&at, &guest(0), &CreateRequest { format: FirstBoot::Ignition, autostart: false, ..request() }).unwrap();
    let xml = domain(&at).get_xml_desc(0).unwrap();
    assert_has(&xml, &["'opt/com.coreos/config' file=", "'opt/org.flatcar-linux/config' file="]);
    assert_eq!((xml.matches("<disk ").count(), domain(&at).get_autostart().unwrap()), (1, false));
}

#[test]
fn after_a_crash_at_any_step_a_guest_can_be_finished_or_destroyed() {
    let (whole, guest, request) = (hypervisor(), guest(0), request());
    let empty = contents(&whole);
    make(&whole, &guest, &request).unwrap();
    for done in 0..=MAKING.len() {
        let [finished, destroyed] = [(); 2].map(|()| {
            let at = hypervisor();
            let blueprint = survey(&at, &guest, &request).unwrap();
            MAKING[..done].iter().for_each(|step| step(&blueprint).unwrap());
            drop(blueprint);
            at
        });
        make(&finished, &guest, &request).unwrap();
        assert_eq!(contents(&finished), contents(&whole), "after {done} steps");
        destroy(&destroyed, &guest).unwrap();
        assert_eq!(contents(&destroyed), empty, "after {done} steps");
    }
    for done in 0..=DESTROYING.len() {
        let at = hypervisor();
        make(&at, &guest, &request).unwrap();
        DESTROYING[..done].iter().for_each(|step| step(&at, &guest, &domain(&at)).unwrap());
        destroy(&at, &guest).unwrap();
        assert_eq!(contents(&at), empty, "after {done} steps");
    }
}

#[test]
fn a_guest_that_has_not_started_takes_a_corrected_size() {
    let at = hypervisor();
    MAKING[0](&survey(&at, &guest(0), &request()).unwrap()).unwrap();
    make(&at, &guest(0), &CreateRequest { size: Size { cpu: 1, ..request().size }, ..request() }).unwrap();
    assert_has(&domain(&at).get_xml_desc(0).unwrap(), &[">1</vcpu>"]);
}

/// Making is refused with those words, and neither it nor destroying changes anything.
fn assert_refused(at: &Connection, guest: &Guest, request: &CreateRequest, words: &str) {
    let before = contents(at);
    assert_has(&make(at, guest, request).unwrap_err(), &[words]);
    assert_eq!(contents(at), before, "{words}");
    let _ = destroy(at, guest);
    assert_eq!(contents(at), before, "{words}");
}

#[test]
fn what_is_missing_is_named_and_nothing_is_half_made() {
    let at = hypervisor();
    let with_base = |name: &str| CreateRequest { base_volume: name.into(), ..request() };
    assert_refused(&at, &guest(0), &with_base("jammy"), "images has no volume jammy");
    assert_refused(
        &at,
        &guest(0),
        &CreateRequest { size: Size { disk: 1 << 30, ..request().size }, ..request() },
        "at least 2Gi",
    );
    assert_refused(&at, &Guest { storage_pool: "ssd".into(), ..guest(0) }, &request(), "no storage pool ssd");
    assert_refused(&at, &Guest { network: "wan".into(), ..guest(0) }, &request(), "no network wan");
    assert_refused(&at, &Guest { network: "static".into(), ..guest(0) }, &request(), "no DHCP range");

    make(&at, &guest(1), &request()).unwrap();
    assert_refused(&at, &guest(0), &with_base(&guest(1).volumes()[0]), "belongs to a pool's machine");
    make(&at, &guest(2), &request()).unwrap();
    assert_refused(&at, &guest(0), &request(), "no free address");
    network(&at).destroy().unwrap();
    assert_refused(&at, &guest(0), &request(), "virsh net-start lan");
}

#[test]
fn a_domain_or_volume_of_the_same_name_is_left_alone() {
    let at = hypervisor();
    let theirs = Guest { owner: Key::new("other", "edge"), mac: guest(1).mac, ..guest(0) };
    make(&at, &theirs, &request()).unwrap();
    assert_refused(&at, &guest(0), &request(), "is not this Provisioning's");

    let mark = |xml| {
        let (kind, uri) = (sys::VIR_DOMAIN_METADATA_ELEMENT as i32, Some("https://bpa.akraino.org/libvirt"));
        domain(&at).set_metadata(kind, xml, Some("bpa"), uri, 0).unwrap();
    };
    mark(Some("<machine version='2' owner='site/edge' node='vm-0'/>"));
    assert_refused(&at, &guest(0), &request(), "newer bpa");
    mark(None);
    assert_refused(&at, &guest(0), &request(), "is not this Provisioning's");

    domain(&at).destroy().unwrap();
    domain(&at).undefine().unwrap();
    assert_refused(&at, &guest(0), &request(), "exists without its domain");
}

#[test]
fn a_reservation_that_someone_made_for_the_mac_is_used_and_kept() {
    let (at, guest) = (hypervisor(), guest(0));
    let host = format!("<host mac='{}' ip='192.0.2.200'/>", guest.mac);
    let both = sys::VIR_NETWORK_UPDATE_AFFECT_LIVE | sys::VIR_NETWORK_UPDATE_AFFECT_CONFIG;
    let (add, section) = (sys::VIR_NETWORK_UPDATE_COMMAND_ADD_LAST, sys::VIR_NETWORK_SECTION_IP_DHCP_HOST);
    network(&at).update(add, section, -1, &host, both).unwrap();
    let before = contents(&at);
    make(&at, &guest, &request()).unwrap();
    assert!(!contents(&at).concat().contains(&guest.reservation_name()));
    destroy(&at, &guest).unwrap();
    assert_eq!(contents(&at), before);
}

#[test]
fn a_running_guest_that_someone_undefined_is_still_destroyed_whole() {
    let at = hypervisor();
    let empty = contents(&at);
    make(&at, &guest(0), &request()).unwrap();
    domain(&at).undefine().unwrap();
    destroy(&at, &guest(0)).unwrap();
    assert_eq!(contents(&at), empty);
}

#[test]
fn a_replaced_template_must_keep_what_finds_the_guest_again() {
    let domain = include_str!("../../../templates/libvirt-domain.xml.hbs");
    for (name, source, words) in [
        (LIBVIRT_DOMAIN, domain.replace("bpa:machine", "bpa:other"), "must keep"),
        (LIBVIRT_DOMAIN, domain.replace("{{mac}}", "02:00:00:00:00:09"), "must keep"),
        (LIBVIRT_DOMAIN, domain.replace("{{cpu}}", "{{cpus}}"), "cpus"),
        (LIBVIRT_VOLUME, "<volume><name>x{{name}}</name></volume>".into(), "must keep"),
        (LIBVIRT_VOLUME, "<volume>".into(), "is wrong"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), source).unwrap();
        let templates = Templates::load(Some(folder.path())).unwrap();
        assert_refused(&hypervisor(), &guest(0), &CreateRequest { templates, ..request() }, words);
    }
}
