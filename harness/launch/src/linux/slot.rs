//! One GPU as the guest's user space sees it: its enclosure, its driver, and the work on it.
//!
//! It does what bolt and a careful application would, and tells the rig the state that Linux's
//! uevents show.

use egpusim_driver::{Cause, ConnectStep, Note, Port, State, Work};
use egpusim_scenario::Linux;
use egpusim_sim::{Seed, Span, Time};
use egpusim_spec::port::SecurityLevel;
use egpusim_testbed::{AttemptError, Attempts, Rig};

use super::Error;
use super::agent::{Job, Orders, Uevent};
use super::copies::Copies;

/// PCI_CLASS is hex with no leading zero, and display controllers are class 3.
const DISPLAY_CLASSES: std::ops::Range<u32> = 0x3_0000..0x4_0000;
/// The exit status of `guest/copy.c` for wrong data that no call reported.
const WRONG_DATA: u8 = 1;
/// How long a GPU is held open after the last fault. NVIDIA's module looks at it each second.
const HOLD: Span = Span::secs(3);
/// After this many attempts for faults that keep landing, on a GPU that stayed bound, it gives up.
const MOST_CHECKS: u32 = 4;
/// Ten times over: an enclosure, a GPU and a driver.
const MOST_ARRIVALS: u32 = 30;

pub struct Slot {
    port: Port,
    linux: Linux,
    pub attempts: Attempts,
    copies: Copies,
    state: State,
    /// How far the last try at connecting got, as the cause to give if it gets no further.
    obstacle: Cause,
    router: Option<Router>,
    function: Option<Function>,
    attempt: Option<Attempt>,
    /// Whether it has ever been connected.
    pub has_started: bool,
    /// How many devices and drivers have come since there was last a reason for one to.
    pub arrivals: u32,
    is_authorizing: bool,
}

/// The enclosure's router.
struct Router {
    path: String,
    tried: Option<Epoch>,
    is_authorized: bool,
}

/// The GPU's PCI function.
#[derive(Default)]
struct Function {
    address: String,
    driver: Option<String>,
    render_node: Option<String>,
    /// When the last attempt on it began.
    tried: Option<Epoch>,
    checks: u32,
}

/// When a fault last came or went. What failed is tried again only once that has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Epoch(Option<Time>);

struct Attempt {
    /// What to start for each further round.
    command: Vec<String>,
    rounds_left: u32,
    held_since: Option<Time>,
    last_words: String,
    /// The bytes that had gone to the GPU and come from it when the round began.
    traffic: [u64; 2],
}

impl Slot {
    pub fn new(port: Port, rig: &Rig, linux: &Linux) -> Self {
        let attempts = rig.attempts(port.id.0);
        if linux.command.words.is_empty() {
            attempts.plan();
        }
        Self {
            copies: Copies::watch(port.clone(), rig.trace()),
            port,
            linux: linux.clone(),
            attempts,
            state: State::Disconnected,
            obstacle: Cause::DeviceNotFound,
            router: None,
            function: None,
            attempt: None,
            has_started: false,
            arrivals: 0,
            is_authorizing: false,
        }
    }

    pub fn has_function(&self) -> bool {
        self.function.is_some()
    }

    pub fn is_cycling(&self) -> bool {
        self.arrivals > MOST_ARRIVALS
    }

    /// Whether a call is in the kernel, and so should end.
    pub fn is_calling(&self) -> bool {
        self.is_authorizing || self.attempt.as_ref().is_some_and(|it| it.held_since.is_none())
    }

    pub fn is_working(&self) -> bool {
        self.is_authorizing || self.attempt.is_some()
    }

    /// Takes in a uevent, and says whether it was of this port's devices.
    pub fn hear(&mut self, event: Uevent<'_>, rig: &Rig) -> bool {
        let (path, info) = (event.get("DEVPATH"), rig.machine().port_info(self.port.id));
        let is_below =
            |function| path.split('/').skip(4).any(|it| it.ends_with(&format!(":{function}")));
        if !is_below(info.root_port) && !info.host_interface.is_some_and(is_below) {
            return false;
        }
        let is_enclosure = event.get("DEVTYPE") == "thunderbolt_device" && !path.ends_with("-0");
        let class = u32::from_str_radix(event.get("PCI_CLASS"), 16);
        let is_gpu = class.is_ok_and(|class| DISPLAY_CLASSES.contains(&class));
        let (action, driver) = (event.get("ACTION"), event.get("DRIVER"));
        self.arrivals += u32::from(matches!(action, "add" | "bind") && (is_gpu || is_enclosure));
        let driver = (!driver.is_empty()).then(|| driver.to_owned());
        match (action, &mut self.function) {
            // What was there before anything listened may be told of twice.
            ("add", _) if is_enclosure && self.router.is_some() => {}
            ("add" | "bind", Some(function)) if is_gpu => function.driver = driver,
            ("add", _) if is_enclosure => {
                self.router = Some(Router { path: path.into(), tried: None, is_authorized: false });
                self.begin(ConnectStep::Detect, State::Detecting, Cause::DeviceNotFound);
                self.begin(ConnectStep::Authenticate, State::Authenticating, Cause::AuthFailed);
            }
            ("remove", _) if is_enclosure => {
                self.router = None;
                if self.function.is_none() {
                    self.lose(rig);
                }
            }
            ("add", _) if is_gpu => {
                self.begin(ConnectStep::GpuStart, State::Initializing, Cause::GpuInitFailed);
                let address = event.get("PCI_SLOT_NAME").into();
                self.function = Some(Function { address, driver, ..Function::default() });
            }
            ("add", Some(function)) if event.get("DEVNAME").starts_with("dri/render") => {
                function.render_node = Some(format!("/dev/{}", event.get("DEVNAME")));
            }
            ("unbind", Some(function)) if is_gpu => {
                (function.driver, function.render_node, function.tried) = (None, None, None);
                self.lose(rig);
            }
            ("remove", _) if is_gpu => {
                self.function = None;
                self.lose(rig);
            }
            _ => {}
        }
        true
    }

    /// Does whatever has become possible. `needs_driver` is false where none is to be loaded.
    pub fn act(&mut self, rig: &Rig, needs_driver: bool, orders: &mut Orders) -> Result<(), Error> {
        self.authorize(rig, orders);
        self.release(rig, orders);
        let Some(function) = self.function.as_ref().filter(|it| it.tried.is_none()) else {
            return Ok(());
        };
        if function.driver.is_some() && self.linux.command.words.is_empty() {
            return self.begin_attempt(rig, orders);
        }
        if function.driver.is_some() || !needs_driver {
            self.enter(State::Connected, None);
        }
        Ok(())
    }

    /// Once all is quiet, tries the work again on a GPU that has met a fault and is still bound.
    pub fn check_again(&mut self, rig: &Rig, orders: &mut Orders) -> Result<(), Error> {
        match &mut self.function {
            Some(Function { tried: Some(epoch), checks: checks @ ..MOST_CHECKS, .. })
                if *epoch != Epoch(rig.last_fault_time()) =>
            {
                *checks += 1;
                self.begin_attempt(rig, orders)
            }
            _ => Ok(()),
        }
    }

    /// Gives the cause, if the GPU did not get as far as being connected.
    pub fn finish(&mut self) {
        if !self.state.is_usable() && (self.state != State::Disconnected || !self.has_started) {
            self.port.note(Note::State(State::Disconnected, Some(self.obstacle)));
        }
    }

    pub fn authorized(&mut self, succeeded: bool) {
        self.is_authorizing = false;
        if let Some(router) = &mut self.router {
            router.is_authorized |= succeeded;
        }
    }

    /// Takes a line of the workload's output. It waits after naming a step.
    pub fn hear_work(&mut self, text: &str, rig: &Rig, orders: &mut Orders) {
        let Some(attempt) = &mut self.attempt else { return };
        match text {
            "open" => {
                attempt.held_since = Some(rig.now());
                return self.enter(State::Connected, None);
            }
            "allocation" => self.port.note(Note::Work(Work::Allocation)),
            "upload" => self.copies.expect(Some(Work::Upload)),
            "download" => self.copies.expect(Some(Work::Download)),
            // The shell puts its own name and line before an error.
            _ => {
                return attempt.last_words =
                    text.find("can't ").map_or(text, |at| &text[at..]).into();
            }
        }
        orders.resume(self.job());
    }

    pub fn end_round(&mut self, status: u8, rig: &Rig, orders: &mut Orders) {
        self.copies.expect(None);
        let Some(mut attempt) = self.attempt.take() else { return };
        let (is_copy, traffic) = (attempt.command[0] != "hold", rig.traffic(self.port.id.0));
        let before = std::mem::replace(&mut attempt.traffic, traffic);
        let moved = (traffic[0] - before[0]).min(traffic[1] - before[1]);
        let is_local = is_copy && moved < self.linux.bytes;
        if status == 0 && !is_local && attempt.rounds_left > 1 {
            attempt.rounds_left -= 1;
            return self.start_round(attempt, orders);
        }
        let said = if attempt.last_words.is_empty() {
            format!("status {status}")
        } else {
            attempt.last_words
        };
        let result = match status {
            0 if is_local => {
                Err(AttemptError::Refused("the data did not cross the link both ways".into()))
            }
            0 if is_copy => Ok("finishes with the right result"),
            0 => Ok("closes the GPU, which had passed its driver's self-test"),
            WRONG_DATA if is_copy => Err(AttemptError::WrongData(said)),
            _ => Err(AttemptError::Refused(said)),
        };
        self.attempts.end(result.as_ref().copied(), true);
    }

    fn job(&self) -> Job {
        Job::Work(self.port.id.0)
    }

    fn authorize(&mut self, rig: &Rig, orders: &mut Orders) {
        let epoch = Some(Epoch(rig.last_fault_time()));
        let Some(router) = self.router.as_mut().filter(|it| !it.is_authorized && it.tried != epoch)
        else {
            return;
        };
        if self.is_authorizing {
            return;
        }
        router.tried = epoch;
        let is_allowed = matches!(
            rig.scenario().machine.security,
            SecurityLevel::None | SecurityLevel::User | SecurityLevel::Secure
        );
        if is_allowed && rig.machine().is_approved(self.port.id) {
            orders.start(Job::Authorize(self.port.id.0), &["authorize", &router.path]);
            self.is_authorizing = true;
            self.begin(ConnectStep::Tunnel, State::TunnelSetup, Cause::TunnelFailed);
        }
    }

    fn begin_attempt(&mut self, rig: &Rig, orders: &mut Orders) -> Result<(), Error> {
        let (Some(function), None) = (&mut self.function, &self.attempt) else { return Ok(()) };
        let seed = Seed(rig.scenario().seed).child("workload").nth(self.port.id.0.into());
        let (bytes, seed) = (self.linux.bytes.to_string(), seed.0.to_string());
        let command = match (function.driver.as_deref().unwrap_or_default(), &function.render_node)
        {
            ("nouveau", Some(node)) => vec!["/egpusim/copy".into(), node.clone(), bytes, seed],
            ("nouveau", None) => return Ok(()),
            ("nvidia", _) => vec!["hold".into(), function.address.clone()],
            (other, _) => return Err(Error::NoWorkload(other.into())),
        };
        function.tried = Some(Epoch(rig.last_fault_time()));
        // NVIDIA's module has not touched the GPU until it is opened.
        if command[0] != "hold" {
            self.enter(State::Connected, None);
        }
        self.attempts.begin();
        let rounds_left = self.linux.repeat;
        self.start_round(
            Attempt {
                command,
                rounds_left,
                held_since: None,
                last_words: String::new(),
                traffic: rig.traffic(self.port.id.0),
            },
            orders,
        );
        Ok(())
    }

    fn start_round(&mut self, attempt: Attempt, orders: &mut Orders) {
        orders.start(self.job(), &Vec::from_iter(attempt.command.iter().map(String::as_str)));
        self.attempt = Some(attempt);
    }

    /// Closes a GPU that has been held open through the faults.
    fn release(&mut self, rig: &Rig, orders: &mut Orders) {
        let job = self.job();
        let Some(Attempt { held_since: held @ Some(_), .. }) = &mut self.attempt else { return };
        let since = (*held).max(rig.last_fault_time()).unwrap_or_default();
        if rig.next_fault_time().is_none() && rig.now() - since > HOLD.max(self.linux.duration) {
            *held = None;
            orders.resume(job);
        }
    }

    /// A router can come back while Linux still has the old GPU, and that one's state stands.
    fn begin(&mut self, step: ConnectStep, state: State, obstacle: Cause) {
        if self.function.is_none() {
            self.obstacle = obstacle;
            self.enter(state, None);
        }
        self.port.note(Note::Step(step));
    }

    fn lose(&mut self, rig: &Rig) {
        // With no fault, a command has asked for it.
        let cause = rig.last_fault_time().map(|_| Cause::UnexpectedDisconnect);
        self.obstacle = Cause::UnexpectedDisconnect;
        self.enter(State::Disconnected, cause);
    }

    fn enter(&mut self, state: State, cause: Option<Cause>) {
        self.has_started |= state.is_usable();
        if std::mem::replace(&mut self.state, state) != state {
            self.port.note(Note::State(state, cause));
        }
    }
}
