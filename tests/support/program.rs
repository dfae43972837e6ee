//! Runs the operator's binary and the real tools, with none of the caller's settings.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

/// A path in the checkout.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The files in a folder that have this extension, in order.
pub fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    files.sort();
    files
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.as_ref().display()))
}

/// The binary under test: BPA_TEST_BINARY, or the one that Cargo built.
pub fn bpa_path() -> PathBuf {
    env::var_os("BPA_TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_bpa").into(), PathBuf::from)
}

fn search_path() -> Vec<PathBuf> {
    let tools = env::var_os("BPA_TOOLS").map_or_else(|| repo(".tools"), PathBuf::from);
    [tools.join("bin")].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())).collect()
}

pub fn tool(name: &str) -> PathBuf {
    let found = search_path().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing; run `make test`, which fetches the tools"))
}

/// A command that cannot see the caller's kubeconfig, proxies or BPA_* settings.
pub fn isolated(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", env::join_paths(search_path()).unwrap());
    command.env("HOME", home).env("LC_ALL", "C.UTF-8").current_dir(home);
    command
}

/// What a finished program left.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command, input: &str) -> Outcome {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let output = command.stdin(stdin).output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { code: output.status.code(), stdout: decode(&output.stdout), stderr: decode(&output.stderr) }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Standard error, of a program that must have failed.
    #[track_caller]
    pub fn refusal(self) -> String {
        assert!(matches!(self.code, Some(1 | 2)), "expected a refusal, got {self:#?}");
        self.stderr
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self:#?}"))
    }
}
