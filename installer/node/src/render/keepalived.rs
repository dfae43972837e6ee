//! keepalived's configuration.

use std::net::IpAddr;

use crate::{decide::virtual_ip::Masters, model::paths};

/// All masters have one priority and none preempts, so the address moves only when its holder fails.
pub fn config(address: IpAddr, interface: &str, Masters { own, others }: &Masters) -> String {
    // With no peer, keepalived would multicast, and a router with the same id might yield to it.
    let peers = if others.is_empty() { &[address] } else { &others[..] };
    let peers = String::from_iter(peers.iter().map(|peer| format!("        {peer}\n")));
    let id = match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    };
    let (id, unready) = (id.max(1), paths::VIRTUAL_IP_UNREADY);
    // The address has no prefix, so that the host never takes it as the source of its own connections.
    format!(
        r#"global_defs {{
    vrrp_version 3
    vrrp_garp_master_refresh 60
}}
track_file unready {{
    file "{unready}"
    weight 0
}}
vrrp_instance api {{
    state BACKUP
    nopreempt
    interface "{interface}"
    virtual_router_id {id}
    advert_int 1
    unicast_src_ip {own}
    unicast_peer {{
{peers}    }}
    virtual_ipaddress {{
        {address}
    }}
    track_file {{
        unready
    }}
}}
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adverts_go_to_the_other_masters_and_from_a_lone_one_to_nobody() {
        let [address, own, other] = ["192.0.3.0", "192.0.2.1", "192.0.2.2"].map(|it| it.parse().unwrap());
        for (others, peer) in [(vec![other], other), (Vec::new(), address)] {
            let words = Vec::from_iter(config(address, "eth0", &Masters { own, others }).split_whitespace()).join(" ");
            assert!(words.contains(&format!("unicast_src_ip {own} unicast_peer {{ {peer} }}")), "{words}");
            assert!(words.contains("virtual_router_id 1 "), "{words}");
        }
    }
}
