//! ISC's `dhcpd.leases`, and OpenBSD's: a journal of `lease` blocks, with the `host` blocks that OMAPI adds.

mod date;
mod scanner;
mod write;

use std::{collections::BTreeMap, net::IpAddr};

use scanner::Scanner;
pub use write::write;

use super::{Journal, Lease, NO_ADDRESS, Stop, fields};
use crate::domain::Mac;

/// Declarations that tie no MAC to an address.
const OTHER_DECLARATIONS: [&str; 6] =
    ["authoring-byte-order", "server-duid", "failover", "subgroup", "class", "subclass"];
/// These have a DUID, which may be built from another NIC's MAC or copied with a disk image.
const IPV6_LEASES: [&str; 6] = ["ia-na", "ia-ta", "ia-pd", "ia_na", "ia_ta", "ia_pd"];
/// The blocks within a `group` that may hold a `host`.
const SCOPES: [&str; 5] = ["group", "shared-network", "subnet", "subnet6", "pool"];

/// The reservations of each `host`, by name: a later block of that name replaces the earlier one.
type Hosts<'a> = BTreeMap<&'a [u8], Vec<Lease>>;

pub(super) fn recognises(first_line: &[u8]) -> bool {
    let word = first_line.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    [&["lease", "host", "group"][..], &IPV6_LEASES, &OTHER_DECLARATIONS].iter().any(|keywords| is_any(word, keywords))
}

pub(super) fn read(text: &[u8], journal: &mut Journal) -> Result<(), Stop> {
    let mut hosts = Hosts::new();
    let outcome = declarations(&mut Scanner::new(text), journal, &mut hosts);
    // A reservation is not a record in the journal of its address: it must not hide a lease to another MAC.
    journal.add_reservations(hosts.into_values().flatten());
    outcome
}

fn declarations<'a>(scanner: &mut Scanner<'a>, journal: &mut Journal, hosts: &mut Hosts<'a>) -> Result<(), Stop> {
    while scanner.next_declaration() {
        match scanner.word()? {
            word if is(word, "lease") => lease(scanner, journal)?,
            word if is(word, "host") => host(scanner, hosts)?,
            word if is(word, "group") => group(scanner, hosts)?,
            word if is_any(word, &IPV6_LEASES) => {
                journal.has_leases_without_mac = true;
                scanner.skip_statement()?;
            }
            word if is_any(word, &OTHER_DECLARATIONS) => scanner.skip_statement()?,
            _ => return Err(scanner.wrong_word("a declaration such as `lease`")),
        }
    }
    Ok(())
}

fn group<'a>(scanner: &mut Scanner<'a>, hosts: &mut Hosts<'a>) -> Result<(), Stop> {
    let mut depth = usize::from(scanner.enter_block()?);
    while depth > 0 {
        if scanner.accept(b'}')? {
            depth -= 1;
            continue;
        }
        match scanner.word()? {
            word if is(word, "host") => host(scanner, hosts)?,
            word if is_any(word, &SCOPES) => depth += usize::from(scanner.enter_block()?),
            word if is(word, "lease") => return Err(scanner.wrong_word("`}` to close the group before")),
            word if is(word, "include") => return Err(scanner.wrong_word("the hosts themselves")),
            _ => scanner.skip_statement()?,
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Binding {
    Active,
    Reclaimed,
    /// No client holds the address: it was released, found in use by an unknown machine, or kept for the failover peer.
    Nobody,
}

fn lease(scanner: &mut Scanner<'_>, journal: &mut Journal) -> Result<(), Stop> {
    let address = scanner.value(fields::address, "an IP address after `lease`")?;
    scanner.expect(b'{', "`{`")?;
    let (mut mac, mut starts, mut last_contact, mut expires) = (None, None, None, None);
    // OpenBSD's dhcpd writes no state.
    let (mut binding, mut abandoned) = (Binding::Active, false);
    while !scanner.accept(b'}')? {
        match scanner.word()? {
            word if is(word, "starts") => starts = date::read(scanner)?,
            word if is(word, "ends") => expires = date::read(scanner)?,
            word if is(word, "cltt") => last_contact = date::read(scanner)?,
            word if is(word, "binding") => binding = binding_state(scanner)?,
            word if is(word, "hardware") => mac = hardware(scanner)?,
            word if is(word, "lease") => return Err(scanner.wrong_word("`}` to close the lease before")),
            word => {
                abandoned |= is(word, "abandoned");
                scanner.skip_statement()?;
            }
        }
    }
    let (renewed, reclaimed) = (last_contact.or(starts), binding == Binding::Reclaimed);
    journal.has_leases_without_mac |= mac.is_none() && binding == Binding::Active && !abandoned;
    let mac = mac.filter(|_| binding != Binding::Nobody && !abandoned);
    journal.record(address, mac.map(|mac| Lease { mac, address, renewed, expires, reclaimed }));
    Ok(())
}

fn host<'a>(scanner: &mut Scanner<'a>, hosts: &mut Hosts<'a>) -> Result<(), Stop> {
    let name = scanner.name()?;
    scanner.expect(b'{', "`{`")?;
    let (mut mac, mut addresses, mut deleted) = (None, Vec::<IpAddr>::new(), false);
    while !scanner.accept(b'}')? {
        match scanner.word()? {
            word if is(word, "hardware") => mac = hardware(scanner)?,
            word if is_any(word, &["fixed-address", "fixed-address6"]) => loop {
                // A DNS name may stand here too, and only the server knows what it resolved to.
                addresses.extend(fields::address(scanner.name()?));
                if !scanner.accept(b',')? {
                    break scanner.expect(b';', "`;`")?;
                }
            },
            word if is(word, "lease") => return Err(scanner.wrong_word("`}` to close the host before")),
            word => {
                deleted |= is(word, "deleted");
                scanner.skip_statement()?;
            }
        }
    }
    if addresses.is_empty() {
        addresses.push(NO_ADDRESS);
    }
    let mac = mac.filter(|_| !deleted);
    let reserve = |address| Some(Lease { mac: mac?, address, renewed: None, expires: None, reclaimed: false });
    hosts.insert(name, addresses.into_iter().filter_map(reserve).collect());
    Ok(())
}

fn binding_state(scanner: &mut Scanner<'_>) -> Result<Binding, Stop> {
    scanner.value(|word| is(word, "state").then_some(()), "`state`")?;
    let binding = match scanner.word()? {
        word if is_any(word, &["active", "bootp", "reserved"]) => Binding::Active,
        word if is_any(word, &["free", "expired"]) => Binding::Reclaimed,
        word if is_any(word, &["released", "abandoned", "reset", "backup"]) => Binding::Nobody,
        _ => return Err(scanner.wrong_word("a binding state such as `active` or `free`")),
    };
    scanner.expect(b';', "`;`")?;
    Ok(binding)
}

fn hardware(scanner: &mut Scanner<'_>) -> Result<Option<Mac>, Stop> {
    let is_ethernet = is(scanner.word()?, "ethernet");
    let mac = scanner.value(fields::hardware, "a MAC address")?;
    scanner.expect(b';', "`;`")?;
    Ok(mac.filter(|_| is_ethernet))
}

/// dhcpd reads its keywords in any case.
fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

fn is_any(word: &[u8], keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| is(word, keyword))
}

#[cfg(test)]
mod tests {
    use crate::leases::samples::{failure, file, summary};

    fn lease(host: u8, mac: &str, statements: &str) -> String {
        format!("lease 192.0.2.{host} {{\n  {statements}\n  hardware ethernet {mac};\n}}\n")
    }

    #[test]
    fn every_date_form_is_read() {
        for (ends, expected) in [
            ("ends never;", "never"),
            ("ends epoch 4102444800; # Fri Jan 01 00:00:00 2100", "4102444800"),
            ("ends 5 2100/01/01 00:00:00;", "4102444800"),
            ("ends 0 2100/1/1 0:0:0;", "4102444800"),
            ("ends 5 2100/01/01 00:00:00 UTC;", "4102444800"),
            ("", "never"),
        ] {
            assert_eq!(summary(&lease(5, "<A>", ends)), [format!("A 192.0.2.5 {expected}")], "{ends}");
        }
    }

    #[test]
    fn the_last_block_for_an_address_replaces_the_earlier_ones() {
        let text = [lease(5, "<A>", ""), lease(6, "<A>", ""), lease(7, "<A>", ""), lease(5, "<B>", "")].concat();
        assert_eq!(
            summary(&(text + "lease 192.0.2.6 { binding state free; }")),
            ["A 192.0.2.7 never", "B 192.0.2.5 never"]
        );
    }

    #[test]
    fn only_the_current_binding_state_counts() {
        let others = "next binding state active; rewind binding state active;";
        let read = |state| summary(&lease(5, "<A>", &format!("binding state {state}; {others}")));
        for state in ["free", "expired"] {
            assert_eq!(read(state), ["A 192.0.2.5 never reclaimed"]);
        }
        for state in ["released", "abandoned", "reset", "backup"] {
            assert!(read(state).is_empty(), "{state}");
        }
        let active = lease(5, "<A>", "binding state active; next binding state free; rewind binding state free;");
        assert_eq!(summary(&active), ["A 192.0.2.5 never"]);
        assert!(summary(&lease(5, "<A>", "abandoned;")).is_empty());
    }

    #[test]
    fn the_last_contact_is_cltt_or_else_starts() {
        let renewed = |statements| file(&lease(5, "<A>", statements)).leases[0].renewed;
        assert_eq!(renewed("cltt epoch 20; starts epoch 10; tstp epoch 30; tsfp never; atsfp epoch 40;"), Some(20));
        assert_eq!(renewed("starts epoch 10;"), Some(10));
    }

    #[test]
    fn a_client_cannot_write_statements_through_its_strings() {
        let statements = r#"uid "\001\"}; # {\\"; client-hostname "} lease 192.0.2.9 { hardware ethernet <B>; }";
            set vendor = "a;b"; option agent.circuit-id 0:1; reserved; dynamic-bootp; uid 1:2:3;
            on expiry { if true { set x = "}"; } # }
              binding state free; } on release { }"#;
        assert_eq!(summary(&lease(5, "<A>", statements)), ["A 192.0.2.5 never"]);
    }

    #[test]
    fn odd_hardware_is_no_mac_and_no_error() {
        for hardware in ["token-ring <A>", "infiniband <A>:<B>", "ethernet 02:00", "ethernet ", "unknown-0 "] {
            assert!(summary(&format!("lease 192.0.2.5 {{ hardware {hardware}; }}")).is_empty(), "{hardware}");
        }
    }

    #[test]
    fn a_lease_that_has_only_a_client_identifier_is_noted() {
        for (state, is_noted) in [("active", true), ("free", false)] {
            let mut reader = crate::leases::Reader::default();
            reader.read(format!("lease 192.0.2.5 {{ binding state {state}; uid 1:2:3; }}").as_bytes()).unwrap();
            assert_eq!(reader.has_leases_without_mac(), is_noted);
        }
    }

    #[test]
    fn other_declarations_are_passed_over() {
        let text = r#"authoring-byte-order little-endian;
            server-duid "\000\001;}";
            failover peer "n" state { my state normal at 5 2100/01/01 00:00:00; partner state normal; }
            group "g" { dynamic; }
            ia-na "\001{" { cltt epoch 1; iaaddr 2001:db8::5 { binding state active; ends never; } }
            ia_pd 01:02 { iaprefix 2001:db8::/56 { } }
        "#;
        assert_eq!(summary(&(text.to_owned() + &lease(5, "<A>", ""))), ["A 192.0.2.5 never"]);
    }

    #[test]
    fn a_host_holds_its_addresses_until_it_is_deleted() {
        let text = "host a { dynamic; hardware ethernet <A>; fixed-address 192.0.2.5, a.example,192.0.2.6; }\n\
                    host \"b\" { dynamic; hardware ethernet <B>; fixed-address 192.0.2.7; }\n\
                    host b { dynamic; deleted; }\n";
        assert_eq!(summary(text), ["A 192.0.2.5 never", "A 192.0.2.6 never"]);
    }

    #[test]
    fn a_host_counts_at_any_depth_of_a_group() {
        let text = r#"group "rack" { option routers 192.0.2.1; host a { hardware ethernet 2:0:0:0:0:a; fixed-address 192.0.2.5; }
            subnet 192.0.2.0 netmask 255.255.255.0 { class "c" { match hardware; } group {
                host b { hardware ethernet <B>; fixed-address6 2001:db8::6; } } } }
        "#;
        let text = text.to_owned() + &lease(7, "<B>", "");
        assert_eq!(summary(&text), ["A 192.0.2.5 never", "B 192.0.2.7 never", "B 2001:db8::6 never"]);
        assert!(failure("group {\n include \"more\";\n}\n").starts_with("line 2: expected the hosts themselves"));
    }

    #[test]
    fn a_reservation_does_not_hide_a_lease_to_another_mac() {
        let text = lease(5, "<B>", "") + "host a { hardware ethernet <A>; fixed-address 192.0.2.5; }";
        assert_eq!(summary(&text), ["A 192.0.2.5 never", "B 192.0.2.5 never"]);
    }

    #[test]
    fn a_half_written_block_changes_nothing() {
        let text = lease(5, "<A>", "") + "lease 192.0.2.5 {\n  hardware ethernet <B>;\n";
        assert_eq!(summary(&text), ["A 192.0.2.5 never"]);
        assert_eq!(file(&text).unfinished_line, Some(5));
    }

    #[test]
    fn a_fault_names_its_line() {
        for (statements, expected) in [
            ("ends 5 2100/13/01 00:00:00;", "line 2: expected a time"),
            ("ends 5 2100/01/01 00:00:00 CET;", "line 2: expected `;` or `UTC`"),
            ("binding state actve;", "line 2: expected a binding state"),
            ("binding state active", "line 3: expected `;`"),
            ("client-hostname \"a;", "line 2: expected a closing quote"),
            ("hardware ethernet 02:00:00:00:00:0g;", "line 2: expected a MAC"),
            ("lease 192.0.2.6 {", "line 2: expected `}` to close the lease before"),
            ("} }", "line 2: expected a declaration"),
        ] {
            let error = failure(&lease(5, "<A>", statements));
            assert!(error.starts_with(expected), "{statements}: {error}");
        }
        assert!(failure("lease {\n interface \"eth0\";\n}").starts_with("line 1: expected an IP address after"));
    }
}
