//! Edits the login's `authorized_keys`. It runs as that user and not as root, since the user controls those paths.

use std::{env, fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::{Context, Result};

use crate::{decide::authorized_keys, system::files};

fn folder() -> Result<PathBuf> {
    Ok(env::home_dir().context("the user has no home")?.join(".ssh"))
}

/// A file that is a link stays one.
fn edit(path: PathBuf, change: impl Fn(&str) -> String) -> Result<()> {
    let (present, path) = (files::read(&path)?, path.canonicalize().unwrap_or(path));
    let changed = change(&present);
    if changed == present { Ok(()) } else { files::write(path, &changed, 0o600).map(drop) }
}

pub fn authorize(former: &str, new: &str) -> Result<()> {
    let folder = folder()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    // Flatcar makes authorized_keys afresh from this folder at each boot.
    let fragments = folder.join("authorized_keys.d");
    edit(folder.join("authorized_keys"), |file| authorized_keys::with_successor(file, former, new))?;
    files::list(fragments).into_iter().try_for_each(|fragment| {
        let has_former = |file: &str| authorized_keys::without(file, former) != file;
        edit(
            fragment,
            |file| if has_former(file) { authorized_keys::with_successor(file, former, new) } else { file.into() },
        )
    })
}

pub fn revoke(key: &str) -> Result<()> {
    let folder = folder()?;
    let files = ["authorized_keys", "authorized_keys2"].map(|name| folder.join(name));
    let mut all = files::list(folder.join("authorized_keys.d")).into_iter().chain(files);
    all.try_for_each(|path| edit(path, |file| authorized_keys::without(file, key)))
}
