//! A read-write libvirt connection, and the reading of its answers. Every call here blocks.

use std::ops::Deref;

use roxmltree::{Document, Node};
use virt::{
    connect::Connect,
    error::{Error, ErrorNumber},
};

use super::Outcome;

pub struct Connection(Connect);

impl Connection {
    pub fn open(uri: &str) -> Outcome<Self> {
        // libvirt would otherwise print each error to stderr as well.
        virt::error::clear_error_callback();
        Connect::open(Some(uri)).map(Self).map_err(cannot("connect"))
    }

    /// The domain type and the architecture of new guests.
    pub fn platform(&self) -> Outcome<(String, String)> {
        platform(&self.get_capabilities().map_err(cannot("read its capabilities"))?)
    }
}

impl Deref for Connection {
    type Target = Connect;

    fn deref(&self) -> &Connect {
        &self.0
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.0.close();
    }
}

/// KVM where the hypervisor has it, and otherwise emulation of its own architecture.
fn platform(capabilities: &str) -> Outcome<(String, String)> {
    let document = parse(capabilities)?;
    let root = document.root_element();
    let arch = text(root, &["host", "cpu", "arch"]).unwrap_or_default();
    let types: Vec<_> = children(root, "guest")
        .filter(|&guest| text(guest, &["os_type"]) == Some("hvm"))
        .flat_map(|guest| children(guest, "arch").filter(|offered| offered.attribute("name") == Some(arch)))
        .flat_map(|offered| children(offered, "domain").filter_map(|domain| domain.attribute("type")))
        .collect();
    let best = types.iter().find(|&&kind| kind == "kvm").or(types.first());
    best.map(|&kind| (kind.into(), arch.into()))
        .ok_or_else(|| format!("it cannot run {arch} guests; install QEMU there"))
}

pub fn cannot(action: impl AsRef<str>) -> impl FnOnce(Error) -> String {
    move |error| format!("cannot {}: {}", action.as_ref(), error.message().trim_end())
}

/// Turns a "no such object" error into `None`.
pub fn found<T>(lookup: Result<T, Error>) -> Result<Option<T>, Error> {
    use ErrorNumber::{NoDomain, NoNetwork, NoStoragePool, NoStorageVolume};
    match lookup {
        Err(error) if matches!(error.code(), NoDomain | NoNetwork | NoStoragePool | NoStorageVolume) => Ok(None),
        other => other.map(Some),
    }
}

pub fn parse(xml: &str) -> Outcome<Document<'_>> {
    Document::parse(xml).map_err(|error| format!("cannot read XML: {error}"))
}

pub fn children<'a, 'x>(parent: Node<'a, 'x>, name: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    parent.children().filter(move |child| child.tag_name().name() == name)
}

pub fn element<'a, 'x>(root: Node<'a, 'x>, path: &[&'static str]) -> Option<Node<'a, 'x>> {
    path.iter().try_fold(root, |parent, name| children(parent, name).next())
}

pub fn text<'a>(root: Node<'a, '_>, path: &[&'static str]) -> Option<&'a str> {
    element(root, path)?.text()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kvm_is_chosen_where_the_hosts_own_architecture_has_it() {
        let with = |domains: &str| {
            platform(&format!(
                "<capabilities><host><cpu><arch>x86_64</arch></cpu></host>
                 <guest><os_type>hvm</os_type><arch name='i686'><domain type='kvm'/></arch></guest>
                 <guest><os_type>hvm</os_type><arch name='x86_64'>{domains}</arch></guest></capabilities>"
            ))
        };
        assert_eq!(with("<domain type='qemu'/><domain type='kvm'/>"), Ok(("kvm".into(), "x86_64".into())));
        assert_eq!(with("<domain type='qemu'/>"), Ok(("qemu".into(), "x86_64".into())));
        assert!(with("").unwrap_err().contains("install QEMU"));
    }
}
