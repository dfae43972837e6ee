//! The agent's configuration file.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, PickFirst, serde_as};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentConfig {
    pub name: String,
    pub address: IpAddr,
    pub endpoint: String,
    /// Whether the agent itself serves the endpoint.
    pub proxy: bool,
    /// Only until the agent has read the Nodes for itself.
    pub control_planes: Vec<IpAddr>,
    pub network: NetworkChoice,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum NetworkChoice {
    Ours(PodNetwork),
    None {},
}

#[serde_as]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodNetwork {
    pub pod_subnet: IpNet,
    pub service_subnet: IpNet,
    #[serde_as(as = "PickFirst<(_, DisplayFromStr)>")]
    pub port: u16,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_releases_forms_of_the_network_are_read() {
        let read = |network| serde_json::from_value::<NetworkChoice>(network).ok();
        let ours = json!({"pod_subnet": "10.244.0.0/16", "service_subnet": "10.96.0.0/12", "port": "4789"});
        assert!(matches!(read(ours), Some(NetworkChoice::Ours(PodNetwork { port: 4789, .. }))));
        assert_eq!(read(json!({})), Some(NetworkChoice::None {}));
        assert_eq!(read(json!({"pod_subnet": "damaged"})), None);
    }
}
