//! Lines of text to and from one of QEMU's character devices.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

/// Longer lines are split.
const LONGEST_LINE: usize = 64 << 10;

/// Two named pipes. QEMU writes a byte at a time, which a pipe joins and a socket would not.
pub struct Channel {
    to_guest: File,
    from_guest: File,
    unfinished: Vec<u8>,
}

impl Channel {
    /// Makes the pipes that `-chardev pipe,path=PATH` opens.
    pub fn create(path: &Path) -> io::Result<Self> {
        let pipe = |ending| {
            let path = path.with_extension(ending);
            mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
            // With both ends open, neither waits for QEMU or sees it go.
            File::options().read(true).write(true).custom_flags(O_NONBLOCK).open(path)
        };
        Ok(Self { to_guest: pipe("in")?, from_guest: pipe("out")?, unfinished: Vec::new() })
    }

    pub fn send(&mut self, line: &str) -> io::Result<()> {
        self.to_guest.write_all(format!("{line}\n").as_bytes())
    }

    /// The bytes that have come since the last call.
    pub fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match (&self.from_guest).take(LONGEST_LINE as u64).read_to_end(&mut bytes) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(bytes),
        }
    }

    /// The lines that have been finished since the last call.
    pub fn lines(&mut self) -> io::Result<Vec<String>> {
        let bytes = self.bytes()?;
        self.unfinished.extend(bytes);
        let overlong = if self.unfinished.len() > LONGEST_LINE { self.unfinished.len() } else { 0 };
        let end = memchr::memrchr(b'\n', &self.unfinished).map_or(overlong, |at| at + 1);
        let finished = Vec::from_iter(self.unfinished.drain(..end));
        Ok(String::from_utf8_lossy(&finished).lines().map(String::from).collect())
    }
}
