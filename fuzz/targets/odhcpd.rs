#![no_main]

use bpa_fuzz::check;

const OPENING: &str = "# br0 020000000001 ipv4 - -1 1 32 192.0.2.1/32\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| check(None, OPENING, data));
