//! One end of a socket that never blocks. It carries descriptors, and either frames, each after its
//! length, or another protocol's bytes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::pollfd;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

const READ_BYTES: usize = 64 << 10;
/// More than any system puts in one message, so none is cut off and left open.
const DESCRIPTOR_ROOM: usize = 1024;
/// A client sends one at a time.
const MOST_DESCRIPTORS: usize = 4;
/// A C program may not have set SIGPIPE aside.
const QUIETLY: MsgFlags = MsgFlags::from_bits_retain(nix::libc::MSG_NOSIGNAL);

pub struct Wire {
    stream: UnixStream,
    inbox: VecDeque<u8>,
    outbox: VecDeque<u8>,
    /// Each with how many bytes of the inbox had come by the time that it did.
    received: VecDeque<(usize, OwnedFd)>,
    to_send: Option<OwnedFd>,
    buffer: Vec<u8>,
    control: Vec<u8>,
}

impl Wire {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            inbox: VecDeque::new(),
            outbox: VecDeque::new(),
            received: VecDeque::new(),
            to_send: None,
            buffer: vec![0; READ_BYTES],
            control: nix::cmsg_space!([RawFd; DESCRIPTOR_ROOM]),
        })
    }

    pub fn queue(&mut self, frame: &[u8]) {
        self.outbox.extend(&(frame.len() as u32).to_le_bytes());
        self.outbox.extend(frame);
    }

    pub fn queue_bytes(&mut self, bytes: &[u8]) {
        self.outbox.extend(bytes);
    }

    /// Sends a descriptor, to arrive no later than the next frame that is queued.
    pub fn enclose(&mut self, descriptor: OwnedFd) {
        self.to_send = Some(descriptor);
    }

    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty()
    }

    /// Sends as much as the other end has room for.
    pub fn flush(&mut self) -> io::Result<()> {
        while !self.is_flushed() {
            let numbers = Vec::from_iter(self.to_send.iter().map(AsRawFd::as_raw_fd));
            let rights = [ControlMessage::ScmRights(&numbers)];
            let bytes = [IoSlice::new(self.outbox.as_slices().0)];
            let socket = self.stream.as_raw_fd();
            match sendmsg::<()>(socket, &bytes, &rights[..numbers.len()], QUIETLY, None) {
                Ok(sent) => drop((self.outbox.drain(..sent), self.to_send.take())),
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Reads once, and says whether there was anything. Fails once the other end has gone.
    pub fn fill(&mut self) -> io::Result<bool> {
        let (socket, mut into) = (self.stream.as_raw_fd(), [IoSliceMut::new(&mut self.buffer)]);
        let message =
            match recvmsg::<()>(socket, &mut into, Some(&mut self.control), MsgFlags::empty()) {
                Err(Errno::EAGAIN | Errno::EINTR) => return Ok(false),
                message => message?,
            };
        let (len, place) = (message.bytes, self.inbox.len() + message.bytes);
        for control in message.cmsgs()? {
            if let ControlMessageOwned::ScmRights(numbers) = control {
                self.received.extend(numbers.into_iter().map(|number| (place, adopt(number))));
            }
        }
        self.inbox.extend(&self.buffer[..len]);
        match len {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ if self.received.len() > MOST_DESCRIPTORS => Err(garbage("too many descriptors")),
            _ => Ok(true),
        }
    }

    /// The next frame, if all of it has been read.
    pub fn take_frame(&mut self, most_bytes: usize) -> io::Result<Option<Vec<u8>>> {
        let Some((length, rest)) = self.inbox.make_contiguous().split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*length) as usize;
        if length > most_bytes {
            return Err(garbage(format!("a message of {length} bytes")));
        }
        let frame = rest.get(..length).map(<[u8]>::to_vec);
        if frame.is_some() {
            self.inbox.drain(..size_of::<u32>() + length);
        }
        Ok(frame)
    }

    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.received.pop_front().map(|(_, descriptor)| descriptor)
    }

    /// What has been read, and not yet taken.
    pub fn unread(&mut self) -> &[u8] {
        self.inbox.make_contiguous()
    }

    /// The next `len` bytes, if they have all been read, and the descriptors that came with them.
    /// A read stops at the bytes that descriptors were sent with, which tells whose they are.
    pub fn take_bytes(&mut self, len: usize) -> Option<(Vec<u8>, Vec<OwnedFd>)> {
        let bytes = self.unread().get(..len)?.to_vec();
        self.inbox.drain(..len);
        let own = self.received.partition_point(|&(place, _)| place <= len);
        let descriptors = self.received.drain(..own).map(|(_, descriptor)| descriptor).collect();
        for (place, _) in &mut self.received {
            *place -= len;
        }
        Some((bytes, descriptors))
    }

    /// What to wait for: room if there is something to send, and input if it is wanted.
    pub fn interest(&self, wants_input: bool) -> PollFd<'_> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::POLLIN, wants_input);
        flags.set(PollFlags::POLLOUT, !self.is_flushed());
        PollFd::new(self.as_fd(), flags)
    }

    /// Fails if the other end has gone, whatever it has left unread.
    pub fn check_open(&self) -> io::Result<()> {
        let mut socket = [PollFd::new(self.as_fd(), PollFlags::POLLHUP)];
        wait(&mut socket, Duration::ZERO);
        if socket[0].any() == Some(true) { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    pub fn hang_up(&self) {
        _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// Waits for any of `sockets`, for a signal, or for `limit` rounded up to a millisecond.
pub fn wait(sockets: &mut [PollFd<'_>], limit: Duration) {
    // Whatever went wrong, the next read or write says so.
    _ = poll(sockets, timeout(limit));
}

/// As [`wait`], for input on `bell` or for events on a socket that another thread owns. That thread
/// must ring the bell before it closes the socket. A copy of the socket would be simpler, but a
/// forked child would inherit it, and hide its parent's death.
#[allow(unsafe_code, reason = "process control")]
pub fn wait_unowned(bell: BorrowedFd<'_>, socket: Option<(RawFd, PollFlags)>, limit: Duration) {
    let entry = |(fd, events): (RawFd, PollFlags)| pollfd { fd, events: events.bits(), revents: 0 };
    let bell = (bell.as_raw_fd(), PollFlags::POLLIN);
    let mut entries = Vec::from_iter([bell].into_iter().chain(socket).map(entry));
    // SAFETY: the entries are ours. A stale number is only looked at, and the bell has rung by then.
    unsafe { nix::libc::poll(entries.as_mut_ptr(), entries.len() as _, timeout(limit).into()) };
}

fn timeout(limit: Duration) -> PollTimeout {
    PollTimeout::try_from(limit.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX)
}

/// What the other end sent makes no sense.
pub fn garbage(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

#[allow(unsafe_code, reason = "the system hands over shared memory as a bare number")]
fn adopt(number: RawFd) -> OwnedFd {
    // SAFETY: the system has just opened it for this process, and nothing else knows it.
    unsafe { OwnedFd::from_raw_fd(number) }
}
