//! The Secret that `spec.backup` names, as a Job has it mounted. No message quotes a value.

use std::{fs, io::ErrorKind, path::PathBuf};

use age::{Identity, IdentityFile, Recipient};
use anyhow::{Context, Result, ensure};

pub struct Secret(PathBuf);

/// Each key opens a backup, so an older one can stay beside its successor.
pub struct Keys {
    pub identities: Vec<Box<dyn Identity + Send + Sync>>,
    /// Only the first key, so that an older one opens nothing new.
    pub recipient: Box<dyn Recipient + Send>,
}

impl Secret {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn optional(&self, key: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.0.join(key)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => {
                let text = text.with_context(|| format!("cannot read {key} of the backup Secret as UTF-8 text"))?;
                Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty()))
            }
        }
    }

    pub fn required(&self, key: &str) -> Result<String> {
        self.optional(key)?.with_context(|| format!("the backup Secret has no {key}"))
    }

    pub fn keys(&self) -> Result<Keys> {
        let complaint = "age-key in the backup Secret is no age identity; make one with age-keygen";
        let lines = Vec::from_iter(self.required("age-key")?.lines().map(|line| line.trim().to_owned()));
        let file = IdentityFile::from_buffer(lines.join("\n").as_bytes()).ok().context(complaint)?;
        let mut recipients = file.to_recipients().ok().context(complaint)?;
        ensure!(!recipients.is_empty(), complaint);
        Ok(Keys { recipient: recipients.swap_remove(0), identities: file.into_identities().ok().context(complaint)? })
    }
}
