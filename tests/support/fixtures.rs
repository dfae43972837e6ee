//! The objects that describe machines and clusters. No test contacts these addresses.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

pub const MULTUS_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";
/// The spelling of Multus before 3.4.
pub const OLD_MULTUS_STATUS: &str = "k8s.v1.cni.cncf.io/networks-status";

#[derive(Clone, Debug)]
pub struct Machine {
    /// The name of its BareMetalHost or pod.
    pub name: String,
    pub mac: String,
    pub address: String,
}

/// A set of machines that shares no MAC or address with another rack.
#[derive(Clone, Copy)]
pub struct Rack(pub u16);

impl Rack {
    pub fn machine(self, slot: u8) -> Machine {
        let [high, low] = self.0.to_be_bytes();
        let (mac, address) =
            (format!("02:ab:00:{high:02x}:{low:02x}:{slot:02x}"), format!("198.{}.{low}.{slot}", 18 + high));
        Machine { name: format!("machine-{slot}"), mac, address }
    }

    /// A spec whose nodes are `master-SLOT` and `worker-SLOT`.
    pub fn spec(self, masters: &[u8], workers: &[u8]) -> Value {
        let entries = |role: &str, slots: &[u8]| -> Vec<Value> {
            slots.iter().map(|slot| self.machine(*slot).entry(&format!("{role}-{slot}"))).collect()
        };
        json!({"masters": entries("master", masters), "workers": entries("worker", workers)})
    }
}

impl Machine {
    pub fn at(&self, address: &str) -> Self {
        Self { address: address.into(), ..self.clone() }
    }

    /// An item of `masters` or `workers`.
    pub fn entry(&self, node: &str) -> Value {
        json!({node: {"mac-address": self.mac}})
    }

    fn hardware(&self) -> Value {
        json!({"nics": [{"name": "eno1", "mac": self.mac, "ip": self.address}]})
    }

    pub fn host(&self) -> Value {
        self.host_in("provisioned")
    }

    pub fn host_in(&self, state: &str) -> Value {
        json!({
            "apiVersion": "metal3.io/v1alpha1",
            "kind": "BareMetalHost",
            "metadata": {"name": self.name},
            "spec": {
                "online": true,
                "bootMACAddress": self.mac,
                "image": {"url": "http://images.example/os.qcow2", "checksum": "http://images.example/os.sha256"},
            },
            "status": {
                "errorCount": 0,
                "errorMessage": "",
                "operationalStatus": "OK",
                "poweredOn": true,
                "provisioning": {"state": state, "ID": ""},
                "hardware": self.hardware(),
            },
        })
    }

    pub fn hardware_data(&self) -> Value {
        json!({
            "apiVersion": "metal3.io/v1alpha1",
            "kind": "HardwareData",
            "metadata": {"name": self.name},
            "spec": {"hardware": self.hardware()},
        })
    }

    pub fn virtlet_pod(&self, annotation: &str) -> Value {
        let networks =
            json!([{"name": "vm", "interface": "eth0", "mac": self.mac, "ips": [self.address], "default": true}]);
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.name,
                "annotations": {"kubernetes.io/target-runtime": "virtlet.cloud", annotation: networks.to_string()},
            },
            "spec": {"containers": [{"name": "vm", "image": "virtlet.cloud/ubuntu"}]},
            "status": {"phase": "Running", "podIP": self.address},
        })
    }

    /// A running KubeVirt VirtualMachineInstance.
    pub fn instance(&self) -> Value {
        let interfaces = json!([{"name": "default", "bridge": {}, "macAddress": self.mac}]);
        json!({
            "apiVersion": "kubevirt.io/v1",
            "kind": "VirtualMachineInstance",
            "metadata": {"name": self.name},
            "spec": {"domain": {"devices": {"interfaces": interfaces}}, "networks": [{"name": "default", "pod": {}}]},
            "status": {
                "phase": "Running",
                "interfaces": [{"name": "default", "mac": self.mac, "ipAddress": self.address, "infoSource": "domain"}],
            },
        })
    }

    /// A block of dhcpd.leases that ends this many seconds from now.
    pub fn lease_for(&self, seconds: i64) -> String {
        let ends = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().saturating_add_signed(seconds);
        let Self { mac, address, .. } = self;
        format!("lease {address} {{\n  ends epoch {ends};\n  binding state active;\n  hardware ethernet {mac};\n}}\n")
    }

    pub fn lease(&self) -> String {
        self.lease_for(86_400)
    }
}

pub fn provisioning(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Provisioning", "metadata": {"name": name}, "spec": spec})
}

/// The part of a Provisioning that limits it to Virtlet VMs.
pub fn virtlet_label() -> Value {
    json!({"metadata": {"labels": {"cluster-type": "virtlet-vm"}}})
}

/// A spec that uses the kubeadm installer.
pub fn kubeadm(spec: Value) -> Value {
    super::with(spec, json!({"installer": "kubeadm"}))
}
