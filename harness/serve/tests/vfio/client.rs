//! A virtual machine's end of the socket, written from the protocol's specification.

use std::fs::File;
use std::io::{ErrorKind, IoSlice, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use egpusim_machine::LinkPreset;
use egpusim_scenario::Scenario;
use egpusim_serve::vfio::Server;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tempfile::TempDir;

pub const VERSION: u16 = 1;
pub const DMA_MAP: u16 = 2;
pub const DMA_UNMAP: u16 = 3;
pub const REGION_READ: u16 = 9;
pub const REGION_WRITE: u16 = 10;
pub const DMA_WRITE: u16 = 12;

pub const ECAM: u32 = 0;
pub const LOW_BAR: u32 = 2;
pub const CONFIG: u32 = 7;

/// The server runs on the same thread, whenever the client waits.
pub struct Client {
    pub server: Server,
    pub stream: UnixStream,
    /// The bodies of the server's own DMA writes.
    pub writes: Vec<Vec<u8>>,
    inbox: Vec<u8>,
    folder: TempDir,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Body(Vec<u8>),
    Errno(u32),
    Closed,
}

pub fn message(command: u16, body: &[u8]) -> Vec<u8> {
    let size = 16 + body.len() as u32;
    [&[7, 0][..], &command.to_ne_bytes(), &size.to_ne_bytes(), &[0; 8], body].concat()
}

pub fn access(region: u32, offset: u64, count: u32) -> Vec<u8> {
    [&offset.to_ne_bytes()[..], &region.to_ne_bytes(), &count.to_ne_bytes()].concat()
}

pub fn ecam(bus: u64, device: u64, offset: u64) -> u64 {
    bus << 20 | device << 15 | offset
}

impl Client {
    pub fn new(link: LinkPreset) -> Self {
        let (folder, mut scenario) = (TempDir::new().unwrap(), Scenario::default());
        scenario.machine.link = link;
        let socket = folder.path().join("socket");
        let server = Server::start(&socket, &scenario, &Default::default(), None).unwrap();
        let stream = UnixStream::connect(socket).unwrap();
        let mut client = Self { server, stream, writes: Vec::new(), inbox: Vec::new(), folder };
        client.greet();
        client
    }

    pub fn reconnect(&mut self) {
        self.stream = UnixStream::connect(self.folder.path().join("socket")).unwrap();
        self.stream.set_nonblocking(true).unwrap();
        self.inbox.clear();
    }

    pub fn greet(&mut self) {
        self.stream.set_nonblocking(true).unwrap();
        let Answer::Body(body) = self.ask(VERSION, b"\0\0\x01\0{}\0") else { panic!("no version") };
        assert!(body.starts_with(b"\0\0\x01\0{\"capabilities\""));
    }

    pub fn send(&self, bytes: &[u8], file: Option<&File>) {
        let numbers = Vec::from_iter(file.map(File::as_raw_fd));
        let (rights, socket) = ([ControlMessage::ScmRights(&numbers)], self.stream.as_raw_fd());
        _ = sendmsg::<()>(
            socket,
            &[IoSlice::new(bytes)],
            &rights[..numbers.len()],
            MsgFlags::empty(),
            None,
        );
    }

    pub fn ask(&mut self, command: u16, body: &[u8]) -> Answer {
        self.send(&message(command, body), None);
        self.answer()
    }

    pub fn answer(&mut self) -> Answer {
        let word =
            |bytes: &[u8], at: usize| u32::from_ne_bytes(bytes[at..at + 4].try_into().unwrap());
        for _ in 0..100_000 {
            if self.inbox.len() >= 16 && self.inbox.len() >= word(&self.inbox, 4) as usize {
                let whole = Vec::from_iter(self.inbox.drain(..word(&self.inbox, 4) as usize));
                match word(&whole, 8) {
                    0x01 => return Answer::Body(whole[16..].into()),
                    0x21 => return Answer::Errno(word(&whole, 12)),
                    flags => {
                        assert_eq!((flags, &whole[2..4]), (0x10, &DMA_WRITE.to_ne_bytes()[..]))
                    }
                }
                self.writes.push(whole[16..].into());
                continue;
            }
            self.server.serve_for(Duration::from_micros(100));
            match self.stream.read_to_end(&mut self.inbox) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return Answer::Closed,
            }
        }
        panic!("the server neither answered nor hung up");
    }

    pub fn read(&mut self, region: u32, offset: u64) -> u32 {
        let Answer::Body(body) = self.ask(REGION_READ, &access(region, offset, 4)) else {
            panic!("refused")
        };
        u32::from_le_bytes(body[16..].try_into().unwrap())
    }

    pub fn write(&mut self, region: u32, offset: u64, value: u32) {
        let request = access(region, offset, 4);
        let answer = self.ask(REGION_WRITE, &[&request[..], &value.to_le_bytes()].concat());
        assert_eq!(answer, Answer::Body(request));
    }

    /// Reads until the hardware, which follows the wall clock, gives `wanted`.
    pub fn await_value(&mut self, region: u32, offset: u64, wanted: u32) {
        let has_come = (0..2_000).any(|_| {
            self.server.serve_for(Duration::from_millis(5));
            self.read(region, offset) == wanted
        });
        assert!(has_come, "{offset:#x} never read {wanted:#x}");
    }

    pub fn map(&mut self, file: Option<&File>, [offset, address, size]: [u64; 3]) -> Answer {
        let body = [32 | 3 << 32, offset, address, size].map(u64::to_ne_bytes).concat();
        self.send(&message(DMA_MAP, &body), file);
        self.answer()
    }

    pub fn unmap(&mut self, address: u64, size: u64) -> Answer {
        self.ask(DMA_UNMAP, &[24, address, size].map(u64::to_ne_bytes).concat())
    }
}

/// As QEMU's memory-backend-memfd makes it.
pub fn ram(bytes: u64) -> File {
    let file = File::from(memfd_create("ram", MFdFlags::MFD_ALLOW_SEALING).unwrap());
    file.set_len(bytes).unwrap();
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
    file
}
