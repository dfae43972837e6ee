//! dnsmasq's lease file: `EXPIRY MAC ADDRESS HOSTNAME CLIENT-ID`, a line for each lease.

use std::ops::RangeInclusive;

use super::{
    Journal, Lease, Stop,
    fields::{self, Line, words},
};

/// Lines that describe the server, or add detail to a lease.
const OTHER_LINES: [&[u8]; 3] = [b"duid", b"vendorclass", b"agent-info"];

/// A router with no clock writes a lease's length in place of its expiry, and takes the line out when the time is up.
/// These are the lengths from dnsmasq's shortest to ten years, which as times would all lie before 1981.
const LENGTHS: RangeInclusive<i64> = 120..=10 * 366 * 24 * 60 * 60;

pub(super) fn recognises(first_line: &[u8]) -> bool {
    let mut words = words(first_line);
    let (Some(first), Some(second)) = (words.next(), words.next()) else { return false };
    let is_client = || fields::hardware(second).is_some() || second.starts_with(b"T");
    is_other_line(first) || (fields::number(first).is_some() && is_client())
}

pub(super) fn read(text: &[u8], journal: &mut Journal) -> Result<(), Stop> {
    fields::lines(text).try_for_each(|line| read_line(&line, journal))
}

fn read_line(line: &Line<'_>, journal: &mut Journal) -> Result<(), Stop> {
    let mut words = words(line.text);
    let expiry = words.next().unwrap_or_default();
    if is_other_line(expiry) {
        return Ok(());
    }
    // Only the host name after it proves that the address is whole.
    let (Some(client), Some(address), Some(_hostname)) = (words.next(), words.next(), words.next()) else {
        return Err(line.stop("an expiry time, a MAC, an address and a host name", line.text));
    };
    let expires = fields::expiry(expiry).ok_or_else(|| line.stop("an expiry time in Unix seconds", expiry))?;
    let expires = expires.filter(|seconds| !LENGTHS.contains(seconds));
    let address = fields::address(address).ok_or_else(|| line.stop("an IP address", address))?;
    // An IPv6 line has an IAID where the MAC would be.
    journal.has_leases_without_mac |= address.is_ipv6();
    if address.is_ipv4() {
        let mac = fields::hardware(client).ok_or_else(|| line.stop("a MAC address", client))?;
        journal.record(address, mac.map(|mac| Lease { mac, address, renewed: None, expires, reclaimed: false }));
    }
    Ok(())
}

fn is_other_line(first_word: &[u8]) -> bool {
    OTHER_LINES.iter().any(|keyword| first_word.eq_ignore_ascii_case(keyword))
}

#[cfg(test)]
mod tests {
    use crate::leases::samples::{failure, file, summary};

    #[test]
    fn duid_ipv6_and_detail_lines_are_not_leases() {
        let text = "0 <A> 192.0.2.5 * *\nduid 00:01:aa\n4102444800 77 2001:db8::5 n *\n\
                    4102444800 T78 2001:db8::6 * 00:01\nvendorclass 192.0.2.5 41:42\nagent-info 192.0.2.5 01:02\n";
        assert_eq!(summary(text), ["A 192.0.2.5 never"]);
    }

    #[test]
    fn a_router_with_no_clock_writes_lengths_and_its_leases_last_while_they_are_listed() {
        let text = "63072000 <A> 192.0.2.5 * *\n1500000000 <B> 192.0.2.6 * *\n";
        assert_eq!(summary(text), ["A 192.0.2.5 never", "B 192.0.2.6 1500000000"]);
    }

    #[test]
    fn a_file_may_start_with_its_duid() {
        assert!(summary("duid 00:01:aa\n4102444800 020000000010 2001:db8::5 n *\n").is_empty());
    }

    #[test]
    fn other_hardware_is_not_a_mac() {
        let text = "9 06-<A> 192.0.2.5 * *\n9 01- 192.0.2.6 * *\n9 01-02:00:00:00:0a 192.0.2.7 * *\n\
                    9 00:00:00:00:00:00 192.0.2.8 * *\n9 <B> 192.0.2.9 b 01:<B>\n";
        assert_eq!(summary(text), ["B 192.0.2.9 9"]);
    }

    #[test]
    fn an_address_cut_short_is_not_another_address() {
        let text = "9 <A> 192.0.2.5 * *\n9 <B> 192.0.2.1";
        assert_eq!(summary(text), ["A 192.0.2.5 9"]);
        assert_eq!(file(text).unfinished_line, Some(2));
    }

    #[test]
    fn a_fault_names_its_line_and_field() {
        assert_eq!(
            failure("9 <A> 192.0.2.5 * *\n\n9 <B> 192.0.2.256 * *\n"),
            "line 3: expected an IP address in this dnsmasq lease file, found \"192.0.2.256 * *\""
        );
        assert!(failure("9 <A> 192.0.2.5 * *\n9 <B> 192.0.2.1\n").starts_with("line 2: expected an expiry time, a"));
        assert!(failure("9 <A> 192.0.2.5 * *\n9 node 192.0.2.6 * *\n").starts_with("line 2: expected a MAC"));
        assert!(failure("9 <A> 192.0.2.5 * *\n99999999999999999999 <B> 192.0.2.6 * *\n").contains("Unix seconds"));
    }
}
