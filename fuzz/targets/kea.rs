#![no_main]

use bpa_fuzz::{check, leases::Format};

const OPENING: &str = "address,hwaddr,valid_lifetime,expire,state\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| check(Format::Kea, OPENING, data));
