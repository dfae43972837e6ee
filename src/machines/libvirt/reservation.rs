//! The DHCP reservation that keeps a guest's address the same for life.

use std::{
    ffi::{CStr, c_char, c_void},
    net::Ipv4Addr,
    ops::RangeInclusive,
    ptr,
};

use roxmltree::Node;
use virt::{
    error::{Error, ErrorNumber},
    network::Network,
    sys,
};

use super::{
    Connection, Guest, Outcome,
    connection::{cannot, children, found, parse},
};
use crate::domain::Mac;

/// An address that is reserved or leased.
#[derive(Clone, Debug, PartialEq)]
struct Holder {
    address: Ipv4Addr,
    mac: Option<Mac>,
    name: Option<String>,
}

/// What a network's XML says about DHCP for IPv4.
#[derive(Debug, Default)]
struct Dhcp {
    ranges: Vec<RangeInclusive<u32>>,
    /// The DHCP reservations, and the hypervisor's own addresses.
    reserved: Vec<Holder>,
}

pub struct Reservations<'a> {
    guest: &'a Guest,
    network: Network,
    /// A network's running and stored forms can differ, so each is read and changed by itself.
    forms: Vec<Form>,
}

type Form = sys::virNetworkUpdateFlags;
const RUNNING: Form = sys::VIR_NETWORK_UPDATE_AFFECT_LIVE;
const STORED: Form = sys::VIR_NETWORK_UPDATE_AFFECT_CONFIG;

impl<'a> Reservations<'a> {
    /// `None` if there is no such network.
    pub fn open(connection: &Connection, guest: &'a Guest) -> Outcome<Option<Self>> {
        let unreadable = || cannot(format!("read network {}", guest.network));
        let Some(network) = found(Network::lookup_by_name(connection, &guest.network)).map_err(unreadable())? else {
            return Ok(None);
        };
        let [is_running, is_stored] =
            [network.is_active(), network.is_persistent()].map(|exists| exists.map_err(unreadable()));
        let forms = is_running?.then_some(RUNNING).into_iter().chain(is_stored?.then_some(STORED)).collect();
        Ok(Some(Self { guest, network, forms }))
    }

    /// Each form is read just before it is changed, because with some drivers changing one also changes the other.
    fn read(&self, form: Form) -> Outcome<Dhcp> {
        let flags = if form == STORED { sys::VIR_NETWORK_XML_INACTIVE } else { 0 };
        let xml = self.network.get_xml_desc(flags).or_else(|error| match error.code() {
            ErrorNumber::InvalidArg => self.network.get_xml_desc(0),
            _ => Err(error),
        });
        Dhcp::parse(&xml.map_err(cannot(format!("read network {}", self.guest.network)))?)
    }

    /// The address that the guest has, or else a free one.
    pub fn choose(&self) -> Outcome<Ipv4Addr> {
        let name = &self.guest.network;
        if !self.forms.contains(&RUNNING) {
            return Err(format!("network {name} is stopped; run `virsh net-start {name}`"));
        }
        let (running, mut reserved) = (self.read(RUNNING)?, Vec::new());
        for &form in &self.forms {
            reserved.extend(self.read(form)?.reserved);
        }
        let leased = leases(&self.network).map_err(cannot(format!("read the leases of network {name}")))?;
        choose(self.guest.mac, &running.ranges, &reserved, &leased).ok_or_else(|| match running.ranges[..] {
            [] => format!("network {name} has no DHCP range for IPv4; add one, or use another network"),
            _ => format!("network {name} has no free address; widen its DHCP range"),
        })
    }

    /// A reservation that someone else made for this MAC is used as it is.
    pub fn add(&self, address: Ipv4Addr) -> Outcome {
        for &form in &self.forms {
            if self.read(form)?.reserved.iter().all(|holder| holder.mac != Some(self.guest.mac)) {
                self.update(sys::VIR_NETWORK_UPDATE_COMMAND_ADD_LAST, address, form)
                    .map_err(cannot(format!("reserve {address} in network {}", self.guest.network)))?;
            }
        }
        Ok(())
    }

    pub fn remove(&self) -> Outcome {
        let ours = (Some(self.guest.mac), Some(self.guest.reservation_name()));
        for &form in &self.forms {
            if let Some(Holder { address, .. }) =
                self.read(form)?.reserved.iter().find(|it| it.mac == ours.0 && it.name == ours.1)
            {
                self.update(sys::VIR_NETWORK_UPDATE_COMMAND_DELETE, *address, form)
                    .map_err(cannot(format!("free {address} in network {}", self.guest.network)))?;
            }
        }
        Ok(())
    }

    fn update(&self, command: sys::virNetworkUpdateCommand, address: Ipv4Addr, form: Form) -> Result<(), Error> {
        let host = format!("<host mac='{}' name='{}' ip='{address}'/>", self.guest.mac, self.guest.reservation_name());
        self.network.update(command, sys::VIR_NETWORK_SECTION_IP_DHCP_HOST, -1, &host, form)
    }
}

impl Dhcp {
    fn parse(network_xml: &str) -> Outcome<Self> {
        let address = |node: Node, attribute: &str| node.attribute(attribute)?.parse::<Ipv4Addr>().ok();
        let holder = |node: Node, attribute: &str| {
            let mac = node.attribute("mac").and_then(|mac| mac.parse().ok());
            Some(Holder { address: address(node, attribute)?, mac, name: node.attribute("name").map(Into::into) })
        };
        let range = |node: Node| Some(address(node, "start")?.to_bits()..=address(node, "end")?.to_bits());
        let mut dhcp = Self::default();
        for ip in children(parse(network_xml)?.root_element(), "ip") {
            dhcp.reserved.extend(holder(ip, "address"));
            for section in children(ip, "dhcp") {
                dhcp.ranges.extend(children(section, "range").filter_map(range));
                dhcp.reserved.extend(children(section, "host").filter_map(|host| holder(host, "ip")));
            }
        }
        Ok(dhcp)
    }
}

/// Only the DHCP ranges are searched, since an address outside them may be set by hand on some machine. The search
/// starts from the top, which leaves the low addresses to people.
fn choose(mac: Mac, ranges: &[RangeInclusive<u32>], reserved: &[Holder], leased: &[Holder]) -> Option<Ipv4Addr> {
    let is_ours = |holder: &&Holder| holder.mac == Some(mac);
    if let Some(holder) = reserved.iter().find(is_ours) {
        return Some(holder.address);
    }
    // A lease outlives its domain, and libvirt would report it for a new one with that MAC.
    let earlier = leased.iter().filter(is_ours).map(|holder| holder.address.to_bits());
    let earlier = earlier.filter(|address| ranges.iter().any(|range| range.contains(address)));
    let mut candidates = earlier.chain(ranges.iter().cloned().flatten().rev()).map(Ipv4Addr::from_bits);
    candidates
        .find(|&address| reserved.iter().chain(leased).all(|holder| holder.address != address || is_ours(&holder)))
}

#[allow(unsafe_code, reason = "virt has no safe call for a network's leases")]
fn leases(network: &Network) -> Result<Vec<Holder>, Error> {
    unsafe extern "C" {
        fn free(allocation: *mut c_void);
    }
    let mut list: *mut sys::virNetworkDHCPLeasePtr = ptr::null_mut();
    // SAFETY: the network is alive, and `list` is a place for libvirt to write to.
    let count = unsafe { sys::virNetworkGetDHCPLeases(network.as_ptr(), ptr::null(), &mut list, 0) };
    let Ok(count) = usize::try_from(count) else {
        let error = Error::last_error();
        return if error.code() == ErrorNumber::NoSupport { Ok(Vec::new()) } else { Err(error) };
    };
    let mut holders = Vec::new();
    // SAFETY: `list` is ours: null, or a malloc'd array of `count` leases whose strings are null or terminated. Each
    // lease is read before it is freed, and freed once.
    unsafe {
        let field = |string: *mut c_char| if string.is_null() { c"" } else { CStr::from_ptr(string) }.to_string_lossy();
        for position in 0..count {
            let lease = *list.add(position);
            if let Ok(address) = field((*lease).ipaddr).parse() {
                holders.push(Holder { address, mac: field((*lease).mac).parse().ok(), name: None });
            }
            sys::virNetworkDHCPLeaseFree(lease);
        }
        free(list.cast());
    }
    Ok(holders)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "52:00:00:00:00:01";
    const OTHER: &str = "52:00:00:00:00:02";

    /// The last octet of the address chosen in a range of .1 to .4, whose gateway is .1.
    fn chosen(reserved: &[(&str, u8)], leased: &[(&str, u8)]) -> Option<u8> {
        let hosts: String = reserved.iter().map(|(mac, n)| format!("<host mac='{mac}' ip='192.0.2.{n}'/>")).collect();
        let dhcp = Dhcp::parse(&format!(
            "<network><ip address='192.0.2.1'><dhcp><range start='192.0.2.1' end='192.0.2.4'/>{hosts}</dhcp></ip>
             <ip family='ipv6' address='fd00::1'><dhcp><range start='fd00::2' end='fd00::9'/></dhcp></ip></network>"
        ))
        .unwrap();
        let lease =
            |&(mac, n): &(&str, u8)| Holder { address: [192, 0, 2, n].into(), mac: mac.parse().ok(), name: None };
        let leased: Vec<_> = leased.iter().map(lease).collect();
        choose(OURS.parse().unwrap(), &dhcp.ranges, &dhcp.reserved, &leased).map(|address| address.octets()[3])
    }

    #[test]
    fn an_address_that_anyone_else_has_is_never_chosen() {
        assert_eq!(chosen(&[], &[]), Some(4));
        assert_eq!(chosen(&[(OTHER, 4)], &[(OTHER, 3)]), Some(2));
        assert_eq!(chosen(&[(OTHER, 4), (OTHER, 2)], &[(OTHER, 3)]), None);
        assert_eq!(chosen(&[(OTHER, 3)], &[(OURS, 3)]), Some(4));
    }

    #[test]
    fn a_guest_keeps_its_reservation_or_else_its_lease() {
        assert_eq!(chosen(&[(OURS, 200)], &[(OURS, 3)]), Some(200));
        assert_eq!(chosen(&[], &[(OURS, 3)]), Some(3));
        assert_eq!(chosen(&[], &[(OURS, 200)]), Some(4));
    }
}
