//! A blocking C call: it steps the machine until its future is ready, and lets no panic out.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use egpusim_cuda::{Code, Error, Result};

use crate::thread::{self, Identity};
use crate::world::{Shared, Turn, World};
use crate::{Answer, Ending, EntryPoint, Library, Machine, Process, ending, log, output};

/// How long a thread keeps the machine while others wait for it.
const TURN_LENGTH: Duration = Duration::from_micros(500);

/// A call that waits for another thread's rank gets only this far ahead of the wall clock, or a
/// thread that is merely slow would be taken for a stall.
const PEER_HEAD_START: Duration = Duration::from_millis(100);

/// Each query in a row that is told to try again takes an eighth longer than the last.
const SHORTEST_POLL: Duration = Duration::from_nanos(100);
const LONGEST_POLL: Duration = Duration::from_millis(10);

/// Makes a call that needs the machine, and starts the machine if this is the first.
pub fn call<A: Answer>(entry: &'static EntryPoint, body: impl AsyncFnOnce(&Process) -> A) -> A::C {
    let answer = counted(|shared| call_in_turn(shared, entry, body));
    answer.unwrap_or_else(A::refused).into_c(entry)
}

/// Lends the machine itself, and starts it if this is the first call.
pub fn with_machine<T: Send>(act: impl FnOnce(&dyn Machine) -> T) -> Result<T> {
    counted(|shared| {
        let turn = shared.turn();
        if shared.has_ended() {
            return Err(Code::CudartUnloading.into());
        }
        let result = act(&*turn.world().machine);
        turn.world().run_tasks();
        Ok(result)
    })
}

fn counted<T>(call: impl FnOnce(&'static Shared) -> Result<T>) -> Result<T> {
    let shared = Shared::get();
    shared.calls_started.fetch_add(1, Ordering::AcqRel);
    let answer = catch_unwind(AssertUnwindSafe(|| call(shared)));
    shared.calls_ended.fetch_add(1, Ordering::AcqRel);
    answer.unwrap_or_else(|panic| Err(give_up(shared, &*panic)))
}

/// Makes a call that needs no machine.
pub fn call_plain<A: Answer>(entry: &'static EntryPoint, body: impl FnOnce() -> A) -> A::C {
    let answer = catch_unwind(AssertUnwindSafe(body));
    answer.unwrap_or_else(|_| A::refused(Code::Unknown.into())).into_c(entry)
}

fn call_in_turn<A: Answer>(
    shared: &'static Shared,
    entry: &'static EntryPoint,
    body: impl AsyncFnOnce(&Process) -> A,
) -> Result<A> {
    let mut turn = shared.turn();
    let world = begin(&turn, entry)?;
    let mut answer = None;
    block_on(&mut turn, pin!(async { answer = Some(body(&world.process).await) }))?;
    let answer = answer.ok_or(Code::Unknown)?;
    end(&mut turn, entry, answer.failure(), answer.invites_polling())?;
    Ok(answer)
}

fn begin(turn: &Turn, entry: &'static EntryPoint) -> Result<&'static World> {
    if thread::runs_callbacks() {
        return Err(Code::NotPermitted.into());
    }
    if turn.shared.has_ended() {
        return Err(Code::CudartUnloading.into());
    }
    let (world, caller) = (turn.world(), Identity::current());
    thread::enter(entry);
    if world.last_caller.replace(caller) != caller {
        world.machine.lose_determinism("several host threads made calls");
    }
    world.process.admit(entry)?;
    world.machine.call_started(entry);
    Ok(world)
}

fn end(turn: &mut Turn, entry: &EntryPoint, failure: Option<String>, polls: bool) -> Result<()> {
    let world = turn.world();
    if polls {
        let time = (world.poll_time.get() * 9 / 8).clamp(SHORTEST_POLL, LONGEST_POLL);
        world.poll_time.set(time);
        block_on(turn, pin!(world.process.runtime().sleep(time)))?;
    } else {
        // A loop that polls may make other calls too, so the steps shrink rather than start over.
        world.poll_time.set(world.poll_time.get() * 31 / 32);
    }
    if !world.process.runtime().is_busy() && failure.is_none() {
        world.poll_time.take();
    }
    world.process.runtime().take_output().iter().for_each(output::print);
    world.machine.call_ended(entry, failure.as_deref());
    Ok(())
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Steps the machine until `future` is ready. Other threads get turns between the steps.
pub(crate) fn block_on(
    turn: &mut Turn,
    mut future: Pin<&mut dyn Future<Output = ()>>,
) -> Result<()> {
    let world = turn.world();
    let woken = Arc::new(Woken(AtomicBool::new(true)));
    // NVML waits only for as long as it is asked to.
    let waits_for_gpu = thread::library() != Library::Management;
    let waker = Waker::from(woken.clone());
    let (mut waiting_since, mut turn_began) = (world.machine.now(), Instant::now());
    let began = turn_began;
    loop {
        if turn.shared.has_ended() {
            return Err(Code::CudartUnloading.into());
        }
        if woken.0.swap(false, Ordering::Relaxed) {
            let is_ready = future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
            world.run_tasks();
            if is_ready {
                return Ok(());
            }
        } else if let Some(limit) = world.process.callbacks.time_limit(&*world.machine) {
            waiting_since = world.machine.now();
            // Past its patience the limit runs on with the wall clock, and is never quite reached.
            if waiting_since < limit && turn_began.elapsed() < TURN_LENGTH {
                world.step(limit);
            } else {
                turn.wait_for_callback(TURN_LENGTH);
                turn_began = Instant::now();
            }
        } else if world.process.runtime().awaits_peer()
            && world.machine.now() - waiting_since > began.elapsed() + PEER_HEAD_START
        {
            turn.wait_for_callback(TURN_LENGTH);
        } else if turn_began.elapsed() < TURN_LENGTH {
            world.step(Duration::MAX);
        } else if waits_for_gpu && world.machine.has_stalled(waiting_since) {
            let why = "a call made no progress for longer than the policy allows";
            log::once(why, why);
            return Err(Code::Unknown.because(why));
        } else {
            world.machine.tidy();
            turn.give_way();
            turn_began = Instant::now();
        }
    }
}

/// Stops the machine after a panic, which may have left it in any state.
pub(crate) fn give_up(shared: &'static Shared, panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked");
    // Models cannot fail, so one that the host refuses memory panics with the system's error.
    if text.contains(&format!("{:?}", std::io::ErrorKind::OutOfMemory)) {
        let why = "the host has run out of memory for the simulated GPU";
        ending::finish(&shared.turn(), &Ending::Failure(why.into()));
        ending::fatal(why);
    }
    let why = format!("a bug in the simulator stopped the machine: {text}");
    log::always(&why);
    ending::finish(&shared.turn(), &Ending::Failure(why.clone()));
    Code::Unknown.because(why)
}
