//! The archive of a backup on a master: a tar file of etcd's snapshot and the host's files, under their own paths.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::survey;
use crate::{
    model::paths,
    system::{etcd_image, files, lock::Lock},
};

pub const SNAPSHOT: &str = "etcd.db";
/// Ansible holds a reply in memory, and its time grows with the square of that size.
const PIECE_BYTES: u64 = 2 << 20;
/// What must stay free beside our files, since a full disk would stop etcd.
const RESERVE_MB: u64 = 200;

pub fn at(name: impl AsRef<Path>) -> PathBuf {
    Path::new(paths::BACKUP_WORK).join(name)
}

/// Returns the folder to its empty state.
pub fn clear(lock: &Lock) -> Result<()> {
    discard(lock)?;
    Ok(fs::DirBuilder::new().recursive(true).mode(0o700).create(paths::BACKUP_WORK)?)
}

pub fn expect(bytes: u64, lock: &Lock) -> Result<()> {
    clear(lock).and_then(|()| require_room(Path::new(paths::BACKUP_WORK), bytes))
}

pub fn discard(_: &Lock) -> Result<()> {
    etcd_image::clear_away();
    files::remove(paths::BACKUP_WORK)
}

pub fn require_room(folder: &Path, bytes: u64) -> Result<()> {
    let (needed, free) = ((bytes >> 20) + RESERVE_MB, survey::free_mb(folder).unwrap_or(u64::MAX));
    ensure!(free >= needed, "{} has {free} MB free, and needs {needed} MB", folder.display());
    Ok(())
}

/// Packs these files of the work folder and those of the host, and returns the archive's SHA-256.
pub fn pack(own: &[&str], hosts: &[PathBuf]) -> Result<String> {
    files::replace(Path::new(paths::ARCHIVE), 0o600, |file| {
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
        for path in hosts {
            let name = path.strip_prefix("/")?;
            archive.append_path_with_name(path, name).with_context(|| format!("cannot pack {}", path.display()))?;
        }
        own.iter().try_for_each(|name| archive.append_path_with_name(at(name), name))?;
        Ok(archive.into_inner()?.finish().map(drop)?)
    })?;
    own.iter().try_for_each(|name| files::remove(at(name)))?;
    hash()
}

fn hash() -> Result<String> {
    Ok(files::copy_hashing(File::open(paths::ARCHIVE)?, io::sink())?)
}

/// In base64. It is empty at the end.
pub fn piece(offset: u64) -> Result<String> {
    let (mut file, mut bytes) = (File::open(paths::ARCHIVE).context("the archive has gone")?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.take(PIECE_BYTES).read_to_end(&mut bytes)?;
    Ok(STANDARD.encode(bytes))
}

fn open() -> Result<tar::Archive<impl Read>> {
    Ok(tar::Archive::new(GzDecoder::new(File::open(paths::ARCHIVE)?)))
}

pub fn unpack_snapshot(sha256: &str, folder: &Path) -> Result<()> {
    ensure!(hash()? == sha256, "the archive did not arrive whole");
    let mut archive = open()?;
    let is_it = |entry: &tar::Entry<_>| entry.path().is_ok_and(|path| path == Path::new(SNAPSHOT));
    let mut entry = archive.entries()?.flatten().find(is_it).context("the archive has no snapshot")?;
    // The snapshot, and the data that is restored from it.
    require_room(folder, 2 * entry.size())?;
    files::replace(&folder.join(SNAPSHOT), 0o600, |file| Ok(io::copy(&mut entry, file).map(drop)?))
}

/// Gives a new master the authorities, and those of the API server's files that its owner has not put there.
pub fn unpack_host_files() -> Result<()> {
    for entry in open()?.entries()? {
        let mut entry = entry?;
        let path = Path::new("/").join(entry.path()?);
        if path.parent() != Some(Path::new("/")) && (path.starts_with(paths::PKI) || !path.exists()) {
            let mode = entry.header().mode()? & 0o777;
            files::replace(&path, mode, |file| Ok(io::copy(&mut entry, file).map(drop)?))?;
        }
    }
    Ok(())
}
