//! A server on a thread of its own, and a client for it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use egpusim_scenario::{Folder, Scenario};
use egpusim_serve::bus::{Address, Server};
use egpusim_serve::control::Control;
use egpusim_serve::daemon::Home;
use egpusim_spec::nvidia::{falcon, regs};
use egpusim_testbed::Report;
use egpusim_trace::Outputs;
use tempfile::TempDir;

pub const PROBE: u8 = 0;
pub const MAP_BAR: u8 = 1;
pub const MAP_SYSMEM_FD: u8 = 2;
pub const CFG_READ: u8 = 3;
pub const RESET: u8 = 5;
pub const MMIO_READ: u8 = 6;
pub const MMIO_WRITE: u8 = 7;
pub const MAP_SYSMEM: u8 = 8;
pub const SYSMEM_READ: u8 = 9;
pub const SYSMEM_WRITE: u8 = 10;
pub const PING: u8 = 12;

pub struct Served {
    pub home: TempDir,
    address: Address,
    interrupted: Arc<AtomicBool>,
    thread: JoinHandle<Report>,
}

impl Served {
    pub fn start(scenario: &str) -> Self {
        Self::start_at("127.0.0.1:0".parse().unwrap(), scenario)
    }

    pub fn start_at(wanted: Address, scenario: &str) -> Self {
        let folder = Folder { path: Path::new("."), stored: None };
        let scenario = Scenario::parse(scenario, Path::new("test.toml"), folder).unwrap();
        let (home, interrupted) = (TempDir::new().unwrap(), Arc::<AtomicBool>::default());
        let (control, flag) =
            (Control::listen(&Home::at(home.path()).unwrap()).unwrap(), interrupted.clone());
        let (sender, address) = mpsc::channel();
        let thread = thread::spawn(move || {
            let server =
                Server::start(wanted, &scenario, &Outputs::default(), Some(control), flag).unwrap();
            sender.send(server.address.clone()).unwrap();
            server.serve(|| false);
            server.finish(Default::default()).unwrap()
        });
        Self { home, address: address.recv().unwrap(), interrupted, thread }
    }

    pub fn connect(&self) -> Client {
        let Address::Tcp(address) = self.address else { panic!("the server has no TCP port") };
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Client(stream)
    }

    pub fn connect_unix(&self) -> Client<UnixStream> {
        let Address::Unix(path) = &self.address else { panic!("the server has no Unix socket") };
        let stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Client(stream)
    }

    /// Stops the server, whose invariants must have held.
    pub fn finish(self) -> Report {
        self.interrupted.store(true, Ordering::Relaxed);
        let report = self.thread.join().unwrap();
        assert_eq!(report.violations, [], "{report}");
        report
    }
}

pub struct Client<S = TcpStream>(pub S);

pub fn frame(command: u8, target: u32, arguments: [u64; 3]) -> Vec<u8> {
    [
        &[command, 0, 0, 0, 0][..],
        &target.to_le_bytes(),
        arguments.map(u64::to_le_bytes).as_flattened(),
    ]
    .concat()
}

impl<S: Read + Write> Client<S> {
    pub fn send(&mut self, command: u8, target: u32, arguments: [u64; 3], payload: &[u8]) {
        self.0.write_all(&[&frame(command, target, arguments), payload].concat()).unwrap();
    }

    pub fn bytes(&mut self, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn reply(&mut self) -> Result<[u64; 2], String> {
        let bytes = self.bytes(17);
        let results = [1, 9].map(|at| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap()));
        if bytes[0] == 0 {
            Ok(results)
        } else {
            Err(String::from_utf8(self.bytes(results[0])).unwrap())
        }
    }

    pub fn call(
        &mut self,
        command: u8,
        target: u32,
        first: u64,
        second: u64,
    ) -> Result<[u64; 2], String> {
        self.send(command, target, [first, second, 0], &[]);
        self.reply()
    }

    /// The list of NVIDIA's display devices.
    pub fn probe(&mut self) -> Result<String, String> {
        self.send(PROBE, 0, [3, 8, 0x10de], &[0; 8]);
        self.reply().map(|[len, _]| String::from_utf8(self.bytes(len)).unwrap())
    }

    pub fn read(&mut self, command: u8, target: u32, offset: u64, len: u64) -> Vec<u8> {
        assert_eq!(self.call(command, target, offset, len), Ok([len, 0]));
        self.bytes(len)
    }

    pub fn write(&mut self, command: u8, target: u32, offset: u64, data: &[u8]) {
        self.send(command, target, [offset, data.len() as u64, 0], data);
    }

    pub fn register(&mut self, offset: u64) -> u32 {
        u32::from_le_bytes(self.read(MMIO_READ, 0, offset, 4).try_into().unwrap())
    }

    /// Gives the handle and the list of pages.
    pub fn map(&mut self, bytes: u64) -> Result<(u32, Vec<u8>), String> {
        self.call(MAP_SYSMEM, 0, bytes, 1).map(|[len, handle]| (handle as u32, self.bytes(len)))
    }

    /// Takes the first step of a boot, after which the GPU is warm.
    pub fn run_fwsec(&mut self) {
        self.write(MMIO_WRITE, 0, falcon::GSP + falcon::CPUCTL, &falcon::START.to_le_bytes());
    }

    pub fn is_warm(&mut self) -> bool {
        self.register(regs::WPR2_HIGH) != 0
    }

    pub fn is_closed(&mut self) -> bool {
        matches!(self.0.read(&mut [0]), Ok(0))
    }
}
