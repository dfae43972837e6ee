//! Passes TCP connections from loopback to a live API server. TLS stays end to end.

use std::{
    collections::HashMap,
    fs,
    net::{IpAddr, SocketAddr},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    model::{objects::Peer, paths},
    system::{each_at_once, http},
};

const PROBE_PAUSE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(4);
const MISSES_ALLOWED: u32 = 1;

/// The API servers, and how they have answered.
#[derive(Clone)]
pub struct Servers {
    own: IpAddr,
    port: u16,
    addresses: Vec<IpAddr>,
    /// Probes that each has failed in a row.
    misses: HashMap<IpAddr, u32>,
}

impl Servers {
    pub fn new(own: IpAddr, addresses: Vec<IpAddr>, port: u16) -> Self {
        Self { own, port, addresses, misses: HashMap::new() }
    }

    fn follow(&mut self, known: &[Peer]) {
        let mut addresses =
            Vec::from_iter(known.iter().filter(|peer| peer.control_plane).flat_map(|peer| peer.address.parse()));
        // After a restore or a move, the Nodes have their former addresses until the masters' kubelets have got through.
        if !addresses.iter().any(|address| self.misses.get(address) == Some(&0)) {
            addresses.extend(Vec::from_iter(self.addresses.iter().filter(|it| !addresses.contains(it))));
        }
        if addresses != self.addresses {
            eprintln!("API servers: {addresses:?}");
            self.addresses = addresses;
        }
    }

    fn note(&mut self, probes: impl IntoIterator<Item = (IpAddr, bool)>) {
        let misses = |(server, is_ready)| {
            (server, if is_ready { 0 } else { self.misses.get(&server).map_or(1, |n| n.saturating_add(1)) })
        };
        self.misses = probes.into_iter().map(misses).collect();
    }

    /// Ready servers first, and of those this host's own. The rest share the load.
    fn candidates(&self) -> Vec<IpAddr> {
        let mut candidates = self.addresses.clone();
        fastrand::shuffle(&mut candidates);
        candidates.sort_by_key(|server| (self.misses.get(server).copied().unwrap_or(1), *server != self.own));
        candidates
    }

    /// A dead host closes nothing, and a kubelet would wait on it until its node is marked NotReady. But clients stay
    /// where they are unless there is a better server.
    fn should_leave(&self, server: IpAddr) -> bool {
        let is_bad = !self.addresses.contains(&server) || self.misses.get(&server).is_some_and(|n| *n > MISSES_ALLOWED);
        is_bad && self.addresses.iter().any(|other| self.misses.get(other) == Some(&0))
    }
}

pub fn run(listen: SocketAddr, mut servers: Servers, known: watch::Receiver<Vec<Peer>>) -> Result<()> {
    servers.follow(&known.borrow());
    let (publish, current) = watch::channel(servers.clone());
    thread::spawn(move || {
        super::forever("cannot probe the API servers", || {
            servers.follow(&known.borrow());
            let answers = each_at_once(&servers.addresses, |&server| (server, is_ready((server, servers.port).into())));
            servers.note(answers);
            publish.send_replace(servers.clone());
            thread::sleep(PROBE_PAUSE);
            Ok(())
        })
    });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen at {listen}"))?;
        accept(listener, current).await
    })
}

pub fn is_ready(server: SocketAddr) -> bool {
    let probe = || -> Result<bool> {
        // A node that has not joined yet has no authority. The probe sends nothing secret, and clients verify for themselves.
        let ca = fs::read(paths::CA).unwrap_or_default();
        let client = http::cluster_client(&ca, PATIENCE.as_secs())?.tls_danger_accept_invalid_certs(ca.is_empty());
        // A server that refuses anonymous requests is alive all the same.
        Ok(!client.build()?.get(format!("https://{server}/readyz")).send()?.status().is_server_error())
    };
    probe().unwrap_or(false)
}

async fn accept(listener: TcpListener, servers: watch::Receiver<Servers>) -> Result<()> {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(relay(client, servers.clone()))),
            Err(error) => {
                eprintln!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn relay(mut client: TcpStream, mut servers: watch::Receiver<Servers>) -> std::io::Result<()> {
    let (candidates, port) = (servers.borrow().candidates(), servers.borrow().port);
    for server in candidates {
        let Ok(Ok(mut upstream)) = timeout(PATIENCE, TcpStream::connect((server, port))).await else { continue };
        client.set_nodelay(true)?;
        upstream.set_nodelay(true)?;
        SockRef::from(&upstream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
        tokio::select! {
            _ = copy_bidirectional(&mut client, &mut upstream) => {}
            Ok(()) = async { servers.wait_for(|servers| servers.should_leave(server)).await.map(drop) } => {
                eprintln!("moving a connection away from {server}");
            }
        }
        break;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const OWN: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(127, 0, 0, 2));
    const OTHER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(127, 0, 0, 3));

    #[test]
    fn clients_leave_at_the_second_miss_and_only_for_a_better_server() {
        let mut servers = Servers::new(OWN, vec![OTHER, OWN], 0);
        let mut round = |own, other| {
            servers.note([(OWN, own), (OTHER, other)]);
            (servers.candidates()[0], servers.should_leave(OWN))
        };
        assert_eq!(round(true, true), (OWN, false));
        assert_eq!(round(false, true), (OTHER, false));
        assert_eq!(round(false, true), (OTHER, true));
        assert_eq!(round(false, false), (OTHER, false));
    }

    #[test]
    fn servers_are_forgotten_only_once_a_new_one_has_answered() {
        let mut servers = Servers::new(OWN, vec![OWN], 0);
        let known =
            [Peer { name: "m1".into(), address: OTHER.to_string(), pod_subnet: String::new(), control_plane: true }];
        for (answers, addresses) in [(false, &[OTHER, OWN][..]), (true, &[OTHER])] {
            servers.note([(OWN, true), (OTHER, answers)]);
            servers.follow(&known);
            assert_eq!(servers.addresses, addresses);
        }
    }

    #[tokio::test]
    async fn a_server_that_refuses_is_passed_over_and_one_that_was_removed_is_left() {
        let server = TcpListener::bind((OTHER, 0)).await.unwrap();
        let (publish, servers) =
            watch::channel(Servers::new(OWN, vec![OWN, OTHER], server.local_addr().unwrap().port()));
        let door = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(door.local_addr().unwrap()).await.unwrap();
        tokio::spawn(accept(door, servers));
        let (mut served, _) = server.accept().await.unwrap();
        served.write_u8(7).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 7);

        publish.send_modify(|servers| {
            servers.note([(OWN, true)]);
            servers.follow(&[Peer {
                name: "m1".into(),
                address: OWN.to_string(),
                pod_subnet: String::new(),
                control_plane: true,
            }]);
        });
        assert_eq!(timeout(Duration::from_secs(60), client.read(&mut [0])).await.unwrap().unwrap(), 0);
    }
}
