//! Moves time on with the wall clock for a program that waits for the GPU without making calls.
//!
//! A program that merely computes must see no time pass, or its runs would differ. One that sleeps
//! is told apart by its thread's state. One that spins cannot be, so it is first given a while.
//! Another process's machine keeps its own time, so there this thread only takes in the news.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::world::{Shared, World};
use crate::{call, ending, thread};

const TICK: Duration = Duration::from_millis(1);

/// How long a running program goes without a call before it is taken to be spinning.
const SPIN_PATIENCE: Duration = Duration::from_millis(200);

/// It runs the whole machine, kernels' compiler included.
const STACK_BYTES: usize = 8 << 20;

struct Pacer {
    shared: &'static Shared,
    calls_seen: u64,
    last_call: Instant,
    last_tick: Instant,
    was_asleep: bool,
    /// What to wait for in place of the next tick.
    rest: Option<Box<dyn FnOnce() + Send>>,
}

pub(crate) fn spawn(shared: &'static Shared) {
    let now = Instant::now();
    let mut pacer = Pacer {
        shared,
        calls_seen: 0,
        last_call: now,
        last_tick: now,
        was_asleep: false,
        rest: None,
    };
    thread::spawn("egpusim-pacer", STACK_BYTES, move || {
        while !shared.is_forgotten() {
            match pacer.rest.take() {
                Some(rest) => rest(),
                None => std::thread::sleep(TICK),
            }
            ending::obey_signal(shared);
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| pacer.tick())) {
                call::give_up(shared, &*panic);
            }
        }
    });
}

impl Pacer {
    fn tick(&mut self) {
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.last_tick, now);
        if self.program_has_called() {
            self.calls_seen = self.shared.calls_started.load(Ordering::Acquire);
            (self.last_call, self.was_asleep) = (now, false);
            return;
        }
        let Some(turn) = self.shared.turn_within(Duration::ZERO) else { return };
        let Some(world) = turn.running_world() else { return };
        world.machine.tidy();
        if world.machine.socket().is_some() {
            world.run_tasks();
            self.rest = world.machine.rest();
            return;
        }
        let is_asleep = has_future(world) && world.last_caller.get().is_asleep();
        let slept = std::mem::replace(&mut self.was_asleep, is_asleep) && is_asleep;
        if slept {
            self.advance(world, elapsed, has_future, "time followed the wall clock while it slept");
        } else if now - self.last_call > SPIN_PATIENCE {
            self.advance(
                world,
                elapsed,
                may_be_watched,
                "time followed the wall clock while it spun",
            );
        }
    }

    fn program_has_called(&self) -> bool {
        self.shared.calls_started.load(Ordering::Acquire) != self.calls_seen
            || self.shared.calls_in_progress() > 0
    }

    /// Time that the simulator is too slow to cover within a tick is not made up later.
    fn advance(&self, world: &World, by: Duration, wanted: fn(&World) -> bool, why: &'static str) {
        let (end, began) = (world.machine.now() + by, Instant::now());
        while wanted(world) && !self.program_has_called() && began.elapsed() < TICK * 50 {
            let limit = world.process.callbacks.time_limit(&*world.machine).unwrap_or(end).min(end);
            if world.machine.now() >= limit {
                return;
            }
            world.machine.lose_determinism(why);
            world.step(limit);
        }
    }
}

/// Whether the passing of time would change anything.
fn has_future(world: &World) -> bool {
    world.process.runtime().is_busy() || world.machine.expects_change() || world.process.lacks_gpu()
}

/// Whether a running program could be waiting for that change.
fn may_be_watched(world: &World) -> bool {
    let process = &world.process;
    (process.runtime().is_busy() && process.shares_memory()) || process.lacks_gpu()
}
