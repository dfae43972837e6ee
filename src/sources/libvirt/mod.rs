//! The addresses of the running domains of each `--libvirt` connection. libvirt has no events for them, so we poll.

#[cfg(feature = "libvirt")]
mod connection;

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

#[cfg(feature = "libvirt")]
use connection::Connection;
use tokio::{task::JoinSet, time::timeout};

use super::{
    SharedIndex,
    poll::{self, Deadlines, Round},
};
use crate::domain::{Details, Facts, HostIndex, Key, Origin, OriginKind, SourceInstance, SourceState};

/// This is short compared with a guest's boot. It is no shorter because each poll makes a few calls for every domain.
const POLL: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Later polls get longer, because libvirt waits five seconds for each guest agent that has stopped answering.
const DEADLINES: Deadlines = Deadlines { first: Duration::from_secs(5), later: Duration::from_secs(30) };

pub const NOT_BUILT_IN: &str =
    "this bpa was built without libvirt; build it with `--features libvirt`, or use the image";

/// A named libvirt connection from the operator's settings.
#[derive(Clone, PartialEq, Eq)]
pub struct Hypervisor {
    pub name: String,
    pub uri: String,
}

/// What each running domain says, by its name.
type Domains = BTreeMap<String, (Facts, Details)>;

pub(super) fn follow(hypervisors: &[Hypervisor], shared_index: &SharedIndex, tasks: &mut JoinSet<()>) {
    for hypervisor in hypervisors {
        if let Some(state) = name_clash(hypervisor, hypervisors) {
            shared_index.set_state(&hypervisor.instance(), state);
            continue;
        }
        let mut follower = Follower::new(hypervisor.clone());
        poll::spawn(hypervisor.instance(), DEADLINES, shared_index, tasks, move |shared_index| {
            follower.poll(shared_index)
        });
    }
}

pub(super) async fn read_once(hypervisors: &[Hypervisor], index: &mut HostIndex) {
    let read = async |hypervisor: &Hypervisor| {
        name_clash(hypervisor, hypervisors).map_or(Ok(()), Err)?;
        let mut follower = Follower::new(hypervisor.clone());
        let answer = timeout(DEADLINES.later, poll::detached(move || follower.domains())).await;
        answer.map_err(|_| poll::late(DEADLINES.later))??.map_err(SourceState::Failing)
    };
    for (hypervisor, domains) in hypervisors.iter().zip(futures::future::join_all(hypervisors.iter().map(read)).await) {
        index.set_state(hypervisor.instance(), domains.as_ref().err().cloned().unwrap_or(SourceState::Ready));
        for (name, (facts, details)) in domains.unwrap_or_default() {
            index.put_detailed(hypervisor.origin(&name), facts, details);
        }
    }
}

/// Two connections under one name would overwrite each other's domains.
fn name_clash(hypervisor: &Hypervisor, all: &[Hypervisor]) -> Option<SourceState> {
    let clashes = all.iter().any(|other| other.name == hypervisor.name && other.uri != hypervisor.uri);
    clashes.then(|| SourceState::Failing("--libvirt gives this name to two URIs; rename one".into()))
}

struct Follower {
    hypervisor: Hypervisor,
    connection: Option<Connection>,
    known: Vec<String>,
    retry: Duration,
}

impl Follower {
    fn new(hypervisor: Hypervisor) -> Self {
        Self { hypervisor, connection: None, known: Vec::new(), retry: FIRST_RETRY }
    }

    fn poll(&mut self, shared_index: &SharedIndex) -> Round {
        let domains = match self.domains() {
            Ok(domains) => domains,
            Err(cause) => {
                let pause = self.retry;
                self.retry = LONGEST_RETRY.min(pause * 2);
                return Round { state: SourceState::Failing(cause), pause };
            }
        };
        self.retry = FIRST_RETRY;
        for gone in self.known.drain(..).filter(|name| !domains.contains_key(name)) {
            shared_index.put(self.hypervisor.origin(&gone), Facts::default());
        }
        for (name, (facts, details)) in domains {
            shared_index.put_detailed(self.hypervisor.origin(&name), facts, details);
            self.known.push(name);
        }
        Round { state: SourceState::Ready, pause: POLL }
    }

    /// A connection that has failed once is dropped, and the next call opens another.
    fn domains(&mut self) -> Result<Domains, String> {
        let connection = self.connection.take().map_or_else(|| Connection::open(&self.hypervisor.uri), Ok)?;
        let domains = connection.domains()?;
        self.connection = Some(connection);
        Ok(domains)
    }
}

impl Hypervisor {
    fn instance(&self) -> SourceInstance {
        SourceInstance { kind: OriginKind::LibvirtDomain, scope: self.name.clone() }
    }

    fn origin(&self, domain: &str) -> Origin {
        Origin { kind: OriginKind::LibvirtDomain, key: Key::new(&self.name, domain) }
    }
}

impl FromStr for Hypervisor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !cfg!(feature = "libvirt") {
            return Err(NOT_BUILT_IN);
        }
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        match text.trim().split_once('=') {
            Some((name, uri)) if is_name(name) && !uri.is_empty() && !uri.contains('\0') => {
                Ok(Self { name: name.into(), uri: uri.into() })
            }
            _ => Err("write a name and a libvirt URI, such as local=qemu:///system"),
        }
    }
}

/// Leaves out the URI, which may hold a password.
impl fmt::Debug for Hypervisor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}

/// No connection can exist in a build without libvirt.
#[cfg(not(feature = "libvirt"))]
enum Connection {}

#[cfg(not(feature = "libvirt"))]
impl Connection {
    fn open(_: &str) -> Result<Self, String> {
        Err(NOT_BUILT_IN.into())
    }

    fn domains(&self) -> Result<Domains, String> {
        match *self {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(not(feature = "libvirt"))]
    fn a_build_without_libvirt_says_so() {
        assert_eq!("local=test:///default".parse::<Hypervisor>(), Err(NOT_BUILT_IN));
    }

    #[test]
    #[cfg(feature = "libvirt")]
    fn a_connection_needs_a_name_and_a_uri() {
        let parsed: Hypervisor = "kvm-1=qemu+unix:///system?socket=/run/sock".parse().unwrap();
        assert_eq!((&*parsed.name, &*parsed.uri), ("kvm-1", "qemu+unix:///system?socket=/run/sock"));
        for text in ["qemu:///system", "qemu+unix:///system?socket=/run/sock", "=qemu:///system", "local="] {
            assert!(text.parse::<Hypervisor>().is_err(), "{text}");
        }
    }

    #[test]
    #[cfg(feature = "libvirt")]
    fn a_domain_is_known_while_it_runs() {
        let (shared_index, mac) = (SharedIndex::new(|_| {}), "aa:bb:cc:dd:ee:ff".parse().unwrap());
        let mut follower = Follower::new("lab=test:///default".parse().unwrap());
        let seen = || {
            shared_index
                .index()
                .observations(mac)
                .map(|(by, seen)| format!("{by} {:?}", seen.address))
                .collect::<Vec<_>>()
        };

        assert_eq!(follower.poll(&shared_index).state, SourceState::Ready);
        assert_eq!(seen(), ["libvirt domain lab/test Some(192.168.122.3)"]);

        // Every connection to this URI in one process shares one state, so no other test may use it.
        let other = virt::connect::Connect::open(Some("test:///default")).unwrap();
        virt::domain::Domain::lookup_by_name(&other, "test").unwrap().destroy().unwrap();
        assert_eq!(follower.poll(&shared_index).state, SourceState::Ready);
        assert!(seen().is_empty());
    }

    #[test]
    #[cfg(feature = "libvirt")]
    fn a_failing_connection_is_retried_ever_more_slowly_until_it_opens() {
        let (shared_index, folder) = (SharedIndex::new(|_| {}), tempfile::tempdir().unwrap());
        let node = folder.path().join("node.xml");
        let mut follower = Follower::new(format!("lab=test://{}", node.display()).parse().unwrap());
        let rounds: Vec<Round> = (0..8).map(|_| follower.poll(&shared_index)).collect();
        assert!(
            rounds
                .iter()
                .all(|round| matches!(&round.state, SourceState::Failing(cause) if cause.contains("cannot connect")))
        );
        let pauses: Vec<_> = rounds.iter().map(|round| round.pause.as_secs()).collect();
        assert_eq!(pauses, [0, 1, 2, 4, 8, 16, 30, 30]);

        std::fs::write(node, "<node/>").unwrap();
        assert_eq!(follower.poll(&shared_index).state, SourceState::Ready);
        assert_eq!(follower.retry, FIRST_RETRY);
    }
}
