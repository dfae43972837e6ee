//! The interface that has a node's address, and the network on it.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{TryStreamExt, future::ready};
use ipnet::IpNet;
use rtnetlink::{
    Handle,
    packet_route::{
        neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState},
        route::RouteAttribute,
    },
};

use super::netlink::{self, Route};

const DISCARD_PORT: u16 = 9;
/// The kernel asks three times, a second apart.
const ANSWER_POLLS: u32 = 15;
const POLL: Duration = Duration::from_millis(200);

pub struct Link {
    index: u32,
    pub name: String,
    /// Those that need no router. An address from DHCPv6 has no prefix, so they are taken from the routes.
    pub networks: Vec<IpNet>,
}

impl Link {
    pub fn with(own: IpAddr) -> Result<Self> {
        netlink::session(async |handle| {
            let found = netlink::addresses(handle).await?.into_iter().find(|(_, address)| *address == own);
            let (index, _) = found.with_context(|| format!("none of its interfaces has the address {own}"))?;
            let is_direct = |route: &Route| {
                route.link == Some(index)
                    && !route.message.attributes.iter().any(|it| matches!(it, RouteAttribute::Gateway(_)))
            };
            let routes = netlink::routes(handle, own.into(), is_direct).await?;
            let name = netlink::name_of(&netlink::link_at(handle, index).await?);
            Ok(Self { index, name, networks: routes.into_iter().map(|route| route.destination).collect() })
        })
    }

    /// Whether a machine has this address. It asks by ARP or neighbour discovery, which no firewall keeps silent.
    pub fn hears_from(&self, address: IpAddr) -> Result<bool> {
        netlink::session(async |handle| {
            if netlink::addresses(handle).await?.iter().any(|(_, own)| *own == address) {
                return Ok(true);
            }
            // The kernel would not ask while it remembers an earlier answer.
            for remembered in self.neighbours_at(handle, address).await? {
                let _ = handle.neighbours().del(remembered).execute().await;
            }
            let any: IpAddr =
                if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            UdpSocket::bind((any, 0))?.send_to(&[], (address, DISCARD_PORT))?;
            for _ in 0..ANSWER_POLLS {
                tokio::time::sleep(POLL).await;
                let found = self.neighbours_at(handle, address).await?;
                if found.iter().any(|neighbour| neighbour.header.state == NeighbourState::Reachable) {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    async fn neighbours_at(&self, handle: &Handle, address: IpAddr) -> Result<Vec<NeighbourMessage>> {
        let wanted = NeighbourAttribute::Destination(match address {
            IpAddr::V4(address) => NeighbourAddress::Inet(address),
            IpAddr::V6(address) => NeighbourAddress::Inet6(address),
        });
        let is_it = |it: &NeighbourMessage| ready(it.header.ifindex == self.index && it.attributes.contains(&wanted));
        let all = handle.neighbours().get().set_address_family(netlink::family_of(address)).execute();
        Ok(all.try_filter(is_it).try_collect().await?)
    }

    /// Takes a virtual IP off whichever interface has it. One with a prefix is the host's own, and stays.
    pub fn release(address: IpAddr) -> Result<()> {
        netlink::session(async |handle| {
            let query = handle.address().get().set_address_filter(address);
            let query = query.set_prefix_length_filter(IpNet::from(address).max_prefix_len());
            for held in query.execute().try_collect::<Vec<_>>().await? {
                handle.address().del(held).execute().await?;
            }
            Ok(())
        })
    }
}
