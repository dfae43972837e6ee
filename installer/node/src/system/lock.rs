use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result};

use super::patiently;
use crate::model::paths;

/// A run that is killed leaves its last task running on the host. The next run waits for it at this lock.
pub struct Lock(File);

impl Lock {
    pub fn take() -> Result<Self> {
        let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(paths::LOCK);
        let file = file.with_context(|| format!("cannot open {}", paths::LOCK))?;
        patiently(900, || file.try_lock().ok().with_context(|| format!("an earlier run still holds {}", paths::LOCK)))?;
        Ok(Self(file))
    }

    pub fn share(&self) -> io::Result<File> {
        self.0.try_clone()
    }
}
