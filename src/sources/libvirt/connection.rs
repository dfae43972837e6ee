//! One open libvirt connection, and what its running domains say. Every call here blocks.

use std::{
    ffi::{CStr, c_char},
    net::IpAddr,
    ptr,
};

use virt::{
    connect::Connect,
    domain::Domain,
    error::{Error, ErrorNumber},
    sys,
};

use super::Domains;
use crate::domain::{Details, Facts, Mac, Observation, parse_address};

pub(super) struct Connection(Connect);

/// Each address that libvirt lists, with the MAC of its interface, in libvirt's order.
type Addresses = Vec<(Mac, IpAddr)>;

impl Connection {
    pub fn open(uri: &str) -> Result<Self, String> {
        // libvirt would otherwise print each error to stderr as well.
        virt::error::clear_error_callback();
        // Asking a guest agent takes a read-write connection, but leases can be had without one.
        let opened = Connect::open(Some(uri)).or_else(|error| Connect::open_read_only(Some(uri)).map_err(|_| error));
        opened.map(Self).map_err(|error| format!("cannot connect: {}", error.message()))
    }

    pub fn domains(&self) -> Result<Domains, String> {
        let running = self.0.list_all_domains(sys::VIR_CONNECT_LIST_DOMAINS_RUNNING);
        let mut domains = Domains::new();
        for domain in running.map_err(|error| format!("cannot list domains: {}", error.message()))? {
            let name = domain.get_name().map_err(|error| format!("cannot name a domain: {}", error.message()))?;
            match read_domain(&domain) {
                Ok(facts) => _ = domains.insert(name, facts),
                // It has stopped since it was listed.
                Err(error) if matches!(error.code(), ErrorNumber::NoDomain | ErrorNumber::OperationInvalid) => {}
                Err(error) => return Err(format!("cannot read domain {name}: {}", error.message())),
            }
        }
        Ok(domains)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.0.close();
    }
}

fn read_domain(domain: &Domain) -> Result<(Facts, Details), Error> {
    let xml = domain.get_xml_desc(0)?;
    let leased = match addresses(domain, sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE) {
        Err(error) if matches!(error.code(), ErrorNumber::NoSupport | ErrorNumber::NoNetwork) => Addresses::new(),
        leased => leased?,
    };
    // Any guest can break its own agent, so that must not fail the hypervisor.
    let reported = has_agent(&xml).then(|| addresses(domain, sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_AGENT).ok());
    Ok(facts(&nics(&xml), &leased, &reported.flatten().unwrap_or_default()))
}

/// Only the MACs that the domain was given count, since a guest can report any other machine's as its own.
fn facts(nics: &[Mac], leased: &Addresses, reported: &Addresses) -> (Facts, Details) {
    let (mut sightings, mut aliases) = (Vec::new(), Vec::new());
    for &mac in nics {
        let of = |all: &Addresses| all.iter().filter(|(owner, _)| *owner == mac).map(|pair| pair.1).collect::<Vec<_>>();
        let (leased, mut reported) = (of(leased), of(reported));
        // The agent's addresses come first, because the guest may have swapped its lease for a static address. Among
        // them a leased one is preferred, since it cannot be an alias. libvirt lists the newest lease last.
        reported.sort_by_key(|address| !leased.contains(address));
        aliases.extend(Observation::aliases_of_nic(mac, &reported));
        sightings.extend(Observation::of_nic(mac, reported.into_iter().chain(leased.into_iter().rev())));
    }
    (Facts { sightings, host: None }, Details { aliases, ..Details::default() })
}

/// libvirt prints a domain in one fixed form, with `<` escaped in all text, so its devices need no XML parser.
fn devices<'a>(xml: &'a str, opening: &'a str) -> impl Iterator<Item = &'a str> {
    let devices = xml.rsplit_once("<devices>").map_or("", |(_, rest)| rest.split("</devices>").next().unwrap_or(rest));
    devices.split(opening).skip(1).filter_map(|rest| rest.split('>').next())
}

fn nics(xml: &str) -> Vec<Mac> {
    devices(xml, "<mac address='").filter_map(|rest| rest.split('\'').next()?.parse().ok()).collect()
}

/// Asking an agent that is not connected only fills libvirtd's log.
fn has_agent(xml: &str) -> bool {
    devices(xml, "name='org.qemu.guest_agent.0'").any(|rest| rest.contains("state='connected'"))
}

/// `Domain::interface_addresses` leaks on every call, and follows the null MAC of an interface that has none.
#[allow(unsafe_code, reason = "the safe wrapper cannot be used in a long-lived process")]
fn addresses(domain: &Domain, source: sys::virDomainInterfaceAddressesSource) -> Result<Addresses, Error> {
    unsafe extern "C" {
        fn free(allocation: *mut std::ffi::c_void);
    }
    let mut interfaces: *mut sys::virDomainInterfacePtr = ptr::null_mut();
    // SAFETY: the domain is alive, and `interfaces` is a place for libvirt to write to.
    let count = unsafe { sys::virDomainInterfaceAddresses(domain.as_ptr(), &mut interfaces, source, 0) };
    let count = usize::try_from(count).map_err(|_| Error::last_error())?;
    let mut found = Addresses::new();
    // SAFETY: libvirt has handed us a malloc'd array of `count` interfaces, each with `naddrs` addresses and with
    // strings that are null or terminated. Each is copied before it is freed, and freed once.
    unsafe {
        let text = |string: *const c_char| (!string.is_null()).then(|| CStr::from_ptr(string).to_str().ok()).flatten();
        for interface in (0..count).map(|position| *interfaces.add(position)) {
            let mac: Option<Mac> = text((*interface).hwaddr).and_then(|mac| mac.parse().ok());
            for position in 0..(*interface).naddrs as usize {
                found.extend(mac.zip(text((*(*interface).addrs.add(position)).addr).and_then(parse_address)));
            }
            sys::virDomainInterfaceFree(interface);
        }
        free(interfaces.cast());
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "02:00:00:00:00:0a";
    const B: &str = "02:00:00:00:00:0b";

    fn addresses_of_a(leased: &[(&str, &str)], reported: &[(&str, &str)]) -> String {
        let parse = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|(mac, ip)| (mac.parse().unwrap(), ip.parse().unwrap())).collect()
        };
        let (facts, _) = facts(&[A.parse().unwrap()], &parse(leased), &parse(reported));
        assert!(facts.sightings.iter().all(|observation| observation.mac.to_string() == A));
        facts
            .sightings
            .iter()
            .filter_map(|observation| Some(observation.address?.to_string()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_bridged_guest_has_the_first_usable_address_that_its_agent_lists() {
        assert_eq!(addresses_of_a(&[], &[(A, "fe80::a"), (A, "192.0.2.5"), (A, "192.0.2.1")]), "192.0.2.5");
    }

    #[test]
    fn the_guest_knows_better_than_its_lease_but_a_leased_address_beats_an_alias() {
        assert_eq!(addresses_of_a(&[(A, "192.0.2.5")], &[(A, "192.0.2.9")]), "192.0.2.9");
        assert_eq!(addresses_of_a(&[(A, "192.0.2.5")], &[(A, "192.0.2.1"), (A, "192.0.2.5")]), "192.0.2.5");
        assert_eq!(addresses_of_a(&[(A, "192.0.2.4"), (A, "192.0.2.5")], &[(A, "fe80::a")]), "192.0.2.5");
    }

    #[test]
    fn a_guest_cannot_speak_for_another_mac() {
        assert_eq!(addresses_of_a(&[], &[(B, "192.0.2.5")]), "");
    }

    #[test]
    fn nics_and_the_agent_are_read_from_the_devices_alone() {
        let xml = format!(
            "<domain><metadata><devices><mac address='{B}'/></devices></metadata>
             <devices><interface type='bridge'><mac address='{A}' type='static'/></interface>
             <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0' state='connected'/></channel>
             </devices></domain>"
        );
        assert_eq!(nics(&xml), [A.parse().unwrap()]);
        assert!(has_agent(&xml) && !has_agent(&xml.replace("'connected'", "'disconnected'")));
    }
}
