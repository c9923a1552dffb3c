//! The loop that keeps a machine level with its guest. One guest has it at a time.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use egpusim_driver::{Cause, Note, Port, State};
use egpusim_machine::Fault;
use egpusim_scenario::Scenario;
use egpusim_sim::Span;
use egpusim_spec::host::BusAddr;
use egpusim_spec::port::{HostEvent, MSI_ADDRESS, PortId};
use egpusim_testbed::{Pace, ProblemKind, Report, Rig};
use egpusim_trace::{Outputs, Recorder};
use nix::poll::{PollFd, PollFlags};

use crate::control::Control;
use crate::daemon::Socket;
use crate::vfio::Windows;
use crate::vfio::clock::GuestClock;
use crate::vfio::connection::Connection;
use crate::wire::{self, Wire};

/// The machine may run this far ahead of the guest, for the host cannot sleep so briefly.
const LEAD: Span = Span::micros(200);
/// A guest that is further ahead than this could take slow hardware for dead. The shortest of
/// Linux's time-outs that we meet is 100 ms, for a Thunderbolt control packet.
const MOST_LAG: Span = Span::millis(20);
/// How long the machine runs before the socket is looked at again.
const SLICE: Duration = Duration::from_millis(1);
/// How long a guest that cannot be stopped is kept waiting for the machine to catch up.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const MOST_BACKLOG: usize = 1 << 16;
const PINNING: Fault = Fault::PinnedPressure { leave_bytes: 0 };
const TICK: Duration = Duration::from_millis(10);

pub const UNREPEATABLE: &str =
    "a guest keeps its own clock, so this run will not repeat to the bit";

/// Why a server cannot start, or could not keep its trace.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {}: {}", .0.display(), .1)]
    Listen(PathBuf, io::Error),
    #[error(transparent)]
    Trace(#[from] egpusim_trace::Error),
}

/// A machine that QEMU can connect to.
pub struct Server {
    // Dropped before the rig, whose bus it unmaps from.
    connection: Option<Connection>,
    pub rig: Rig,
    pub windows: Windows,
    /// Why each guest that was sent away was.
    pub complaints: Vec<String>,
    recorder: Recorder,
    socket: Socket,
    control: Option<Control>,
    clock: GuestClock,
    /// Whether requests wait while the machine is behind.
    holds_requests: bool,
    /// MSIs that have reached the root complex.
    interrupts: Rc<RefCell<Vec<(BusAddr, u32)>>>,
}

impl Server {
    /// Listens, for this user alone, and powers the machine on.
    pub fn start(
        socket: &Path,
        scenario: &Scenario,
        outputs: &Outputs,
        control: Option<Control>,
    ) -> Result<Self, Error> {
        let socket = Socket::listen(socket).map_err(|error| Error::Listen(socket.into(), error))?;
        let recorder = Recorder::create(scenario, outputs)?;
        let rig = recorder.rig(scenario).power_on();
        let server = Self {
            connection: None,
            windows: Windows::of(&rig),
            complaints: Vec::new(),
            clock: GuestClock::starting_at(rig.now()),
            rig,
            recorder,
            socket,
            control,
            holds_requests: false,
            interrupts: Rc::default(),
        };
        for port in server.ports() {
            let platform = port.platform.clone();
            platform.spawn(Box::pin(take_interrupts(port, server.interrupts.clone())));
        }
        Ok(server)
    }

    pub fn ports(&self) -> impl Iterator<Item = Port> + use<> {
        let platform = self.rig.platform();
        (0..platform.port_count())
            .map(move |id| Port { platform: platform.clone(), id: PortId(id) })
    }

    /// The bytes that have been copied, by DMA or by the guest's CPU.
    pub fn copied_bytes(&self) -> u64 {
        let dma = self.ports().map(|port| self.rig.machine().counters(port.id));
        let streamed = self.connection.as_ref().map_or(0, |it| it.streamed_bytes);
        streamed + dma.map(|it| it.bytes_to_gpu + it.bytes_to_host).sum::<u64>()
    }

    /// Whether the guest's clock has left the machine's behind, so that the guest should be stopped.
    pub fn is_behind(&self) -> bool {
        self.clock.now() - self.rig.now() > MOST_LAG
    }

    pub fn has_caught_up(&self) -> bool {
        self.rig.now() >= self.clock.now()
    }

    /// The guest's clock has been stopped, or started again.
    pub fn set_guest_running(&mut self, is_running: bool) {
        self.clock.set_running(is_running);
    }

    /// Serves the guest for a while, then takes any fault that has been injected.
    pub fn serve_for(&mut self, span: Duration) {
        let end = Instant::now() + span;
        loop {
            self.catch_up();
            let is_idle = self.exchange().unwrap_or_else(|error| self.hang_up(&error));
            let Some(left) = end.checked_duration_since(Instant::now()) else { break };
            if is_idle {
                self.sleep(left);
            }
        }
        if let Some(control) = &mut self.control {
            control.serve(&self.rig);
        }
    }

    /// Serves guests that we did not start, until `is_done`, and judges what the hardware saw.
    pub fn serve_strangers(
        mut self,
        is_done: impl Fn() -> bool,
        complain: impl Fn(&str),
    ) -> Result<Report, Error> {
        self.holds_requests = true;
        let (mut connected, mut level_at) = (vec![false; self.ports().count()], Instant::now());
        let mut attended_at = self.rig.now();
        while !is_done() {
            self.serve_for(TICK);
            for complaint in self.complaints.drain(..) {
                complain(&complaint);
            }
            if !self.is_behind() {
                level_at = Instant::now();
            } else if level_at.elapsed() > LONGEST_HOLD {
                self.clock = GuestClock::starting_at(self.rig.now());
            }
            if self.connection.is_some() {
                attended_at = self.rig.now();
            }
            for (port, is_connected) in self.ports().zip(&mut connected) {
                self.follow_gpu(&port, is_connected);
            }
        }
        self.rig.set_exit_time(attended_at);
        let has_found_gpu = self.rig.report().gpus.iter().any(|gpu| gpu.started_at.is_some());
        self.finish(|report| {
            let unseen = "the guest's log was not seen, so nothing checked what its kernel did";
            report.notes.push(unseen.into());
            if !has_found_gpu && report.faults_landed() == 0 {
                report.problems.push(ProblemKind::Work.because("no guest found the GPU"));
            }
        })
    }

    /// Stops the machine's clock and its DMA, so that nothing counts of how the guest is shut down.
    /// Requests are still answered, as by a device that has gone.
    pub fn end_run(&mut self) {
        self.clock.set_running(false);
        if let Some(connection) = &mut self.connection {
            connection.detach();
        }
    }

    /// Judges the run. `judge` adds what is known of the guest.
    pub fn finish(mut self, judge: impl FnOnce(&mut Report)) -> Result<Report, Error> {
        self.hang_up(&ErrorKind::UnexpectedEof.into());
        let mut report = self.rig.conclude(None);
        report.notes.push(UNREPEATABLE.into());
        if report.faults.iter().any(|fault| fault.kind == <&str>::from(PINNING)) {
            let text = "the pinned-pressure fault cannot land: a guest pins memory of its own";
            report.problems.push(ProblemKind::Fault.because(text));
        }
        judge(&mut report);
        self.recorder.finish(&report)?;
        Ok(report)
    }

    /// With no word from inside a guest, its GPU counts as connected once it has enabled it.
    fn follow_gpu(&self, port: &Port, is_connected: &mut bool) {
        let is_enabled = self.rig.machine().probe(port.id).sensor_reachable;
        if is_enabled && !*is_connected {
            port.note(Note::State(State::Connected, None));
            *is_connected = true;
        } else if !is_enabled && *is_connected && self.was_lost(port.id) {
            port.note(Note::State(State::Disconnected, Some(Cause::UnexpectedDisconnect)));
            *is_connected = false;
        }
    }

    /// A guest resets links of its own accord too.
    fn was_lost(&self, port: PortId) -> bool {
        self.rig.last_fault_time().is_some() && !self.rig.machine().probe(port).links_up
    }

    /// Whether the guest's next request must wait, as a CPU does for a link that takes no more.
    fn is_holding(&self) -> bool {
        let is_attached = self.connection.as_ref().is_some_and(|it| !it.is_detached);
        let is_full = is_attached && self.rig.machine().backlog() > MOST_BACKLOG;
        is_full || (self.holds_requests && self.is_behind())
    }

    fn catch_up(&mut self) {
        let (began, now) = (Instant::now(), self.clock.now());
        let is_waiting = |connection: &mut Option<Connection>| {
            connection.as_mut().is_some_and(Connection::is_waiting)
        };
        let was_waiting = is_waiting(&mut self.connection);
        let next = self.rig.next_time();
        let level = if was_waiting {
            now + LEAD * 2
        } else if next <= now + LEAD {
            now.max(next)
        } else {
            now
        };
        let is_answered = |connection: &mut _| was_waiting && !is_waiting(connection);
        self.rig.run_paced(Pace::Wall { level, stride: Span::millis(1) }, || {
            is_answered(&mut self.connection) || began.elapsed() > SLICE
        });
    }

    /// Sends what is ready, and serves one request. Says whether there was none to serve.
    fn exchange(&mut self) -> io::Result<bool> {
        let is_held = self.is_holding();
        let interrupts = self.interrupts.take();
        let Some(connection) = &mut self.connection else {
            if let Ok((stream, _)) = self.socket.listener.accept() {
                self.connection =
                    Some(Connection::new(Wire::new(stream)?, &self.rig, self.windows));
            }
            return Ok(true);
        };
        for (address, data) in interrupts {
            connection.interrupt(address, data);
        }
        let is_waiting = connection.is_waiting();
        connection.wire.flush()?;
        // A client that reads no replies gets no more of them.
        if is_waiting || is_held || !connection.wire.is_flushed() {
            return connection.wire.check_open().map(|()| true);
        }
        Ok(!connection.serve_next(&self.rig)?)
    }

    /// Waits for the guest, or for the hardware's next event.
    fn sleep(&mut self, longest: Duration) {
        let until_next = self.rig.next_time() - (self.clock.now() + LEAD);
        let (limit, is_held) = (longest.min(until_next.into()), self.is_holding());
        let Some(connection) = &mut self.connection else {
            let listener = PollFd::new(self.socket.listener.as_fd(), PollFlags::POLLIN);
            return wire::wait(&mut [listener], limit);
        };
        let wants_input = !is_held && !connection.is_waiting() && connection.wire.is_flushed();
        if !limit.is_zero() {
            wire::wait(&mut [connection.wire.interest(wants_input)], limit);
        }
        if wants_input && let Err(error) = connection.wire.fill() {
            self.hang_up(&error);
        }
    }

    fn hang_up(&mut self, error: &io::Error) -> bool {
        if let Some(mut connection) = self.connection.take() {
            connection.quiesce();
        }
        if error.kind() == ErrorKind::InvalidData {
            self.complaints.push(format!("a guest was sent away: {error}"));
        }
        self.recorder.flush();
        true
    }
}

async fn take_interrupts(port: Port, interrupts: Rc<RefCell<Vec<(BusAddr, u32)>>>) {
    loop {
        let message = match port.platform.next_event(port.id).await {
            HostEvent::Interrupt(data) => (MSI_ADDRESS, data),
            HostEvent::Message { address, data } => (address, data),
            // QEMU's IOMMU cannot be told of a fault, and a guest does not sleep with the link.
            _ => continue,
        };
        interrupts.borrow_mut().push(message);
    }
}
