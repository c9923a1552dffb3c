//! Everything that the registers, the GSP and the channels share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use egpusim_pcie::Request;
use egpusim_ptx::{Chip, L2Contents, Program};
use egpusim_sim::{Seed, Time, Trace};
use egpusim_spec::nvidia::regs::Interrupts;
use egpusim_spec::nvidia::sensors::Engine;
use rand::Rng;
use zerocopy::FromZeros;

use crate::ailment::Ailments;
use crate::channel::Channels;
use crate::dma::Dma;
use crate::engines::Engines;
use crate::gsp::Gsp;
use crate::mmu::Mmu;
use crate::power::{Governor, Meter};
use crate::registers::Registers;
use crate::task::{Agenda, TaskId};
use crate::vram::Vram;
use crate::{Ailment, Config, records};

/// Guessed: the share of full power that moving data takes.
const COPY_LOAD: f64 = 0.1;

/// Reads the clock of the computer that runs the simulation.
pub type HostClock = fn() -> Duration;

pub struct Board {
    pub config: Config,
    pub chip: Chip,
    pub uuid: [u8; 16],
    pub trace: Trace,
    pub now: Time,
    pub host_clock: Option<HostClock>,
    /// Present with a host clock.
    pub meter: Option<Meter>,
    pub ailments: Ailments,
    pub governor: Governor,
    /// Whether the card has switched itself off since the last fundamental reset.
    pub has_tripped: bool,
    pub tenant_bytes: u64,
    /// BAR1's bus addresses.
    pub bar1: Range<u64>,
    /// When an engine last had work.
    pub last_work: Option<Time>,
    /// Zeros, for a transfer that was cancelled.
    pub blank: Vec<u8>,

    pub registers: Registers,
    pub vram: Vram,
    pub mmu: Mmu,
    pub dma: Dma,
    pub gsp: Gsp,
    pub channels: Channels,
    pub engines: Engines,
    /// The instruction cache, by address space and address.
    pub programs: BTreeMap<(u32, u64), Arc<Program>>,
    pub l2: L2Contents,
    pub agenda: Agenda,
    /// Tasks that are due, and that an ailment keeps from running.
    pub stuck: BTreeSet<TaskId>,
}

impl Board {
    pub fn new(config: &Config, seed: Seed, trace: Trace) -> Self {
        Self {
            config: config.clone(),
            chip: config.chip(),
            uuid: seed.stream("uuid").random(),
            governor: Governor::new(config, trace.clone()),
            trace,
            now: Time::ZERO,
            host_clock: None,
            meter: None,
            ailments: Ailments::default(),
            has_tripped: false,
            tenant_bytes: 0,
            bar1: 0..0,
            last_work: None,
            blank: Vec::new(),
            registers: Registers::after_reset(Time::ZERO),
            vram: Vram::new(config.vram_bytes()),
            mmu: Mmu::default(),
            dma: Dma::default(),
            gsp: Gsp::default(),
            channels: Channels::default(),
            engines: Engines::default(),
            programs: BTreeMap::new(),
            l2: L2Contents::default(),
            agenda: Agenda::default(),
            stuck: BTreeSet::new(),
        }
    }

    /// Loses what a reset or a loss of power loses.
    pub fn wipe(&mut self) {
        self.stop_gsp();
        self.registers = Registers::after_reset(self.now);
        self.vram = Vram::new(self.vram.size());
        self.mmu.invalidate();
        self.programs.clear();
        self.l2 = L2Contents::default();
        self.last_work = None;
        self.governor.limits.zero();
        self.govern();
    }

    /// Moves the clock, through whatever the falcons and the governor do on the way.
    pub fn catch_up(&mut self, now: Time) {
        while let Some(due) = self.governor.deadline.filter(|&due| due <= now) {
            self.now = self.now.max(due);
            self.govern();
        }
        self.now = self.now.max(now);
        self.land_writes(now);
        self.finish_falcons();
    }

    pub fn deadline(&self) -> Option<Time> {
        let unsent = (!self.dma.requests.is_empty()).then_some(self.now);
        let registers = self.registers.deadline();
        [unsent, self.agenda.next_time(), self.governor.deadline, registers]
            .into_iter()
            .flatten()
            .min()
    }

    /// The next task that is due and able to run.
    pub fn next_task(&mut self) -> Option<TaskId> {
        loop {
            let task = self.agenda.pop_due(self.now)?;
            let ailment = if task == TaskId::Gsp { Ailment::GspTimeout } else { Ailment::Hang };
            if !self.ailments.bites(ailment) {
                return Some(task);
            }
            self.stuck.insert(task);
        }
    }

    pub fn wake(&mut self, task: TaskId) {
        self.agenda.wake(task, self.now);
    }

    /// Ends a task where it stands, with its transfers and its hold on an engine.
    pub fn stop(&mut self, task: TaskId) {
        self.agenda.stop(task);
        self.stuck.remove(&task);
        self.dma.cancel(task);
        self.end_turn(task);
        self.assign(task, None);
    }

    pub fn assign(&mut self, task: TaskId, engine: Option<Engine>) {
        let users = self.engines.users();
        if users > 0 {
            self.last_work = Some(self.now);
        }
        self.engines.assign(self.now, task, engine);
        if self.engines.users() != users {
            self.trace.wire(self.now, &records::BUSY_QUEUE, &[self.engines.users() as u64], &[]);
        }
        self.follow_load();
    }

    pub fn end_turn(&mut self, task: TaskId) {
        if let Some(next) = self.engines.leave_line(task) {
            self.wake(next);
        }
    }

    /// Tells the governor if the engines' load has changed.
    pub fn follow_load(&mut self) {
        let copying = if self.engines.is_copying() { COPY_LOAD } else { 0.0 };
        let load = self.engines.activity.max(copying);
        if load != self.governor.load {
            self.governor.load = load;
            self.govern();
        }
    }

    pub fn govern(&mut self) {
        self.meter = self.meter.map(|meter| meter.after(self.now, self.governor.watts));
        let changes = self.governor.update(self.now);
        if changes.alarm {
            self.interrupt(Interrupts::ALARM);
        }
        if changes.switched_off {
            self.has_tripped = true;
            self.wipe();
        }
    }

    pub fn interrupt(&mut self, cause: Interrupts) {
        self.registers.interrupt_status |= cause;
        if self.registers.interrupts_enabled.intersects(cause) {
            self.dma.requests.push(Request::Interrupt);
        }
    }

    /// Does `work`. With a host clock, also gives the time that it took, in cycles at full speed.
    pub fn timed<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> (T, u64) {
        let Some(clock) = self.host_clock else { return (work(self), 0) };
        let start = clock();
        let result = work(self);
        (result, (clock().saturating_sub(start).as_secs_f64() * self.config.boost_clock) as u64)
    }

    /// Reports something that a driver asked for and the model does not have.
    pub fn unsupported(&self, text: &str) {
        self.trace.describe(self.now, &records::UNSUPPORTED, &[], text);
    }
}
