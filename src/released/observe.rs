//! Reads, by name, all that a plan depends on.

use kube::{Client, api::DynamicObject};

use super::plan::{Observed, StoredRecord};
use crate::{client::ApiResult, domain::Key, reader};

/// Where objects are read from.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Cluster(&'a Client),
    Files(&'a [DynamicObject]),
}

impl<'a> Reader<'a> {
    fn current(self) -> reader::Reader<'a> {
        match self {
            Self::Cluster(client) => reader::Reader::Cluster(client),
            Self::Files(objects) => reader::Reader::Files(objects),
        }
    }

    pub async fn record(self, provisioning: &Key) -> ApiResult<StoredRecord> {
        self.current().record(provisioning).await.map(StoredRecord::from_current)
    }

    pub async fn observe(self, provisioning: DynamicObject, record: StoredRecord) -> ApiResult<Observed> {
        self.current().snapshot(provisioning, record.to_current()).await.map(Observed::from_current)
    }
}
