#![no_main]

use bpa_fuzz::{check, leases::Format};

const OPENING: &str = "authoring-byte-order little-endian;\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| check(Format::Isc, OPENING, data));
