//! Seeded property tests: one history of leases is written in every format, and must be read back from each.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::jiff::Timestamp;
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use super::{Format, LeaseFile, parse, samples::KEA4_HEADER};
use crate::domain::Mac;

#[derive(Debug, Clone)]
struct Grant {
    mac: Mac,
    address: IpAddr,
    expires: Option<i64>,
    /// Chosen by the client, so it may hold anything that the server lets through.
    name: String,
}

/// Few addresses, so that they change hands, and of one to three digits, so that one can be the start of another.
fn history() -> impl Strategy<Value = Vec<Grant>> {
    let expires = prop::option::weighted(0.9, 100_000_000..250_000_000_000i64);
    let grant = (any::<u8>(), select(&[1u8, 2, 12, 21, 123, 212]), expires, "[ -~]{0,12}").prop_map(
        |(nic, host, expires, name)| Grant {
            mac: Mac::new([2, 0xab, 0, 0, 0, nic]).unwrap(),
            address: [192, 0, 2, host].into(),
            expires,
            name,
        },
    );
    prop::collection::vec(grant, 1..8)
}

fn formats() -> impl Strategy<Value = Format> {
    select(&[Format::Isc, Format::Dnsmasq, Format::Kea, Format::Libvirt])
}

fn write(format: Format, history: &[Grant]) -> String {
    let records: Vec<_> = history.iter().map(|grant| record(format, grant)).collect();
    match format {
        Format::Isc | Format::Dnsmasq => records.concat(),
        Format::Kea => format!("{KEA4_HEADER}\n{}", records.concat()),
        Format::Libvirt => format!("[\n{}\n]\n", records.join(",\n")),
    }
}

fn record(format: Format, Grant { mac, address, expires, name }: &Grant) -> String {
    let quoted = name.replace('\\', "\\\\").replace('"', "\\\"");
    let seconds = expires.unwrap_or(0);
    match format {
        Format::Isc => {
            let date = |time| Timestamp::from_second(time).unwrap().strftime("%w %Y/%m/%d %H:%M:%S").to_string();
            let ends = expires.map_or("never".into(), date);
            format!(
                "lease {address} {{\n  uid \"{quoted}\";\n  ends {ends};\n  binding state active;\n  \
                 next binding state free;\n  hardware ethernet {mac};\n}}\n"
            )
        }
        Format::Dnsmasq => format!("{seconds} {mac} {address} n{} *\n", name.replace(' ', "")),
        Format::Kea => {
            let lifetime = if expires.is_some() { 60 } else { u32::MAX };
            format!("{address},{mac},,{lifetime},{seconds},1,0,0,{},0,,0\n", name.replace(',', "&#x2c"))
        }
        Format::Libvirt => format!(
            "  {{\n    \"ip-address\": \"{address}\",\n    \"mac-address\": \"{mac}\",\n    \
             \"hostname\": \"{quoted}\",\n    \"expiry-time\": {seconds}\n  }}"
        ),
    }
}

type Holders = BTreeMap<IpAddr, (Mac, Option<i64>)>;

fn expected(history: &[Grant]) -> Holders {
    history.iter().map(|grant| (grant.address, (grant.mac, grant.expires))).collect()
}

fn holders(file: &LeaseFile) -> Holders {
    let holders: Holders = file.leases.iter().map(|lease| (lease.address, (lease.mac, lease.expires))).collect();
    assert_eq!(holders.len(), file.leases.len(), "an address is listed twice");
    holders
}

fn as_people_save_it(text: &str) -> Vec<Vec<u8>> {
    let texts = [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.replace('\n', " \n\n"),
        text.replace('\n', "\n# a \"comment {\n"),
        text.replace(' ', "\t"),
        text.to_uppercase(),
        text.trim_end().to_owned(),
        format!("\u{feff}{text}"),
        format!("\n# saved by hand\n{text}"),
    ];
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(String::into_bytes).chain([utf16]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(67), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_address_belongs_to_its_last_holder(format in formats(), history in history()) {
        let file = parse(write(format, &history).as_bytes())?;
        prop_assert_eq!((file.format, file.unfinished_line), (Some(format), None));
        prop_assert_eq!(holders(&file), expected(&history));
    }

    #[test]
    fn the_way_a_file_was_saved_changes_nothing(format in formats(), history in history()) {
        let text = write(format, &history);
        for saved in as_people_save_it(&text) {
            prop_assert_eq!(parse(&saved), parse(text.as_bytes()), "{:?}", String::from_utf8_lossy(&saved));
        }
    }

    #[test]
    fn a_half_written_record_counts_whole_or_not_at_all(format in formats(), history in history()) {
        let text = write(format, &history);
        let (last, earlier) = history.split_last().unwrap();
        prop_assume!(!earlier.is_empty());
        for cut in text.rfind(&record(format, last)).unwrap()..text.len() {
            let read = holders(&parse(&text.as_bytes()[..cut])?);
            prop_assert!(read == expected(earlier) || read == expected(&history), "{:?}", &text[..cut]);
        }
    }

    #[test]
    fn damage_never_panics(
        format in formats(),
        history in history(),
        damage in prop::collection::vec((any::<Index>(), select(b"{}[]\";,#\\\n 09:\xff\0")), 1..6),
    ) {
        let mut content = write(format, &history).into_bytes();
        for (place, byte) in damage {
            *place.get_mut(&mut content) = byte;
        }
        if let Ok(file) = parse(&content) {
            prop_assert!(file.leases.len() <= history.len());
        }
    }
}
