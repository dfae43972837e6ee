//! A guest's volumes. All goes through libvirt's storage API, so the hypervisor may be another machine.

use serde_json::{Value, json};
use virt::{error::Error, storage_pool::StoragePool, storage_vol::StorageVol, stream::Stream};

use super::{
    Connection, CreateRequest, Outcome,
    connection::{cannot, element, found, parse, text},
    guest::is_a_guests_volume,
};

/// Uploads are sent in pieces of this size, which is below every libvirtd's limit for a message.
const CHUNK: usize = 64 << 10;

pub struct Storage<'a> {
    connection: &'a Connection,
    pool: StoragePool,
    name: &'a str,
}

impl<'a> Storage<'a> {
    /// `None` if there is no such storage pool.
    pub fn open(connection: &'a Connection, name: &'a str) -> Outcome<Option<Self>> {
        let pool = found(StoragePool::lookup_by_name(connection, name));
        let Some(pool) = pool.map_err(cannot(format!("look for storage pool {name}")))? else { return Ok(None) };
        if !pool.is_active().map_err(cannot(format!("read storage pool {name}")))? {
            return Err(format!("storage pool {name} is stopped; run `virsh pool-start {name}`"));
        }
        // libvirt does not notice files that were copied in or removed. It refuses this while it builds a volume.
        let _ = pool.refresh(0);
        Ok(Some(Self { connection, pool, name }))
    }

    /// The pool's directory. The domain is defined before its volumes exist, so their paths are built from this.
    pub fn folder(&self) -> Outcome<String> {
        let xml = self.pool.get_xml_desc(0).map_err(cannot(format!("read storage pool {}", self.name)))?;
        let document = parse(&xml)?;
        let root = document.root_element();
        match (root.attribute("type"), text(root, &["target", "path"])) {
            (Some("dir" | "fs" | "netfs"), Some(path)) => Ok(path.trim_end_matches('/').into()),
            _ => Err(format!("storage pool {} cannot hold qcow2 files; use one of type dir, fs or netfs", self.name)),
        }
    }

    /// The path and format of the volume that the disk is a layer over.
    pub fn base(&self, request: &CreateRequest) -> Outcome<Value> {
        let name = &request.base_volume;
        // Another machine's disk would change under the new one, and may hold another cluster's keys.
        if is_a_guests_volume(name) {
            return Err(format!("volume {name} belongs to a pool's machine; set baseVolume to an image"));
        }
        let volume = self.find(name)?.ok_or_else(|| {
            format!("storage pool {} has no volume {name}; upload the image, or correct baseVolume", self.name)
        })?;
        let read = || Ok((volume.get_info()?.capacity, volume.get_path()?, volume.get_xml_desc(0)?));
        let (capacity, path, xml) = read().map_err(cannot(format!("read volume {name}")))?;
        if capacity > request.size.disk {
            let least = capacity.div_ceil(1 << 30);
            return Err(format!("volume {name} is larger than the disk; set diskSize to at least {least}Gi"));
        }
        let document = parse(&xml)?;
        let format = element(document.root_element(), &["target", "format"]).and_then(|it| it.attribute("type"));
        // libvirt calls a raw image that also boots from a CD an ISO.
        Ok(json!({"path": path, "format": format.filter(|&format| format != "iso").unwrap_or("raw")}))
    }

    pub fn find(&self, name: &str) -> Outcome<Option<StorageVol>> {
        found(StorageVol::lookup_by_name(&self.pool, name)).map_err(cannot(format!("look for volume {name}")))
    }

    pub fn create(&self, name: &str, xml: &str) -> Outcome<StorageVol> {
        StorageVol::create_xml(&self.pool, xml, 0).map_err(cannot(format!("create volume {name}")))
    }

    pub fn delete(&self, name: &str) -> Outcome {
        self.find(name)?.map_or(Ok(()), |volume| volume.delete(0).map_err(cannot(format!("delete volume {name}"))))
    }

    pub fn upload(&self, volume: &StorageVol, mut bytes: &[u8]) -> Result<(), Error> {
        // The volumes of libvirt's test driver have no content.
        if self.connection.get_type()? == "TEST" {
            return Ok(());
        }
        let stream = Stream::new(self.connection, 0)?;
        volume.upload(&stream, 0, bytes.len() as u64, 0)?;
        while !bytes.is_empty() {
            match stream.send(&bytes[..bytes.len().min(CHUNK)]) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(error) => {
                    let _ = stream.abort();
                    return Err(error);
                }
            }
        }
        stream.finish()
    }
}
