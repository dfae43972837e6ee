#![no_main]

use bpa_fuzz::{check, leases::Format};

const OPENING: &str = "duid 00:01\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| check(Format::Dnsmasq, OPENING, data));
