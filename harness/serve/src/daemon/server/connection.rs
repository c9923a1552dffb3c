//! One client's socket. A client that breaks the protocol is dropped, and one that does not read
//! is told nothing more until it does.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::poll::PollFd;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Uid;

use super::Machine;
use super::pace::Demand;
use super::report::Reporter;
use super::session::Session;
use crate::daemon::protocol::{GREETING, Message, encode};
use crate::wire::{Wire, garbage};

pub const LOG: &str = "egpusim_serve::daemon::clients";

const MOST_GREETING_BYTES: usize = 256;
/// A launch, the largest message, has 32 KiB of arguments at most.
const MOST_MESSAGE_BYTES: usize = 256 << 10;
/// With so many requests open or answers unread, a client's next ones wait in its socket.
const MOST_OPEN_REQUESTS: usize = 1 << 16;
/// How long a client that is measuring may keep time standing still.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(2);

pub struct Connection {
    wire: Wire,
    session: Rc<Session>,
    /// Present once the client has greeted.
    reporter: Option<Reporter>,
    updates_sent: u64,
    measurement: Option<Measurement>,
}

#[derive(Clone, Copy)]
enum Measurement {
    /// The client has had something to do since this instant.
    Computing(Instant),
    Waiting,
}

impl Connection {
    pub(super) fn new(stream: UnixStream, machine: &Rc<Machine>) -> io::Result<Self> {
        let (user, pid) = peer(&stream)?;
        if user != Uid::effective() && !user.is_root() {
            return Err(io::Error::other(format!("it belongs to user {user}")));
        }
        let (wire, session) = (Wire::new(stream)?, Session::new(machine, pid as u32));
        Ok(Self { wire, session, reporter: None, updates_sent: 0, measurement: None })
    }

    pub fn is_stranger(&self) -> bool {
        self.reporter.is_none()
    }

    pub fn interest(&self) -> PollFd<'_> {
        self.wire.interest(self.session.backlog() < MOST_OPEN_REQUESTS)
    }

    pub fn demand(&self) -> Demand {
        match self.measurement {
            Some(Measurement::Computing(since)) if since.elapsed() < LONGEST_STANDSTILL => {
                Demand::Standstill
            }
            Some(Measurement::Waiting) => Demand::Measurement,
            _ if self.session.is_waiting() => Demand::Progress,
            _ => Demand::Nothing,
        }
    }

    /// Reads once, and starts on each whole message.
    pub fn listen(&mut self) -> io::Result<()> {
        if self.session.backlog() >= MOST_OPEN_REQUESTS {
            return self.wire.check_open();
        }
        self.wire.fill()?;
        if self.is_stranger() {
            let Some(greeting) = self.wire.take_frame(MOST_GREETING_BYTES)? else { return Ok(()) };
            self.greet(&greeting)?;
        }
        while let Some(frame) = self.wire.take_frame(MOST_MESSAGE_BYTES)? {
            self.take(postcard::from_bytes(&frame).map_err(garbage)?)?;
        }
        Ok(())
    }

    fn greet(&mut self, greeting: &[u8]) -> io::Result<()> {
        self.wire.queue(GREETING.as_bytes());
        self.wire.flush()?;
        if greeting != GREETING.as_bytes() {
            return Err(garbage(format!("the greeting `{}`", greeting.escape_ascii())));
        }
        tracing::debug!(target: LOG, "process {} attaches", self.session.pid);
        self.reporter = Some(Reporter::new(self.session.machine.driver.gpu_count()));
        Ok(())
    }

    fn take(&mut self, message: Message) -> io::Result<()> {
        match message {
            Message::Request(id, request) => {
                return self.session.serve(id, request, || self.wire.take_descriptor());
            }
            Message::Forget(id) => self.session.forget(id),
            Message::Free { space, address } => self.session.space(space)?.free(address),
            Message::Note(gpu, remark) => self.session.note(gpu, &remark)?,
            Message::Measure(on) => {
                self.measurement = on.then(|| Measurement::Computing(Instant::now()));
            }
            Message::Waiting(updates_seen) if updates_seen == self.updates_sent => {
                self.measurement = self.measurement.and(Some(Measurement::Waiting));
            }
            Message::Waiting(_) => {}
        }
        Ok(())
    }

    /// Sends an update if there is news, and the last one has gone.
    pub fn tell(&mut self) -> io::Result<()> {
        self.wire.flush()?;
        let reporter = self.reporter.as_mut().filter(|_| self.wire.is_flushed());
        let Some(update) = reporter.and_then(|it| it.news(&self.session)) else { return Ok(()) };
        self.wire.queue(&encode(&update));
        self.updates_sent += 1;
        if let Some(measurement @ Measurement::Waiting) = &mut self.measurement {
            *measurement = Measurement::Computing(Instant::now());
        }
        self.wire.flush()
    }

    /// Frees all that the client held.
    pub fn close(&self, why: &io::Error) {
        let (pid, spaces) = (self.session.pid, self.session.end());
        if why.kind() == ErrorKind::InvalidData {
            tracing::warn!(target: LOG, "process {pid} is dropped for sending garbage: {why}");
        } else if spaces > 0 {
            tracing::info!(target: LOG, "process {pid} has gone; what it held is freed");
        } else if !self.is_stranger() {
            tracing::debug!(target: LOG, "process {pid} has gone");
        }
    }
}

#[cfg(target_os = "linux")]
fn peer(stream: &UnixStream) -> io::Result<(Uid, i32)> {
    let credentials = getsockopt(stream, sockopt::PeerCredentials)?;
    Ok((credentials.uid().into(), credentials.pid()))
}

#[cfg(not(target_os = "linux"))]
fn peer(stream: &UnixStream) -> io::Result<(Uid, i32)> {
    Ok((nix::unistd::getpeereid(stream)?.0, getsockopt(stream, sockopt::LocalPeerPid)?))
}
