//! Shorthand for the parsers' tests, in which `<A>` and `<B>` stand for two MACs.

use super::{Lease, LeaseFile, parse};

const A: &str = "02:00:00:00:00:0a";
const B: &str = "02:00:00:00:00:0b";

pub const KEA4_HEADER: &str =
    "address,hwaddr,client_id,valid_lifetime,expire,subnet_id,fqdn_fwd,fqdn_rev,hostname,state,user_context,pool_id";
pub const KEA6_HEADER: &str = "address,duid,valid_lifetime,expire,subnet_id,pref_lifetime,lease_type,iaid,prefix_len,\
                               fqdn_fwd,fqdn_rev,hostname,hwaddr,state,user_context,hwtype,hwaddr_source,pool_id";

pub fn expand(text: &str) -> String {
    text.replace("<A>", A).replace("<B>", B)
}

#[track_caller]
pub fn file(text: &str) -> LeaseFile {
    parse(expand(text).as_bytes()).unwrap()
}

#[track_caller]
pub fn failure(text: &str) -> String {
    parse(expand(text).as_bytes()).unwrap_err().to_string()
}

#[track_caller]
pub fn summary(text: &str) -> Vec<String> {
    describe(&file(text))
}

/// `MAC ADDRESS EXPIRY[ reclaimed]` for each lease, sorted.
pub fn describe(file: &LeaseFile) -> Vec<String> {
    let line = |lease: &Lease| {
        let mac = lease.mac.to_string().replace(A, "A").replace(B, "B");
        let expires = lease.expires.map_or("never".into(), |time| time.to_string());
        format!("{mac} {} {expires}{}", lease.address, if lease.reclaimed { " reclaimed" } else { "" })
    };
    let mut lines: Vec<_> = file.leases.iter().map(line).collect();
    lines.sort();
    lines
}
