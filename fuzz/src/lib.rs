//! What must hold for any input to a lease parser. The parsers are included by path, which spares building kube.

#[allow(dead_code, reason = "only the operator calls the crate-private items")]
#[path = "../../src/leases/mod.rs"]
pub mod leases;
#[path = "../../src/domain/mac.rs"]
pub mod domain;

use std::collections::HashSet;

use leases::{Format, LeaseError, parse};

/// `opening` is a first line that sends whatever follows to the parser of `format`. odhcpd's has none.
pub fn check(format: impl Into<Option<Format>>, opening: &str, data: &[u8]) {
    let format = format.into();
    // Without the opening, this covers decoding and detection.
    let _ = parse(data);

    let text = [opening.as_bytes(), data].concat();
    match parse(&text) {
        Ok(file) => {
            // To the other parsers odhcpd's opening is a comment, so one of them may have read what follows.
            let Some(format) = format else { return };
            assert_eq!(file.format, Some(format));
            // Only ISC's reservations can name an address twice.
            let addresses: HashSet<_> = file.leases.iter().map(|lease| lease.address).collect();
            assert!(format == Format::Isc || addresses.len() == file.leases.len());

            // A good file is never an error while it is being written.
            let cut = data.iter().map(|&byte| usize::from(byte)).sum::<usize>() % (data.len() + 1);
            parse(&text[..opening.len() + cut]).unwrap();

            assert_eq!(parse(&[b"\xef\xbb\xbf", &text[..]].concat()), Ok(file));
        }
        Err(LeaseError::Malformed { line, .. }) => assert!(line <= text.split(|&byte| byte == b'\n').count()),
        Err(LeaseError::UnknownFormat { .. }) if format.is_none() => {}
        Err(other) => panic!("the opening was not recognised: {other}"),
    }
}
