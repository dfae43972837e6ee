//! Reads and writes files so that a power cut, or another program's read, never meets half of one.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use ring::digest::{self, SHA256};
use serde::{Serialize, de::DeserializeOwned};

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// A file that does not exist is empty.
pub fn read(path: impl AsRef<Path>) -> Result<String> {
    match fs::read(&path) {
        Err(error) if is_absent(&error) => Ok(String::new()),
        bytes => {
            let bytes = bytes.with_context(|| format!("cannot read {}", path.as_ref().display()))?;
            Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
        }
    }
}

pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<Option<T>> {
    let text = Some(read(&path)?).filter(|text| !text.is_empty());
    let value = text.map(|text| serde_json::from_str(&text)).transpose();
    value.with_context(|| format!("{} is damaged", path.as_ref().display()))
}

pub fn write_json(path: impl AsRef<Path>, value: &impl Serialize) -> Result<bool> {
    write(path, &(serde_json::to_string_pretty(value)? + "\n"), 0o644)
}

/// Returns whether the file differed.
pub fn write(path: impl AsRef<Path>, text: &str, mode: u32) -> Result<bool> {
    let path = path.as_ref();
    if fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
        return Ok(false);
    }
    let written = replace(path, mode, |file| Ok(file.write_all(text.as_bytes())?));
    written.with_context(|| format!("cannot write {}", path.display())).map(|()| true)
}

/// The draft is hidden, since the kubelet would run a visible one. It is in the same folder, since containerd 1.6
/// notices no other kind of rename.
pub fn replace(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let folder = path.parent().context("it has no folder")?;
    let draft = folder.join(format!(".{}.draft", path.file_name().unwrap_or_default().display()));
    fs::create_dir_all(folder)?;
    remove(&draft)?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    fill(&mut file).and_then(|()| Ok(file.sync_all()?)).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    fs::rename(&draft, path)?;
    Ok(File::open(folder)?.sync_all()?)
}

/// Removes a file, a link or a whole folder, if it is there. It follows no link.
pub fn remove(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let removal = fs::symlink_metadata(path).and_then(|found| match found.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    });
    match removal {
        Err(error) if is_absent(&error) => Ok(()),
        removal => removal.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// What a folder holds, in order. One that cannot be read holds nothing.
pub fn list(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

pub fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().exists()
}

/// When it was last written or moved here. A copy can keep its original's time of modification, but not this one.
pub fn changed(path: impl AsRef<Path>) -> Option<SystemTime> {
    let found = fs::metadata(path).ok()?;
    Some(SystemTime::UNIX_EPOCH + Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec().try_into().ok()?))
}

/// Copies, and returns the SHA-256 of what passed.
pub fn copy_hashing(mut from: impl Read, mut to: impl Write) -> io::Result<String> {
    let (mut hash, mut block) = (digest::Context::new(&SHA256), vec![0; 1 << 16]);
    loop {
        let length = from.read(&mut block)?;
        if length == 0 {
            return Ok(hex::encode(hash.finish()));
        }
        hash.update(&block[..length]);
        to.write_all(&block[..length])?;
    }
}

pub fn hash(text: &str) -> String {
    hex::encode(digest::digest(&SHA256, text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_removal_does_not_follow_links() {
        let root = tempfile::tempdir().unwrap();
        let at = |name| root.path().join(name);
        write(at("data/file"), "kept", 0o644).unwrap();
        write(at("ours/file"), "", 0o644).unwrap();
        symlink(at("data"), at("ours/link")).unwrap();
        symlink(at("data"), at("link")).unwrap();
        ["ours", "link", "absent"].into_iter().for_each(|name| remove(at(name)).unwrap());
        assert_eq!((list(&root), read(at("data/file")).unwrap()), (vec![at("data")], "kept".into()));
    }

    #[test]
    fn a_write_that_fails_leaves_the_old_file_and_no_draft() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("file");
        assert!(write(&path, "old", 0o644).unwrap() && !write(&path, "old", 0o644).unwrap());
        assert!(replace(&path, 0o644, |_| anyhow::bail!("cut")).is_err());
        assert_eq!((read(&path).unwrap(), list(&root)), ("old".into(), vec![path]));
    }
}
