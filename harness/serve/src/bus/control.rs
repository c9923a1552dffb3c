//! The private socket through which `egpusim inject` reaches a running server.
//!
//! A connection carries one [`Injection`] in JSON, and gets back `null` or why it was refused.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use crate::daemon::Home;
use egpusim_scenario::{Effect, parse_effect};
use serde::{Deserialize, Serialize};

const SOCKET: &str = "serve.sock";
/// Whoever holds its lock owns the socket, so one that a killed server left blocks nothing.
const LOCK: &str = "serve.lock";
const MAX_REQUEST_BYTES: u64 = 1 << 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// A fault to apply now.
#[derive(Debug, Serialize, Deserialize)]
pub struct Injection {
    pub gpu: u8,
    pub kind: String,
    /// `KEY=VALUE`, for the fault's own keys.
    pub settings: Vec<String>,
}

/// Has the server that listens in `home` apply a fault.
pub fn inject(home: &Home, injection: &Injection) -> Result<(), String> {
    let mut stream = home.dial(SOCKET).map_err(|error| {
        let folder = home.path().display();
        format!("no machine is running in {folder}: {error}; start `egpusim up` or `egpusim serve`")
    })?;
    let mut ask = || -> io::Result<Option<String>> {
        stream.write_all(&serde_json::to_vec(injection)?)?;
        stream.shutdown(Shutdown::Write)?;
        Ok(serde_json::from_reader(&stream)?)
    };
    ask().map_err(|error| format!("the machine did not answer: {error}"))?.map_or(Ok(()), Err)
}

/// The server's end.
pub struct Control {
    listener: UnixListener,
    path: PathBuf,
    _lock: File,
}

impl Control {
    pub fn listen(home: &Home) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(home.path())?;
        let lock = File::create(home.path().join(LOCK))?;
        lock.try_lock().map_err(|_| io::Error::other("another server is using that folder"))?;
        Ok(Self { listener: home.listen(SOCKET)?, path: home.path().join(SOCKET), _lock: lock })
    }

    /// Passes a request that is waiting to `apply`.
    pub(crate) fn take_request(&self, apply: impl FnOnce(u8, Effect) -> Result<(), String>) {
        let Ok((mut stream, _)) = self.listener.accept() else { return };
        let refusal = read_injection(&stream)
            .map_err(|error| format!("the request cannot be read: {error}"))
            .and_then(|it| apply(it.gpu, parse_effect(&it.kind, &it.settings)?))
            .err();
        // A client that has gone does not need its answer.
        _ = stream.write_all(serde_json::json!(refusal).to_string().as_bytes());
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn read_injection(stream: &UnixStream) -> io::Result<Injection> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    Ok(serde_json::from_reader(stream.take(MAX_REQUEST_BYTES))?)
}
