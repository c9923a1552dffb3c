//! Which channel uses which engine, whose turn it is, and how far each engine has got.

use std::collections::{BTreeMap, VecDeque};

use egpusim_sim::{Span, Time};
use egpusim_spec::nvidia::sensors::{ENGINES, Engine};

use crate::task::TaskId;

/// NVML samples utilisation about this often.
const SAMPLE_PERIOD: Span = Span::micros(166_667);
const COPY_ENGINES: [Engine; 3] = [Engine::Upload, Engine::Download, Engine::LocalCopy];

#[derive(Clone, Debug, Default)]
pub struct Engines {
    /// What each channel that has work is using, and since when.
    users: BTreeMap<TaskId, (Engine, Time)>,
    user_counts: [u32; ENGINES],
    /// The first in each line has the engine.
    /// Each has a priority.
    lines: [VecDeque<(TaskId, u8)>; ENGINES],
    pub progress: [u64; ENGINES],
    /// How hard the SMs work, from 0 to 1.
    pub activity: f64,
    /// When an engine last had work.
    pub last_work: Option<Time>,
    pub compute_use: Utilization,
    pub copy_use: Utilization,
    pub vram_use: Utilization,
}

impl Engines {
    /// Notes that `task` now has work for `engine`, or none.
    pub fn assign(&mut self, now: Time, task: TaskId, engine: Option<Engine>) {
        if !self.users.is_empty() {
            self.last_work = Some(now);
        }
        let before = match engine {
            Some(engine) => {
                self.user_counts[engine as usize] += 1;
                self.users.insert(task, (engine, now))
            }
            None => self.users.remove(&task),
        };
        if let Some((engine, _)) = before {
            self.user_counts[engine as usize] -= 1;
        }
        if self.users_of(Engine::Compute) == 0 {
            self.activity = 0.0;
        }
        self.compute_use.set(now, self.users_of(Engine::Compute) > 0);
        self.copy_use.set(now, self.is_copying());
    }

    pub fn engine_of(&self, task: TaskId) -> Option<Engine> {
        self.users.get(&task).map(|&(engine, _)| engine)
    }

    /// How many channels have work.
    pub fn users(&self) -> usize {
        self.users.len()
    }

    pub fn users_of(&self, engine: Engine) -> u32 {
        self.user_counts[engine as usize]
    }

    pub fn is_copying(&self) -> bool {
        COPY_ENGINES.into_iter().any(|engine| self.users_of(engine) > 0)
    }

    /// One bit for each engine that has work.
    pub fn busy(&self) -> u16 {
        self.user_counts.iter().rev().fold(0, |bits, &users| bits << 1 | u16::from(users > 0))
    }

    /// The kernel that has been running longest, and when it began.
    pub fn oldest_kernel(&self) -> Option<(Time, TaskId)> {
        let kernels = self.users.iter().filter(|(_, (engine, _))| *engine == Engine::Compute);
        kernels.map(|(&task, &(_, since))| (since, task)).min()
    }

    pub fn advance(&mut self, engine: Engine, steps: u64) {
        self.progress[engine as usize] += steps;
    }

    pub fn join_line(&mut self, engine: Engine, task: TaskId, priority: u8) {
        self.lines[engine as usize].push_back((task, priority));
    }

    /// Whether `priority` is higher than that of all who wait for `engine`.
    pub fn outranks_line(&self, engine: Engine, priority: u8) -> bool {
        priority > 0 && self.lines[engine as usize].iter().skip(1).all(|it| it.1 < priority)
    }

    pub fn has_turn(&self, engine: Engine, task: TaskId) -> bool {
        self.lines[engine as usize].front().is_some_and(|first| first.0 == task)
    }

    /// Takes `task` out of its engine's line. If it had the turn, says who has it now.
    pub fn leave_line(&mut self, task: TaskId) -> Option<TaskId> {
        let engine = self.engine_of(task)?;
        let had_turn = self.has_turn(engine, task);
        if had_turn && engine == Engine::Compute {
            self.activity = 0.0;
        }
        let line = &mut self.lines[engine as usize];
        line.retain(|other| other.0 != task);
        line.front().map(|next| next.0).filter(|_| had_turn)
    }
}

/// The busy share of the last whole sample period.
#[derive(Clone, Copy, Debug, Default)]
pub struct Utilization {
    busy: bool,
    counted_to: Time,
    this_period: Span,
    last_period: Span,
}

impl Utilization {
    pub fn percent(mut self, now: Time) -> u16 {
        self.count(now);
        (self.last_period.as_picos() * 100).div_ceil(SAMPLE_PERIOD.as_picos()).min(100) as u16
    }

    /// Counts time that was not marked by its start and its end.
    pub fn add(&mut self, now: Time, busy: Span) {
        self.count(now);
        self.this_period += busy;
    }

    fn set(&mut self, now: Time, busy: bool) {
        if busy != self.busy {
            self.count(now);
            self.busy = busy;
        }
    }

    fn count(&mut self, now: Time) {
        let period = |time: Time| time.as_picos() / SAMPLE_PERIOD.as_picos();
        let period_start = Time::ZERO + SAMPLE_PERIOD * period(now);
        let busy = |span: Span| span * u64::from(self.busy);
        (self.last_period, self.this_period) = match period(now) - period(self.counted_to) {
            0 => (self.last_period, self.this_period + busy(now - self.counted_to)),
            1 => {
                (self.this_period + busy(period_start - self.counted_to), busy(now - period_start))
            }
            _ => (busy(SAMPLE_PERIOD), busy(now - period_start)),
        };
        self.counted_to = now;
    }
}
