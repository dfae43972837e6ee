//! A cluster's backups in a store. Each is an archive, and a description that is written last and deleted first.

use std::io::{self, Read, Write};

use age::{DecryptError, Decryptor, Encryptor};
use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use ring::digest::{self, SHA256};

use crate::{
    description::{Catalog, Description, FORMAT},
    retention::Retention,
    secret::Keys,
    store::Store,
};

const ARCHIVE: &str = ".tar.gz.age";
const DESCRIPTION: &str = ".json.age";
/// Ten times that of a cluster of 1,000 nodes.
const MAX_DESCRIPTION_BYTES: u64 = 2 << 20;
/// Keeps the catalog within what a Job can report. It is twice the most that one cluster keeps.
const MAX_LISTED: usize = 400;
/// By then, no Job is still about to describe an archive.
const ABANDONED_SECONDS: i64 = 24 * 3600;

pub struct Shelf {
    store: Store,
    keys: Keys,
}

impl Shelf {
    pub fn new(store: Store, keys: Keys) -> Self {
        Self { store, keys }
    }

    /// The backup counts only once the store has given it back whole.
    pub fn put(&self, description: &Description, archive: impl Read) -> Result<()> {
        let (id, name) = (&description.id, format!("{}{ARCHIVE}", description.id));
        ensure!(self.store.read(&format!("{id}{DESCRIPTION}"))?.is_none(), "the store already has a backup {id}");
        self.encrypt(&name, |output| {
            ensure!(copy_hashing(archive, output)? == description.sha256, "the archive did not arrive whole");
            Ok(())
        })?;
        let described = self.read_archive(description, io::sink()).and_then(|()| {
            self.encrypt(&format!("{id}{DESCRIPTION}"), |output| {
                Ok(output.write_all(&serde_json::to_vec(description)?)?)
            })
        });
        described.inspect_err(|_| drop(self.store.delete(&name)))
    }

    pub fn get(&self, id: &str, output: impl Write) -> Result<Description> {
        let description = self.describe(id)??;
        self.read_archive(&description, output).map(|()| description)
    }

    pub fn catalog(&self) -> Result<Catalog> {
        let files = self.store.list()?;
        let size_of =
            |name: &str| files.iter().find(|file| file.location.filename() == Some(name)).map(|file| file.size);
        let mut ids =
            Vec::from_iter(files.iter().filter_map(|file| file.location.filename()?.strip_suffix(DESCRIPTION)));
        ids.sort_unstable();
        let mut catalog = Catalog::default();
        for id in ids.into_iter().rev().take(MAX_LISTED).rev() {
            let archive = format!("{id}{ARCHIVE}");
            match self.describe(id)?.ok().zip(size_of(&archive)) {
                Some((it, size)) => {
                    catalog.backups.push(it.into_entry(format!("{}/{archive}", self.store.location), size))
                }
                None => catalog.unreadable.push(id.into()),
            }
        }
        catalog.backups.sort_by_key(|entry| entry.taken_at);
        Ok(catalog)
    }

    /// It leaves alone the backups of other clusters, and those that it cannot read.
    pub fn prune(&self, newest: &Description, retention: &Retention, now: Timestamp) -> Result<()> {
        for id in retention.surplus(&self.catalog()?.backups, newest) {
            [DESCRIPTION, ARCHIVE].into_iter().try_for_each(|kind| self.store.delete(&format!("{id}{kind}")))?;
        }
        let files = self.store.list()?;
        let names = Vec::from_iter(files.iter().filter_map(|file| file.location.filename()));
        let old = files.iter().filter(|file| file.last_modified.timestamp() + ABANDONED_SECONDS < now.as_second());
        let ids = old.filter_map(|file| file.location.filename()?.strip_suffix(ARCHIVE));
        let mut abandoned = ids.filter(|id| !names.contains(&format!("{id}{DESCRIPTION}").as_str()));
        abandoned.try_for_each(|id| self.store.delete(&format!("{id}{ARCHIVE}")))
    }

    fn encrypt(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let encryptor = Encryptor::with_recipients([&*self.keys.recipient as _].into_iter())?;
        self.store.write(name, |output| {
            let mut output = encryptor.wrap_output(output)?;
            fill(&mut output)?;
            Ok(output.finish().map(drop)?)
        })
    }

    fn decrypt<R: Read>(&self, id: &str, input: R) -> Result<impl Read + use<R>> {
        let identities = self.keys.identities.iter().map(|identity| &**identity as _);
        Decryptor::new(input).and_then(|decryptor| decryptor.decrypt(identities)).map_err(|error| match error {
            DecryptError::NoMatchingKeys => {
                anyhow!("backup {id} was made with another key; add that key to age-key in the backup Secret")
            }
            other => anyhow!("backup {id} is damaged: {other}"),
        })
    }

    /// The outer error is the store's, and the inner one this backup's alone.
    fn describe(&self, id: &str) -> Result<Result<Description>> {
        let Some(stored) = self.store.read(&format!("{id}{DESCRIPTION}"))? else {
            return Ok(Err(anyhow!("the store at {} has no backup {id}", self.store.location)));
        };
        let mut bytes = Vec::new();
        stored.take(MAX_DESCRIPTION_BYTES).read_to_end(&mut bytes).context("cannot read from the store")?;
        Ok(self.decrypt(id, &bytes[..]).and_then(|plain| {
            let damaged = || format!("backup {id} is damaged");
            let json: serde_json::Value = serde_json::from_reader(plain).with_context(damaged)?;
            ensure!(
                json["format"] == FORMAT,
                "backup {id} has format {}; use the release that made it",
                json["format"]
            );
            let description: Description = serde_json::from_value(json).with_context(damaged)?;
            ensure!(description.id == id, "backup {id} is a copy of {}; give its files their own name", description.id);
            Ok(description)
        }))
    }

    fn read_archive(&self, Description { id, sha256, .. }: &Description, output: impl Write) -> Result<()> {
        let stored = self.store.read(&format!("{id}{ARCHIVE}"))?;
        let plain =
            self.decrypt(id, stored.with_context(|| format!("backup {id} is damaged: its archive is gone"))?)?;
        let hash = copy_hashing(plain, output).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => anyhow!("backup {id} is damaged: {error}"),
            _ => anyhow!("cannot fetch backup {id}: {error}"),
        })?;
        ensure!(hash == *sha256, "backup {id} is damaged: its archive is not the one that was described");
        Ok(())
    }
}

/// Copies, and returns the SHA-256 of what passed.
fn copy_hashing(mut from: impl Read, mut to: impl Write) -> io::Result<String> {
    let (mut hash, mut block) = (digest::Context::new(&SHA256), vec![0; 1 << 16]);
    while let length @ 1.. = from.read(&mut block)? {
        hash.update(&block[..length]);
        to.write_all(&block[..length])?;
    }
    Ok(hex::encode(hash.finish()))
}
