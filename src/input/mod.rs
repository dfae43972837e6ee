//! `-f`: manifests from files, folders and standard input, as people save them.
//!
//! What would make us overlook an object or a field is an error here. A value that is merely bad is not: the planner
//! refuses that one resource, as the operator would.

mod documents;
mod lines;
mod objects;
mod scalars;
mod spelling;
mod templates;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use kube::api::DynamicObject;

use crate::leases::to_utf8;

/// Several times what `kubectl get -o yaml` prints for 5,000 BareMetalHosts.
pub const MAX_FILE_BYTES: u64 = 128 << 20;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {file}")]
    Unreadable { file: String, source: io::Error },
    #[error("{file} is larger than the limit of {} MiB; split it", MAX_FILE_BYTES >> 20)]
    TooLarge { file: String },
    #[error("{folder} holds no .yaml, .yml or .json file")]
    EmptyFolder { folder: String },
    /// One fault on each line.
    #[error("{}", .0.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n"))]
    Invalid(Vec<Fault>),
}

#[derive(Debug)]
pub struct Fault {
    pub file: String,
    pub line: usize,
    pub message: String,
}

/// Reads every object, with lists flattened and namespaces left as written. `-` is standard input.
pub fn read(paths: &[PathBuf]) -> Result<Vec<DynamicObject>, Error> {
    let mut collector = objects::Collector::default();
    for path in paths {
        if path == Path::new("-") {
            read_stream("standard input", io::stdin().lock(), &mut collector)?;
            continue;
        }
        let files = if path.is_dir() { manifests_under(path)? } else { vec![path.clone()] };
        if files.is_empty() {
            return Err(Error::EmptyFolder { folder: path.display().to_string() });
        }
        for file in files {
            let opened = File::open(&file).map_err(unreadable(&file))?;
            if opened.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
                return Err(Error::TooLarge { file: file.display().to_string() });
            }
            read_stream(&file.display().to_string(), opened, &mut collector)?;
        }
    }
    Ok(collector.into_objects())
}

fn read_stream(file: &str, stream: impl Read, collector: &mut objects::Collector) -> Result<(), Error> {
    let mut content = Vec::new();
    if stream.take(MAX_FILE_BYTES + 1).read_to_end(&mut content).map_err(unreadable(Path::new(file)))? as u64
        > MAX_FILE_BYTES
    {
        return Err(Error::TooLarge { file: file.into() });
    }
    let fault = |(line, message)| Fault { file: file.into(), line, message };
    let content = to_utf8(&content);
    let text = std::str::from_utf8(&content).map_err(|error| {
        let line = lines::line_at(&content, error.valid_up_to());
        Error::Invalid(vec![fault((line, "not UTF-8 text; save the file as UTF-8".into()))])
    })?;
    // Files that were joined with `cat` have a byte order mark each.
    let text = text.replace("\n\u{feff}", "\n");
    let (values, places) = documents::parse(&text).map_err(|problem| Error::Invalid(vec![fault(problem)]))?;
    let problems = collector.add(file, values);
    if problems.is_empty() {
        let bare = scalars::bare_keys(&text, &std::mem::take(&mut collector.keys_to_quote));
        let faults = Vec::from_iter(bare.into_iter().take(objects::MAX_PROBLEMS).map(fault));
        return if faults.is_empty() { Ok(()) } else { Err(Error::Invalid(faults)) };
    }
    let lines = places.outline();
    Err(Error::Invalid(problems.into_iter().map(|(path, message)| fault((lines.find(&path), message))).collect()))
}

/// Lists the manifests in a folder and its subfolders, in name order. It skips hidden entries, and also links to
/// folders, which could form a loop.
fn manifests_under(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(unreadable(folder))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        if entry.file_type().map_err(unreadable(&path))?.is_dir() {
            files.extend(manifests_under(&path)?);
        } else if path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
        {
            files.push(path);
        }
    }
    Ok(files)
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Unreadable { file: path.display().to_string(), source }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}: {}", self.file, self.line, self.message)
    }
}
