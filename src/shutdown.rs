//! The request to stop, from the kubelet or from Ctrl-C.

use std::io;

use tokio::signal::unix::{SignalKind, signal as listen};

/// Listens from this call on, so that a signal which comes before the first poll is not lost.
pub fn signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
