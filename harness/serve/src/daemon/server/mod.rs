//! The machine's process. One thread runs the hardware and the driver, and never waits for a client.

mod channel;
mod connection;
mod pace;
mod report;
mod session;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use connection::Connection;
use egpusim_admin::Settings;
use egpusim_driver::{Driver, Policy};
use egpusim_scenario::{Milestone, Scenario};
use egpusim_sim::{Span, Trace};
use egpusim_testbed::Testbed;
use nix::poll::{PollFd, PollFlags};
use pace::Pace;
use session::Session;

use crate::daemon::home::SOCKET;
use crate::daemon::{Error, Home, Logbook, wire};

const MOST_CLIENTS: usize = 200;
/// How often the machine looks whether its socket is still there.
const HOME_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Simulated time is 64 bits of picoseconds, which last 213 days.
const LONGEST_LIFE: Span = Span::secs(200 * 24 * 3600);

/// What all clients share.
struct Machine {
    home: Home,
    scenario: Scenario,
    testbed: Testbed,
    driver: Driver,
    sessions: RefCell<Vec<Weak<Session>>>,
    /// How many answers there have been, to any client.
    answered: Cell<u64>,
}

pub struct Server {
    machine: Rc<Machine>,
    listener: UnixListener,
    /// Which file the socket is.
    inode: u64,
    connections: Vec<Connection>,
    pace: Pace,
}

impl Machine {
    /// Powers on, and connects every GPU that can be.
    fn start(home: &Home, scenario: &Scenario, settings: Settings) -> Self {
        let scenario = Scenario { policy: policy(scenario.policy, settings), ..scenario.clone() };
        let trace = Trace::default();
        trace.attach(Rc::new(RefCell::new(Logbook)));
        let testbed = Testbed::new(&scenario, trace);
        let driver = Driver::new(testbed.platform(), scenario.policy);
        for gpu in driver.gpus() {
            let gpu = gpu.clone();
            testbed.platform().spawn(Box::pin(async move { _ = gpu.connect().await }));
        }
        for (index, gpu) in driver.gpus().iter().cloned().enumerate() {
            // This also waits for the connect.
            let set = testbed.block_on(async move { gpu.set_limits(settings.limits()).await });
            if let Ok(Err(error)) = set {
                tracing::warn!(
                    gpu = index,
                    "the stored clocks, power and fan are not used: {error}"
                );
            }
        }
        let (sessions, answered) = Default::default();
        Self { home: home.clone(), scenario, testbed, driver, sessions, answered }
    }

    fn awaits_calls(&self) -> bool {
        let mut moments = self.scenario.faults.iter().flat_map(|fault| &fault.trigger.moment);
        moments.any(|moment| matches!(moment.milestone, Milestone::Call(_)))
    }
}

/// The stored settings fill in the keys that the scenario leaves at their defaults.
fn policy(given: Policy, mut stored: Settings) -> Policy {
    let usual = Policy::default();
    stored.thermal_limit.take_if(|_| given.thermal_limit != usual.thermal_limit);
    stored.auto_recovery.take_if(|_| given.enable_auto_recovery != usual.enable_auto_recovery);
    stored.data_integrity.take_if(|_| given.enable_data_integrity != usual.enable_data_integrity);
    stored
        .heartbeat_interval
        .take_if(|_| given.heartbeat_interval_ms != usual.heartbeat_interval_ms);
    stored.max_retries.take_if(|_| given.max_retry_count != usual.max_retry_count);
    stored.policy(given)
}

impl Server {
    /// Starts the machine, then listens. The folder must have been claimed.
    pub fn start(home: &Home, scenario: &Scenario, settings: Settings) -> Result<Self, Error> {
        egpusim_admin::log::set_time(Duration::ZERO);
        tracing::info!("the machine starts, as process {}", std::process::id());
        let machine = Rc::new(Machine::start(home, scenario, settings));
        let listener = home.listen(SOCKET).map_err(|cause| home.unusable(cause))?;
        let inode = inode(home).map_err(|cause| home.unusable(cause))?;
        let pace = Pace::new(&machine.testbed);
        Ok(Self { machine, listener, inode, connections: Vec::new(), pace })
    }

    /// Serves clients until `stop` is set, or nobody can reach the machine any more.
    pub fn run(mut self, stop: &AtomicBool) {
        let mut checked_at = Instant::now();
        let why = loop {
            self.turn();
            if stop.load(Ordering::Relaxed) {
                break "it was asked to";
            }
            if self.machine.testbed.now().elapsed() > LONGEST_LIFE {
                break "its clock is about to run out";
            }
            if checked_at.elapsed() > HOME_CHECK_INTERVAL {
                checked_at = Instant::now();
                if !self.has_socket() {
                    // Logging this would make the folder again.
                    return;
                }
            }
        };
        tracing::info!("the machine stops: {why}");
        if self.has_socket() {
            _ = fs::remove_file(self.machine.home.path().join(SOCKET));
        }
    }

    fn has_socket(&self) -> bool {
        inode(&self.machine.home).is_ok_and(|inode| inode == self.inode)
    }

    /// Waits for something to do, lets time catch up, and serves every client once.
    fn turn(&mut self) {
        let demand = self.connections.iter().map(Connection::demand).max().unwrap_or_default();
        let mut sockets = Vec::from_iter(self.connections.iter().map(Connection::interest));
        sockets.push(PollFd::new(self.listener.as_fd(), PollFlags::POLLIN));
        wire::wait(&mut sockets, self.pace.rest(&self.machine.testbed, demand));
        let is_knocking = sockets.last().and_then(PollFd::any) == Some(true);
        self.pace.advance(&self.machine, demand);
        if is_knocking {
            self.accept();
        }
        self.serve_each(Connection::listen);
        self.machine.testbed.run_tasks();
        self.serve_each(Connection::tell);
        // A client that was dropped just now has left tasks to clean up after it.
        self.machine.testbed.run_tasks();
    }

    fn serve_each(&mut self, serve: fn(&mut Connection) -> io::Result<()>) {
        self.connections.retain_mut(|it| serve(it).inspect_err(|why| it.close(why)).is_ok());
    }

    fn accept(&mut self) {
        if self.connections.len() >= MOST_CLIENTS
            && let Some(silent) = self.connections.iter().position(Connection::is_stranger)
        {
            self.connections.remove(silent);
        }
        let connection =
            self.listener.accept().and_then(|(stream, _)| match self.connections.len() {
                ..MOST_CLIENTS => Connection::new(stream, &self.machine),
                _ => Err(io::Error::other(format!("there are {MOST_CLIENTS} already"))),
            });
        match connection {
            Ok(connection) => self.connections.push(connection),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                tracing::warn!(target: connection::LOG, "a client is turned away: {error}");
                // With no descriptor to spare it stays in the queue, and would keep this spinning.
                thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

fn inode(home: &Home) -> io::Result<u64> {
    Ok(fs::metadata(home.path().join(SOCKET))?.ino())
}
