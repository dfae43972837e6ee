//! What a host remembers of its cluster, in `/etc/bpa`.

use serde::{Deserialize, Serialize};

use super::version::Version;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub address: String,
    pub cloud_provider: String,
    pub cluster: String,
    /// Empty for a Provisioning that had no UID.
    pub cluster_id: String,
    pub control_plane: bool,
    pub endpoint: String,
    pub name: String,
    pub pod_subnet: String,
    pub service_subnet: String,
    /// The release in use. An upgrade changes it last, so that one which is cut short comes back to this node.
    pub version: Version,
}

/// How far kubeadm has got on a host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Init,
    Join,
    Joined,
    Leaving,
}

impl Progress {
    pub fn word(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Join => "join",
            Self::Joined => "joined",
            Self::Leaving => "leaving",
        }
    }

    pub fn from_word(word: &str) -> Option<Self> {
        [Self::Init, Self::Join, Self::Joined, Self::Leaving].into_iter().find(|progress| progress.word() == word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_record_is_read_and_written_back_the_same() {
        let released = include_str!("released/node.json");
        let record: Record = serde_json::from_str(released).unwrap();
        assert_eq!(serde_json::to_string_pretty(&record).unwrap() + "\n", released);
    }
}
