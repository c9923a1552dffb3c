//! Where the server listens: a TCP port on loopback, or a Unix socket, which can also pass descriptors.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{AddrParseError, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::daemon::Socket;

/// Where a driver finds a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// Text that is meant as a TCP address, and is none.
#[derive(Debug, thiserror::Error)]
#[error("{0}; give 127.0.0.1:PORT, or a socket's path such as ./gpu.sock")]
pub struct BadAddress(AddrParseError);

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let is_numeric = text.chars().all(|it| it.is_ascii_digit() || it == '.');
        if text.contains('/') || !(text.contains(':') || is_numeric) {
            return Ok(Self::Unix(text.into()));
        }
        text.parse().map(Self::Tcp).map_err(BadAddress)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

impl Address {
    /// Whether only this computer can reach it.
    pub fn is_local(&self) -> bool {
        !matches!(self, Self::Tcp(address) if !address.ip().is_loopback())
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(Socket),
}

impl Listener {
    /// Also gives the address, with the port that was picked if 0 was asked for.
    pub fn bind(address: &Address) -> io::Result<(Self, Address)> {
        match address {
            Address::Tcp(address) => {
                let listener = TcpListener::bind(address)?;
                listener.set_nonblocking(true)?;
                let address = Address::Tcp(listener.local_addr()?);
                Ok((Self::Tcp(listener), address))
            }
            Address::Unix(path) => Ok((Self::Unix(Socket::listen(path)?), address.clone())),
        }
    }

    /// The next driver, if one is waiting. Its reads and writes give up after `patience`.
    pub fn accept(&self, patience: Duration) -> io::Result<Stream> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept()?;
                stream.set_nonblocking(false)?;
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(patience))?;
                stream.set_write_timeout(Some(patience))?;
                Ok(Stream::Tcp(stream))
            }
            Self::Unix(socket) => {
                let (stream, _) = socket.listener.accept()?;
                stream.set_nonblocking(false)?;
                stream.set_read_timeout(Some(patience))?;
                stream.set_write_timeout(Some(patience))?;
                Ok(Stream::Unix(stream))
            }
        }
    }
}

pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// A stream that waits for its peer only as long as the server goes on.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub stream: &'a Stream,
    pub goes_on: &'a dyn Fn() -> bool,
}

impl Peer<'_> {
    pub fn takes_files(&self) -> bool {
        matches!(self.stream, Stream::Unix(_))
    }

    /// Sends `bytes`, and with the first of them any `file`.
    pub fn send(&mut self, bytes: &[u8], file: Option<&File>) -> io::Result<()> {
        let mut sent = 0;
        if let (Some(file), Stream::Unix(stream)) = (file, self.stream) {
            let (socket, numbers) = (stream.as_raw_fd(), [file.as_raw_fd()]);
            let (bytes, rights) = ([IoSlice::new(bytes)], [ControlMessage::ScmRights(&numbers)]);
            sent = self
                .retry(|| Ok(sendmsg::<()>(socket, &bytes, &rights, MsgFlags::empty(), None)?))?;
        }
        self.write_all(&bytes[sent..])
    }

    fn retry(self, mut act: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match act() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && (self.goes_on)() => {}
                result => return result,
            }
        }
    }
}

impl Read for Peer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|| match self.stream {
            Stream::Tcp(stream) => (&*stream).read(buffer),
            Stream::Unix(stream) => (&*stream).read(buffer),
        })
    }
}

impl Write for Peer<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.retry(|| match self.stream {
            Stream::Tcp(stream) => (&*stream).write(buffer),
            Stream::Unix(stream) => (&*stream).write(buffer),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
