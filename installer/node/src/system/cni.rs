//! Keeps copies of the CNI plugins in /opt/cni/bin, where containerd and other pod networks look for them.
//!
//! They are not links, because a pod network's installer that copies over a link would damage its target.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::files;
use crate::model::paths;

const PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
const PACKAGED: [&str; 2] = ["/usr/lib/cni", "/usr/libexec/cni"];

pub fn are_present() -> bool {
    let folders = [paths::CNI_PLUGINS, PACKAGED[0], PACKAGED[1]];
    PLUGINS.iter().all(|name| folders.iter().any(|folder| Path::new(folder).join(name).exists()))
}

pub fn refresh() -> Result<()> {
    let sources = [PACKAGED[0], PACKAGED[1], paths::BROUGHT_CNI_PLUGINS].map(PathBuf::from);
    refresh_from(&sources, Path::new(paths::CNI_PLUGINS), Path::new(paths::CNI_COPIES))
}

/// `ledger` has the hash of each copy that we made. A plugin that someone else put there is never replaced.
fn refresh_from(sources: &[PathBuf], folder: &Path, ledger: &Path) -> Result<()> {
    let mut ours: BTreeMap<String, String> = files::read_json(ledger).ok().flatten().unwrap_or_default();
    let hash = |path: &Path| files::copy_hashing(File::open(path)?, io::sink());
    for name in PLUGINS {
        let Some(source) = sources.iter().map(|folder| folder.join(name)).find(|path| path.exists()) else { continue };
        let (copy, wanted) = (folder.join(name), hash(&source)?);
        let present = hash(&copy).ok().filter(|present| *present != files::hash(""));
        if present.as_ref() != Some(&wanted) {
            if present.is_some() && present.as_ref() != ours.get(name) {
                continue;
            }
            let copied = files::replace(&copy, 0o755, |file| Ok(io::copy(&mut File::open(&source)?, file).map(drop)?));
            copied.with_context(|| format!("cannot write {}", copy.display()))?;
        }
        ours.insert(name.into(), wanted);
    }
    files::write_json(ledger, &ours).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_copies_follow_their_source_and_anothers_plugin_stays() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        let put = |name: &str, text| files::write(at(name), text, 0o755).map(drop).unwrap();
        let ship = |text| {
            PLUGINS.iter().for_each(|name| put(&format!("usr/{name}"), text));
            refresh_from(&[at("absent"), at("usr")], &at("opt"), &at("ledger")).unwrap();
            PLUGINS.map(|name| files::read(at("opt").join(name)).unwrap())
        };
        // The first release kept no ledger, but a copy that equals its source is as good as ours.
        put("opt/bridge", "old");
        put("opt/loopback", "theirs");
        assert_eq!(ship("old"), ["old", "old", "theirs", "old"]);
        put("opt/portmap", "theirs");
        assert_eq!(ship("fixed"), ["fixed", "fixed", "theirs", "theirs"]);
    }
}
