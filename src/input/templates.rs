//! Reads the folder of `--templates`.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context as _, bail};

use crate::templates::{JOB, Templates};

impl Templates {
    /// A file in `overrides` replaces the built-in template of its name.
    pub fn load(overrides: Option<&Path>) -> anyhow::Result<Self> {
        let mut has_template = false;
        let templates =
            Self::new(|name| match overrides.map(|folder| fs::read_to_string(folder.join(name))).transpose() {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                source => {
                    has_template = true;
                    source.with_context(|| format!("cannot read the template {name}"))
                }
            })?;
        if let Some(folder) = overrides.filter(|_| !has_template) {
            bail!(
                "--templates {} holds no template; name its files as the built-in ones, such as {JOB}",
                folder.display()
            );
        }
        Ok(templates)
    }
}
