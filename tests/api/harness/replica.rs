//! One operator process.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    ops::{Deref, DerefMut},
    path::Path,
    process::Command,
};

use super::*;

pub struct Replica {
    daemon: Daemon,
    listen: SocketAddr,
}

impl Replica {
    /// `command` is a `bpa run`.
    pub fn start(mut command: Command, log: &Path) -> Self {
        let listen = free_address();
        command.args(["--listen", &listen.to_string()]);
        Self { daemon: Daemon::start(&command, log), listen }
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        eventually(|| {
            assert!(self.is_running(), "the operator exited: {}", self.log());
            self.get("/readyz").filter(|answer| answer.starts_with("HTTP/1.0 200 ")).ok_or("the operator is not ready")
        });
        self
    }

    /// The whole answer to an HTTP GET.
    pub fn get(&self, path: &str) -> Option<String> {
        let mut stream = TcpStream::connect(self.listen).ok()?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok().map(|_| answer)
    }

    /// The sum of the samples whose name and labels start with this.
    pub fn metric(&self, start: &str) -> f64 {
        let answer = self.get("/metrics").unwrap();
        let samples = answer.lines().filter(|line| line.starts_with(start));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

impl Deref for Replica {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl DerefMut for Replica {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.daemon
    }
}
