//! What a guest's parts are called, and how its domain shows that it is ours.

use super::{
    Outcome,
    connection::{children, element, parse, text},
};
use crate::{
    crd::FirstBoot,
    domain::{Key, Mac, NodeName, Size},
    templates::Templates,
};

/// The element in a domain's metadata. Version 1 also owns the volumes that [`Guest::volumes`] names.
const MARK: (&str, &str) = ("https://bpa.akraino.org/libvirt", "machine");
const MARK_VERSION: &str = "1";
const VOLUME_SUFFIXES: [&str; 2] = [".bpa-disk.qcow2", ".bpa-seed.img"];

/// Identifies a machine's domain, volumes and DHCP reservation.
pub struct Guest {
    pub domain: String,
    pub owner: Key,
    pub node: NodeName,
    pub mac: Mac,
    pub storage_pool: String,
    pub network: String,
}

/// What is needed to create a [`Guest`], but not to find or destroy one.
pub struct CreateRequest {
    pub size: Size,
    pub base_volume: String,
    pub autostart: bool,
    pub format: FirstBoot,
    pub user_data: String,
    pub templates: Templates,
}

impl Guest {
    /// The names of the disk and of the first-boot volume.
    pub fn volumes(&self) -> [String; 2] {
        VOLUME_SUFFIXES.map(|suffix| format!("{}{suffix}", self.domain))
    }

    /// The host name that marks a DHCP reservation as ours. libvirt wants it unique, and to start with a letter.
    pub fn reservation_name(&self) -> String {
        format!("bpa-{}", self.mac.to_string().replace(':', ""))
    }

    pub fn owns(&self, domain_xml: &str) -> Outcome<bool> {
        let document = parse(domain_xml)?;
        let metadata = element(document.root_element(), &["metadata"]);
        let Some(mark) = metadata.and_then(|metadata| metadata.children().find(|child| child.has_tag_name(MARK)))
        else {
            return Ok(false);
        };
        if mark.attribute("version") != Some(MARK_VERSION) {
            return Err(format!("domain {} was made by a newer bpa; upgrade the operator", self.domain));
        }
        Ok(mark.attribute("owner") == Some(&self.owner.to_string())
            && mark.attribute("node") == Some(self.node.as_str()))
    }

    /// Whether a domain defined like this would be found again, by name and by MAC, and known as ours.
    pub fn is_defined_by(&self, domain_xml: &str) -> Outcome<bool> {
        let document = parse(domain_xml)?;
        let root = document.root_element();
        let has_mac = children(root, "devices")
            .flat_map(|devices| children(devices, "interface"))
            .any(|nic| element(nic, &["mac"]).and_then(|mac| mac.attribute("address")?.parse().ok()) == Some(self.mac));
        Ok(has_mac && text(root, &["name"]) == Some(&self.domain) && self.owns(domain_xml) == Ok(true))
    }
}

pub fn is_a_guests_volume(name: &str) -> bool {
    VOLUME_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
