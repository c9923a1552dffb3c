//! A generator: its settings, where its lanes are kept, and how far it has got.

use std::cell::{Cell, RefCell};
use std::sync::OnceLock;

use egpusim_cuda::{Context, DevicePtr};
use egpusim_ffi::{Failure, Object, Process, Status as _, Void};
use egpusim_spec::routines::rand::{Distribution, Draw, Engine, Rand};
use egpusim_spec::routines::{Pointer, Routine};

use super::{Result, Status};
use crate::queue::{Queue, pointer};

const CURAND_ORDERING_PSEUDO_BEST: u32 = 100;
const CURAND_ORDERING_PSEUDO_DEFAULT: u32 = 101;
const CURAND_ORDERING_PSEUDO_SEEDED: u32 = 102;
const CURAND_ORDERING_PSEUDO_LEGACY: u32 = 103;
const CURAND_ORDERING_PSEUDO_DYNAMIC: u32 = 104;

/// How many numbers a host generator holds before it hands them over.
const HOST_CHUNK: u64 = 1 << 20;

type HostCode = fn(&Rand, &mut Vec<u32>) -> Vec<u32>;

static HOST_CODE: OnceLock<HostCode> = OnceLock::new();

/// Supplies the code that does a routine on a host generator's state, and gives its numbers. It
/// stands where the CPU build of NVIDIA's kernels does, so that the runtime needs no model.
pub fn generate_on_host_with(code: HostCode) {
    HOST_CODE.get_or_init(|| code);
}

enum Lanes {
    Device(Context, DevicePtr),
    Host(RefCell<Vec<u32>>),
}

pub(super) struct Generator {
    pub queue: Queue,
    engine: Engine,
    lanes: Lanes,
    seed: Cell<u64>,
    /// Where the stream goes on from after a change of settings.
    offset: Cell<u64>,
    ordering: Cell<u32>,
    /// In steps, once the lanes have been seeded.
    position: Cell<Option<u64>>,
}

impl Object for Generator {}

impl Generator {
    pub async fn on_device(process: &Process, engine: Engine) -> Result<Self> {
        let context = process.context().await?;
        let state = context.allocate(4 * (engine.lanes() * engine.lane_words()) as u64).await?;
        Ok(Self::new(engine, Lanes::Device(context, state)))
    }

    pub fn on_host(engine: Engine) -> Self {
        Self::new(engine, Lanes::Host(RefCell::default()))
    }

    fn new(engine: Engine, lanes: Lanes) -> Self {
        let (seed, offset, position, queue) = Default::default();
        let ordering = Cell::new(CURAND_ORDERING_PSEUDO_DEFAULT);
        Self { queue, engine, lanes, seed, offset, ordering, position }
    }

    pub async fn free(&self) {
        if let Lanes::Device(context, state) = &self.lanes {
            // A context that has failed or ended takes its memory with it.
            _ = context.free(*state).await;
        }
    }

    pub fn set_seed(&self, seed: u64) {
        if self.seed.replace(seed) != seed {
            self.position.take();
        }
    }

    pub fn set_offset(&self, offset: u64) {
        self.offset.set(offset);
        self.position.take();
    }

    pub fn set_ordering(&self, ordering: u32) -> Result {
        let is_on_device = matches!(self.lanes, Lanes::Device(..));
        match ordering {
            CURAND_ORDERING_PSEUDO_DEFAULT
            | CURAND_ORDERING_PSEUDO_LEGACY
            | CURAND_ORDERING_PSEUDO_BEST => {}
            // NVIDIA does not say which numbers these two give.
            CURAND_ORDERING_PSEUDO_SEEDED if self.engine == Engine::Xorwow => {
                return Err(Failure::unsupported("the seeded ordering"));
            }
            CURAND_ORDERING_PSEUDO_DYNAMIC if is_on_device => {
                return Err(Failure::unsupported("the dynamic ordering"));
            }
            _ => return Err(Status::OutOfRange.into()),
        }
        if self.ordering.replace(ordering) != ordering {
            self.position.take();
        }
        Ok(())
    }

    /// Seeds the lanes.
    pub async fn start(&self, process: &Process) -> Result {
        let (engine, state, seed) = (self.engine, self.state(), self.seed.get());
        let offset = self.offset.get();
        self.run(process, Rand::Seed { engine, state, seed, offset }).await?;
        self.position.set(Some(offset));
        Ok(())
    }

    pub async fn generate(
        &self,
        process: &Process,
        distribution: Distribution,
        is_double: bool,
        mut out: Void<'_>,
        mut left: u64,
    ) -> Result {
        let mut draw = Draw { engine: self.engine, position: 0, count: 0, distribution, is_double };
        Status::LengthNotMultiple.unless(left.is_multiple_of(draw.numbers_per_step()))?;
        if self.position.get().is_none() {
            self.start(process).await?;
        }
        let most = if matches!(self.lanes, Lanes::Host(_)) { HOST_CHUNK } else { left };
        while left > 0 {
            (draw.position, draw.count) = (self.position.get().unwrap_or(0), left.min(most));
            let routine = Rand::Generate { draw, state: self.state(), out: pointer(*out) };
            let words = self.run(process, routine).await?;
            let bytes = 4 * words.len() as u64;
            out.output().set_all(words)?;
            (out, left) = (out.offset(bytes), left - draw.count);
            self.advance(&draw);
        }
        Ok(())
    }

    /// As in NVIDIA's library, the offset grows by the turns that were finished, not by the steps.
    fn advance(&self, draw: &Draw) {
        let turn = self.engine.turn_steps();
        let turns = (draw.position % turn).wrapping_add(draw.steps()) / turn;
        self.offset.set(self.offset.get().wrapping_add(turns));
        self.position.set(Some(draw.position.wrapping_add(draw.steps())));
    }

    fn state(&self) -> Pointer {
        match self.lanes {
            Lanes::Device(_, state) => Pointer(state.0),
            Lanes::Host(_) => Pointer(0),
        }
    }

    /// Gives the numbers, if they were made on the host.
    async fn run(&self, process: &Process, routine: Rand) -> Result<Vec<u32>> {
        match &self.lanes {
            Lanes::Device(context, _) => {
                context.status()?;
                self.queue.run(process, Routine::Rand(routine)).await?;
                Ok(Vec::new())
            }
            Lanes::Host(state) => {
                let code = HOST_CODE.get().ok_or(Failure::unsupported("a host generator"))?;
                Ok(code(&routine, &mut state.borrow_mut()))
            }
        }
    }
}
