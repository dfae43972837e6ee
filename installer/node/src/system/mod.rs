//! The host, its programs and the network.

pub mod api;
pub mod cni;
pub mod command;
pub mod etcd;
pub mod etcd_image;
pub mod files;
pub mod http;
pub mod link;
pub mod lock;
pub mod mirror;
pub mod netlink;
pub mod release;
pub mod static_pods;
pub mod succession;
pub mod systemd;

use std::{
    ffi::{c_char, c_int},
    panic, thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustix::{fs::Mode, process::umask};

pub fn initialise() {
    umask(Mode::from_raw_mode(0o022));
    // A static program must not load the host's name service modules, which belong to another libc.
    #[allow(unsafe_code)]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: both arguments are C strings, and no other thread exists yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

/// Repeats the action until it succeeds, or returns its last error.
pub fn patiently<T>(seconds: u32, mut action: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match action() {
            Err(_) if began.elapsed().as_secs() < seconds.into() => {
                thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(200), Duration::from_secs(2)));
            }
            outcome => return outcome,
        }
    }
}

/// Does the action for all items at the same time.
pub fn each_at_once<I: Sync, T: Send>(items: &[I], action: impl Fn(&I) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| action(item))));
        threads.into_iter().map(joined).collect()
    })
}

pub fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}
