#![no_main]

use bpa_fuzz::{check, leases::Format};

const OPENING: &str = "[{\"ip-address\": \"192.0.2.1\", \"expiry-time\": 0},\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| check(Format::Libvirt, OPENING, data));
