//! A server process that ends with its test.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

use super::*;

pub fn own_loopback_address() -> Ipv4Addr {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let [high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    Ipv4Addr::new(127, 1, high, low)
}

/// A free port on a loopback address of its own, so that no other test can take it in the meantime.
pub fn free_address() -> SocketAddr {
    TcpListener::bind((own_loopback_address(), 0)).unwrap().local_addr().unwrap()
}

pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Runs an [`isolated`] command, appending its output to `log`. The kernel kills it if the test is killed.
    pub fn start(command: &Command, log: &Path) -> Self {
        let output = File::options().create(true).append(true).open(log).unwrap();
        let child = isolated(tool("setpriv"), command.get_current_dir().unwrap())
            .args(["--pdeathsig", "KILL"])
            .arg(command.get_program())
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        Self { child, log: log.into() }
    }

    pub fn log(&self) -> String {
        read(&self.log)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]), "").exits(0);
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap().ok_or("it still runs"))
    }

    /// Stops it as the kubelet would.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.await_exit()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
