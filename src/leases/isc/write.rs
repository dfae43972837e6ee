//! Writes leases as dhcpd would. It is the one format that has room for reservations and times of renewal.

use crate::domain::Observation;

/// All of them are one server's, so no two leases have one address.
pub fn write<'a>(leases: impl Iterator<Item = &'a Observation>, has_leases_without_mac: bool) -> String {
    let block = |(number, &Observation { mac, address, renewed, expires, .. }): (usize, &Observation)| {
        let time = |name, at: Option<i64>| at.map(|at| format!(" {name} epoch {};", at.max(0))).unwrap_or_default();
        let times = time("cltt", renewed) + &time("ends", expires);
        match address {
            Some(address) if !times.is_empty() => format!("lease {address} {{{times} hardware ethernet {mac}; }}\n"),
            Some(address) => format!("host h{number} {{ fixed-address {address}; hardware ethernet {mac}; }}\n"),
            None => format!("host h{number} {{ hardware ethernet {mac}; }}\n"),
        }
    };
    // One empty DHCPv6 lease stands for them all, so that the reader can still say why it lacks a MAC.
    leases.enumerate().map(block).chain(has_leases_without_mac.then(|| "ia-na \"\" { }\n".into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::leases::{Lease, Reader};

    #[test]
    fn what_is_written_reads_back_the_same() {
        let lease = |last: u8, address: &str, renewed, expires| Observation {
            renewed,
            expires,
            ..Observation::new(format!("02:00:00:00:00:{last:02x}").parse().unwrap(), address.parse().ok())
        };
        let leases = [
            lease(1, "192.0.2.1", Some(5), Some(4_102_444_800)),
            lease(2, "192.0.2.2", None, Some(9)),
            lease(3, "2001:db8::3", Some(7), None),
            lease(4, "192.0.2.1", None, None),
            lease(5, "", None, None),
        ];
        let mut reader = Reader::default();
        reader.read(write(leases.iter(), true).as_bytes()).unwrap();
        assert!(reader.has_leases_without_mac());
        assert_eq!(Vec::from_iter(reader.finish_with_all_hosts().leases.iter().map(Lease::observation)), leases);
    }
}
