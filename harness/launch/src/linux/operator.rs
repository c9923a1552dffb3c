//! Leads a guest from its boot to the end of the run.
//!
//! A run is over when the faults have all come, the work has ended, and the kernel has been idle
//! for a while. Time here is the [`Stopwatch`]'s.

use std::collections::BTreeMap;

use egpusim_driver::Note;
use egpusim_scenario::{Invariant, Linux};
use egpusim_serve::vfio::{Server, Windows};
use egpusim_sim::{Span, Time};
use egpusim_testbed::records::LIVENESS;
use egpusim_testbed::{Rig, Violation};

use super::Error;
use super::agent::{Job, News, Orders};
use super::channel::Channel;
use super::console::Console;
use super::modules::Modules;
use super::slot::Slot;
use super::stopwatch::Stopwatch;
use super::watchdog::Watchdog;

/// How long a kernel that has crashed or hung gets to finish what it is saying.
const LAST_WORDS: Span = Span::secs(2);
/// What `insmod` says of a module that no hardware could have helped.
const MODULE_FAULTS: [&str; 4] =
    ["invalid module", "unknown symbol", "Invalid argument", "rejected"];

const IOMMU_BUG: &str = "after so many removals, a bug in Linux's IOMMU driver loses new mappings; \
    to test the GPU's driver alone, add `--append intel_iommu=off`";

pub struct Operator {
    slots: Vec<Slot>,
    linux: Linux,
    required_drivers: [Vec<&'static str>; 2],
    drives_gpu: bool,
    is_interactive: bool,
    phase: Phase,
    /// The jobs that are running, each with its last line.
    jobs: BTreeMap<Job, String>,
    gpu_modules: Loading,
    command: Command,
    watchdog: Watchdog,
    last_fault: Option<Time>,
    /// How many PCI functions the kernel has removed.
    removals: u32,
    /// When the first GPU was connected, by the machine's clock.
    started_at: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Booting,
    Running,
    Ending { at: Time },
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Loading {
    Wanted,
    /// It is tried again when another device has come.
    Failed,
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Command {
    Waiting,
    Running,
    Ended(Option<u8>),
}

impl Operator {
    pub fn new(server: &Server, linux: &Linux, modules: &Modules, is_interactive: bool) -> Self {
        Self {
            slots: server.ports().map(|port| Slot::new(port, &server.rig, linux)).collect(),
            linux: linux.clone(),
            required_drivers: modules.required.clone(),
            drives_gpu: modules.drives_gpu,
            is_interactive,
            phase: Phase::Booting,
            jobs: BTreeMap::new(),
            gpu_modules: if modules.drives_gpu { Loading::Wanted } else { Loading::Done },
            command: if linux.command.words.is_empty() {
                Command::Ended(None)
            } else {
                Command::Waiting
            },
            watchdog: Watchdog::new(linux.patience),
            last_fault: None,
            removals: 0,
            started_at: None,
        }
    }

    pub fn has_booted(&self) -> bool {
        self.phase != Phase::Booting
    }

    pub fn is_done(&self) -> bool {
        self.phase == Phase::Done
    }

    pub fn command_status(&self) -> Option<u8> {
        if let Command::Ended(status) = self.command { status } else { None }
    }

    /// Settles each GPU's state, and says what the run has not tested.
    pub fn finish(mut self, rig: &Rig) -> Vec<String> {
        for slot in &mut self.slots {
            slot.finish();
        }
        let mut notes = Vec::new();
        if !self.drives_gpu && self.linux.command.words.is_empty() {
            notes.push("no GPU driver was loaded, so no GPU work ran".into());
        }
        let is_stray = |violation: &Violation| violation.invariant == Invariant::DmaSafety;
        if self.removals > Windows::SPARE_FUNCTIONS && rig.report().violations.iter().any(is_stray)
        {
            notes.push(IOMMU_BUG.into());
        }
        notes
    }

    /// Takes the guest's news, and gives it its next orders.
    pub fn follow(
        &mut self,
        server: &Server,
        agent: &mut Channel,
        console: &mut Console,
        stopwatch: &Stopwatch,
    ) -> Result<(), Error> {
        let (rig, now, mut orders) = (&server.rig, stopwatch.now(), Orders::default());
        if console.has_crashed() && matches!(self.phase, Phase::Booting | Phase::Running) {
            self.phase = Phase::Ending { at: now + LAST_WORDS };
        }
        for line in agent.lines()? {
            match News::parse(&line) {
                Some(News::Ready) if self.phase == Phase::Booting => {
                    (self.phase, console.has_booted) = (Phase::Running, true);
                    self.watchdog.note_progress(now);
                    self.load(Job::EarlyModules, &mut orders);
                }
                Some(news) if self.phase == Phase::Running => {
                    self.hear(news, rig, now, &mut orders)?
                }
                _ => {}
            }
        }
        match self.phase {
            Phase::Booting
                if now.elapsed() > self.linux.patience.max(Linux::default().patience) =>
            {
                return Err(Error::Silent(console.last_lines()));
            }
            Phase::Running => self.act(server, now, &mut orders)?,
            Phase::Ending { at } if now >= at => self.phase = Phase::Done,
            _ => {}
        }
        Ok(orders.0.iter().try_for_each(|order| agent.send(order))?)
    }

    fn hear(
        &mut self,
        news: News<'_>,
        rig: &Rig,
        now: Time,
        orders: &mut Orders,
    ) -> Result<(), Error> {
        if matches!(news, News::Said(Job::Work(_), _) | News::Done(Job::Work(_), _)) {
            self.watchdog.note_progress(now);
        }
        match news {
            News::Uevent(event) => {
                if self.slots.iter_mut().any(|slot| slot.hear(event, rig)) {
                    self.watchdog.note_uevent(now);
                    self.removals += u32::from(
                        event.get("ACTION") == "remove" && event.get("SUBSYSTEM") == "pci",
                    );
                    if self.gpu_modules == Loading::Failed
                        && !event.get("PCI_CLASS").is_empty()
                        && event.get("ACTION") == "add"
                    {
                        self.gpu_modules = Loading::Wanted;
                    }
                }
            }
            News::Said(Job::Work(gpu), text) if usize::from(gpu) < self.slots.len() => {
                self.slots[usize::from(gpu)].hear_work(text, rig, orders);
            }
            News::Said(job, text) => {
                // Of a survey's tasks, one with a stack says most.
                let said = self.jobs.entry(job).or_default();
                if job != Job::Survey || text.len() > said.len() {
                    *said = text.into();
                }
            }
            News::Done(job, status) => {
                let said = self.jobs.remove(&job).unwrap_or_default();
                self.end_job(job, status, said, rig, now, orders)?;
            }
            News::Ready => {}
        }
        Ok(())
    }

    fn end_job(
        &mut self,
        job: Job,
        status: u8,
        said: String,
        rig: &Rig,
        now: Time,
        orders: &mut Orders,
    ) -> Result<(), Error> {
        if let Some(driver) = said.strip_prefix("lacks ") {
            return Err(Error::NoDriver(driver.into()));
        }
        let is_modules_fault = MODULE_FAULTS.iter().any(|words| said.contains(words));
        match job {
            Job::EarlyModules if status != 0 => return Err(Error::Refused(said)),
            Job::GpuModules if status != 0 && is_modules_fault => return Err(Error::Refused(said)),
            Job::GpuModules if status != 0 => {
                rig.platform().note(Default::default(), Note::Saw(&said));
                self.gpu_modules = Loading::Failed;
            }
            Job::GpuModules => self.gpu_modules = Loading::Done,
            Job::Command => {
                self.command = Command::Ended(Some(status));
                for slot in &mut self.slots {
                    slot.arrivals = 0;
                    slot.attempts.end(Ok(&format!("exits with {status}")), true);
                }
            }
            Job::Survey => {
                self.watchdog.take_survey(said);
                return Ok(());
            }
            Job::Authorize(gpu) | Job::Work(gpu) => match self.slots.get_mut(usize::from(gpu)) {
                Some(slot) if job == Job::Work(gpu) => slot.end_round(status, rig, orders),
                Some(slot) => slot.authorized(status == 0),
                None => {}
            },
            Job::EarlyModules | Job::Stacks => {}
        }
        self.watchdog.note_change(now);
        Ok(())
    }

    fn act(&mut self, server: &Server, now: Time, orders: &mut Orders) -> Result<(), Error> {
        let rig = &server.rig;
        if std::mem::replace(&mut self.last_fault, rig.last_fault_time()) != self.last_fault {
            self.watchdog.note_change(now);
            for slot in &mut self.slots {
                slot.arrivals = 0;
            }
        }
        // Until the modules are in, a GPU may be on a bus whose ports have no driver yet.
        if !self.is_loading() {
            for slot in &mut self.slots {
                slot.act(rig, self.drives_gpu, orders)?;
            }
            let has_gpu = self.slots.iter().any(Slot::has_function);
            if has_gpu && self.gpu_modules == Loading::Wanted {
                self.load(Job::GpuModules, orders);
                self.watchdog.note_progress(now);
            }
        }
        if self.slots.iter().any(|slot| slot.has_started) {
            self.started_at.get_or_insert(rig.now());
        }
        if self.slots.iter().all(|slot| slot.has_started) {
            self.start_command(orders);
        }
        if let Some(why) = self.hang(server, now) {
            rig.trace().describe(rig.now(), &LIVENESS, &[], &why);
            self.slots[0].attempts.break_down("the guest hung");
            orders.start(Job::Stacks, &["dump_stacks"]);
            self.phase = Phase::Ending { at: now + LAST_WORDS };
        } else if self.is_settled(rig, now, orders) {
            self.wind_up(rig, orders)?;
        }
        Ok(())
    }

    /// Whether nothing is left to wait for. Asks the kernel when only its word is lacking.
    fn is_settled(&mut self, rig: &Rig, now: Time, orders: &mut Orders) -> bool {
        let is_busy = self.slots.iter().any(Slot::is_working)
            || self.jobs.keys().any(|&job| job != Job::Survey);
        let is_early = self.started_at.is_some_and(|start| rig.now() - start < self.linux.duration);
        let may_end = !is_busy && !is_early && rig.next_fault_time().is_none();
        self.watchdog.is_idle(now, may_end, orders) && may_end
    }

    fn wind_up(&mut self, rig: &Rig, orders: &mut Orders) -> Result<(), Error> {
        // A command may want to see a machine whose GPU never came.
        self.start_command(orders);
        for slot in &mut self.slots {
            slot.check_again(rig, orders)?;
        }
        if self.command != Command::Running && !self.slots.iter().any(Slot::is_working) {
            self.phase = Phase::Done;
        }
        Ok(())
    }

    fn is_loading(&self) -> bool {
        [Job::EarlyModules, Job::GpuModules].iter().any(|job| self.jobs.contains_key(job))
    }

    fn hang(&mut self, server: &Server, now: Time) -> Option<String> {
        if self.command != Command::Running && self.slots.iter().any(Slot::is_cycling) {
            return Some("with no new fault, the GPU comes and goes without end".into());
        }
        let call = self.slots.iter().any(Slot::is_calling).then_some("a call of the workload");
        let call = if self.is_loading() { Some("loading a module") } else { call };
        self.watchdog.hang(now, call, server.copied_bytes())
    }

    fn start_command(&mut self, orders: &mut Orders) {
        if self.command == Command::Waiting {
            self.command = Command::Running;
            for slot in &self.slots {
                slot.attempts.begin();
            }
            let how = if self.is_interactive { "run_interactive" } else { "run_command" };
            self.start(Job::Command, &[how], orders);
        }
    }

    fn load(&mut self, job: Job, orders: &mut Orders) {
        let (list, drivers) =
            (job.to_string(), self.required_drivers[usize::from(job == Job::GpuModules)].clone());
        self.start(job, &[&["load", &list][..], &drivers].concat(), orders);
    }

    fn start(&mut self, job: Job, command: &[&str], orders: &mut Orders) {
        self.jobs.insert(job, String::new());
        orders.start(job, command);
    }
}
