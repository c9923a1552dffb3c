//! The socket loop. One driver has the machine at a time, and the next waits its turn.

use std::cell::{Cell, RefCell};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use egpusim_driver::Note;
use egpusim_scenario::Scenario;
use egpusim_sim::Span;
use egpusim_testbed::{Pace, Report, Rig, verdict};
use egpusim_trace::{Outputs, Recorder};

use crate::bus::computer::Computer;
use crate::bus::session::Session;
use crate::control::Control;

/// How often the server looks up from a socket.
const TICK: Duration = Duration::from_millis(10);

/// Why a server cannot start, or could not keep its trace.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not a loopback address; the protocol has no authentication, so use 127.0.0.1")]
    NotLoopback(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Trace(#[from] egpusim_trace::Error),
}

/// A machine that outside drivers can connect to.
pub struct Server {
    /// With the port that was picked, if 0 was asked for.
    pub address: SocketAddr,
    /// Where `egpusim inject` reaches it.
    control: Option<RefCell<Control>>,
    listener: TcpListener,
    computer: Computer,
    recorder: Recorder,
    last_tick: Cell<Instant>,
    has_injected: Cell<bool>,
}

impl Server {
    /// Listens, and powers the machine on. Setting `interrupted` makes [`Self::serve`] return.
    pub fn start(
        address: SocketAddr,
        scenario: &Scenario,
        outputs: &Outputs,
        control: Option<Control>,
        interrupted: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        if !address.ip().is_loopback() {
            return Err(Error::NotLoopback(address));
        }
        let listen = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        };
        let (address, listener) = listen().map_err(|error| Error::Listen(address, error))?;
        let recorder = Recorder::create(scenario, outputs)?;
        Ok(Self {
            address,
            control: control.map(RefCell::new),
            listener,
            computer: Computer::new(recorder.rig(scenario).power_on(), interrupted),
            recorder,
            last_tick: Cell::new(Instant::now()),
            has_injected: Cell::new(false),
        })
    }

    /// Serves one driver after another, until `is_done` says so or the server is interrupted.
    pub fn serve(&self, is_done: impl FnMut() -> bool) {
        // Until a driver comes, there is nobody for a fault to land on.
        self.rig().set_exit_time(self.rig().now());
        let is_done = RefCell::new(is_done);
        let goes_on = || !(self.computer.is_interrupted() || self.tick() && is_done.borrow_mut()());
        while goes_on() {
            match self.listener.accept() {
                Ok((stream, _)) => self.attend(&stream, &goes_on),
                Err(_) => std::thread::sleep(TICK),
            }
        }
    }

    /// Lets the faults that remain run out, and judges the run and the program that drove it.
    pub fn finish(self, program: verdict::Program) -> Result<Report, Error> {
        let rig = self.computer.rig;
        let ran_work = (0..rig.scenario().machine.gpus).any(|gpu| rig.traffic(gpu) != [0; 2]);
        let expect = rig.scenario().expect.clone();
        rig.settle();
        let mut report = rig.conclude(None);
        let program = verdict::Program { ran_work, needs_work: true, ..program };
        verdict::judge_program(&mut report, &expect, &program);
        self.recorder.finish(&report)?;
        Ok(report)
    }

    pub fn rig(&self) -> &Rig {
        &self.computer.rig
    }

    fn attend(&self, stream: &TcpStream, goes_on: &dyn Fn() -> bool) {
        let mut session = Session::new(&self.computer);
        let mut converse = || -> io::Result<std::convert::Infallible> {
            stream.set_nonblocking(false)?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(TICK))?;
            stream.set_write_timeout(Some(TICK))?;
            let mut output = Patient { stream, goes_on };
            let mut input = BufReader::with_capacity(1 << 16, output);
            loop {
                session.serve(&mut input, &mut output)?;
                if self.computer.is_interrupted() {
                    return Err(ErrorKind::ConnectionAborted.into());
                }
                self.tick();
            }
        };
        let Err(error) = converse();
        if error.kind() == ErrorKind::InvalidData {
            self.computer.slots[0].port.note(Note::Did(&format!("drops a driver: {error}")));
        }
        self.rig().set_exit_time(self.rig().now());
        if session.has_used_gpu() {
            self.computer.for_each_slot(async |slot| slot.reclaim().await);
        }
        self.recorder.flush();
    }

    /// Takes injected faults, at most once a [`TICK`], and says whether it was time to.
    fn tick(&self) -> bool {
        let elapsed = self.last_tick.get().elapsed();
        if elapsed < TICK {
            return false;
        }
        self.last_tick.set(Instant::now());
        let rig = self.rig();
        // An injected fault must end, and the bus come back, even while no driver asks anything.
        if self.has_injected.get() && rig.faults_are_pending() {
            let stride = Span::from(elapsed);
            rig.run_paced(Pace::Wall { level: rig.now() + stride, stride }, || false);
        }
        if self.control.as_ref().is_some_and(|control| control.borrow_mut().serve(rig)) {
            self.has_injected.set(true);
        }
        true
    }
}

/// A stream that waits for its peer only as long as the server goes on.
#[derive(Clone, Copy)]
struct Patient<'a> {
    stream: &'a TcpStream,
    goes_on: &'a dyn Fn() -> bool,
}

impl Patient<'_> {
    fn retry(self, mut act: impl FnMut(&TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match act(self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && (self.goes_on)() => {}
                result => return result,
            }
        }
    }
}

impl Read for Patient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|mut stream| stream.read(buffer))
    }
}

impl Write for Patient<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.retry(|mut stream| stream.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
