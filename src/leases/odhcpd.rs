//! OpenWrt's odhcpd: `# INTERFACE MAC ipv4 HOSTNAME EXPIRY ID 32 ADDRESS/32`, which every other format takes for a comment.
//!
//! An IPv6 line has a DUID and an IAID in place of `MAC ipv4`. Older releases put lines of a hosts file in between.

use super::{
    Journal, Lease, Stop,
    fields::{self, Line},
};

const NEVER: &[u8] = b"-1";

pub(super) fn recognises(text: &[u8]) -> bool {
    fields::all_lines(text).any(|line| is_lease(&line))
}

pub(super) fn read(text: &[u8], journal: &mut Journal) -> Result<(), Stop> {
    fields::all_lines(text).try_for_each(|line| read_line(&line, journal))
}

fn is_lease(line: &Line<'_>) -> bool {
    let is_hex = |word: &[u8]| word.iter().all(u8::is_ascii_hexdigit);
    let [mark, _, client, kind, _, expiry, id, length, _] = words(line);
    mark == b"#"
        && fields::hardware(client).is_some()
        && (is_ipv4(kind) || is_hex(kind))
        && (expiry == NEVER || fields::number(expiry).is_some())
        && is_hex(id)
        && fields::number(length).is_some()
}

fn read_line(line: &Line<'_>, journal: &mut Journal) -> Result<(), Stop> {
    let [mark, _, client, kind, _, expiry, _, _, address] = words(line);
    if mark != b"#" || !is_ipv4(kind) {
        journal.has_leases_without_mac |= is_lease(line);
        let is_harmless = line.terminated && (mark.starts_with(b"#") || fields::address(mark).is_some());
        return if is_harmless { Ok(()) } else { Err(line.stop("a lease", line.text)) };
    }
    // Only the prefix length after it proves that the address is whole.
    let address = address.strip_suffix(b"/32").and_then(fields::address);
    let expires = if expiry == NEVER { Some(None) } else { fields::number(expiry).map(Some) };
    let (Some(mac), Some(address), Some(expires)) = (fields::hardware(client), address, expires) else {
        return Err(line.stop("a lease", line.text));
    };
    journal.record(address, mac.map(|mac| Lease { mac, address, renewed: None, expires, reclaimed: false }));
    Ok(())
}

fn is_ipv4(kind: &[u8]) -> bool {
    kind.eq_ignore_ascii_case(b"ipv4")
}

/// The words that a line lacks are empty.
fn words<'a>(line: &Line<'a>) -> [&'a [u8]; 9] {
    let mut words = fields::words(line.text);
    std::array::from_fn(|_| words.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use crate::leases::samples::{failure, file, summary};

    const FIRST: &str = "# br0 <A> ipv4 shelf 4000000000 5 32 192.0.2.5/32\n";

    #[test]
    fn the_macs_of_every_release_are_read() {
        for mac in ["<B>", "02000000000b", "2:0:0:0:0:b"] {
            let text = format!("192.0.2.5\tshelf.lan\tshelf\n{FIRST}# br0 {mac} ipv4 - -1 c0000206 32 192.0.2.6/32 \n");
            assert_eq!(summary(&text), ["A 192.0.2.5 4000000000", "B 192.0.2.6 never"], "{mac}");
        }
    }

    #[test]
    fn an_expiry_of_zero_has_passed() {
        assert_eq!(summary(&FIRST.replace("4000000000", "0")), ["A 192.0.2.5 0"]);
    }

    #[test]
    fn a_duid_is_no_mac() {
        let text = format!("# br0 0003000102000000000b 1f shelf -1 5 128 2001:db8::5/128\n# a note\n{FIRST}");
        assert_eq!(summary(&text), ["A 192.0.2.5 4000000000"]);
    }

    #[test]
    fn a_bad_line_is_unfinished_at_the_end_and_an_error_before_it() {
        let text = format!("{FIRST}# br0 <B> ipv4 - -1 c 32 192.0.2.1");
        assert_eq!((summary(&text).len(), file(&text).unfinished_line), (1, Some(2)));
        assert!(failure(&(text + "\n")).starts_with("line 2: not a lease file in a known format"));
    }
}
