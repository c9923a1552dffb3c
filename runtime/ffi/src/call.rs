//! A blocking C call: it steps the machine until its future is ready, and lets no panic out.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use egpusim_cuda::{Code, Error, Result};
use egpusim_spec::host::OutOfHostMemory;

use crate::thread::{self, Identity};
use crate::world::{Shared, Turn, World};
use crate::{
    Answer, Connect, Ending, EntryPoint, Failed, Library, Machine, Process, ending, last_error,
    log, output,
};

/// How long a thread keeps the machine while others wait for it.
const TURN_LENGTH: Duration = Duration::from_micros(500);

/// A call that waits for another thread's rank gets only this far ahead of the wall clock, or a
/// thread that is merely slow would be taken for a stall.
const PEER_HEAD_START: Duration = Duration::from_millis(100);

/// Each query in a row that is told to try again takes an eighth longer than the last.
const SHORTEST_POLL: Duration = Duration::from_nanos(100);
const LONGEST_POLL: Duration = Duration::from_millis(10);

/// A call's work. It is boxed so that the code here is compiled once, not for each entry point.
type Work<'a, A> = Pin<Box<dyn Future<Output = A> + 'a>>;

/// Makes a call that needs the machine, and starts the machine if this is the first.
pub fn call<A: Answer>(
    entry: &'static EntryPoint,
    body: &dyn Fn(&Rc<Process>) -> Work<'_, A>,
) -> A::C {
    call_async(entry, async |process| body(process).await)
}

/// As [`call`], for a body that waits for nothing.
pub fn call_at_once<A: Answer>(
    entry: &'static EntryPoint,
    body: &dyn Fn(&Rc<Process>) -> A,
) -> A::C {
    call_async(entry, async |process| body(process))
}

/// As [`call`], for the few callers that are not entry points themselves.
pub fn call_async<A: Answer>(
    entry: &'static EntryPoint,
    body: impl AsyncFnOnce(&Rc<Process>) -> A,
) -> A::C {
    let (mut body, mut answer) = (Some(body), None);
    let ended = in_turn(entry.connect, &mut |turn, world| {
        begin(world, entry)?;
        let mut work = pin!(body.take().ok_or(Code::Unknown)?(&world.process));
        block_on(turn, world, &mut |context| {
            work.as_mut().poll(context).map(|it| answer = Some(it))
        })?;
        end(turn, world, entry, answer.as_ref().and_then(A::failed))
    });
    let answer = ended.and_then(|()| answer.ok_or(Code::Unknown.into()));
    answer.unwrap_or_else(A::refused).into_c(entry)
}

/// Makes a call that needs no machine.
pub fn call_plain<A: Answer>(entry: &'static EntryPoint, body: &dyn Fn() -> A) -> A::C {
    let answer = catch_unwind(AssertUnwindSafe(body));
    let answer = answer.unwrap_or_else(|_| A::refused(Code::Unknown.into()));
    if let Some(what) = refusal(entry, answer.failed()) {
        // A machine that has ended has given its verdict.
        _ = with_machine(|machine| machine.refused(&what, entry.library.is_math()));
    }
    answer.into_c(entry)
}

/// The body of every function that is not implemented.
#[doc(hidden)]
pub fn refuse(entry: &EntryPoint, status: u32) -> u32 {
    let what = format!("{} is not supported", entry.name);
    log::once(entry.name, &what);
    if entry.is_for_work() {
        _ = with_machine(|machine| machine.refused(&what, false));
    }
    if entry.library == Library::Runtime {
        last_error::set(status);
    }
    status
}

/// Lends the machine itself, and starts it if this is the first call.
pub fn with_machine<T: Send>(act: impl Fn(&dyn Machine) -> T) -> Result<T> {
    let mut result = None;
    in_turn(Connect::AtStart, &mut |_, world| {
        result = Some(act(&*world.machine));
        world.run_tasks();
        Ok(())
    })?;
    result.ok_or(Code::Unknown.into())
}

fn in_turn(connect: Connect, act: &mut dyn FnMut(&Turn, &World) -> Result<()>) -> Result<()> {
    let shared = Shared::get();
    shared.calls_started.fetch_add(1, Ordering::AcqRel);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let turn = shared.turn();
        act(&turn, turn.world(connect).ok_or(Code::CudartUnloading)?)
    }));
    shared.calls_ended.fetch_add(1, Ordering::AcqRel);
    outcome.unwrap_or_else(|panic| Err(give_up(shared, &*panic)))
}

fn begin(world: &World, entry: &'static EntryPoint) -> Result<()> {
    if thread::runs_callbacks() {
        return Err(Code::NotPermitted.into());
    }
    let caller = Identity::current();
    thread::enter(entry);
    if world.last_caller.replace(caller) != caller {
        world.machine.lose_determinism("several host threads made calls");
    }
    world.process.admit(entry)?;
    world.machine.call_started(entry);
    Ok(())
}

fn end(turn: &Turn, world: &World, entry: &EntryPoint, failed: Option<Failed<'_>>) -> Result<()> {
    let runtime = world.process.runtime();
    if failed.is_some_and(|failed| failed.invites_polling) {
        let time = (world.poll_time.get() * 9 / 8).clamp(SHORTEST_POLL, LONGEST_POLL);
        world.poll_time.set(time);
        let mut sleep = pin!(runtime.sleep(time));
        block_on(turn, world, &mut |context| sleep.as_mut().poll(context))?;
    } else {
        // A loop that polls may make other calls too, so the steps shrink rather than start over.
        world.poll_time.set(world.poll_time.get() * 31 / 32);
    }
    if !runtime.is_busy() && failed.is_none() {
        world.poll_time.take();
    }
    for message in runtime.take_output() {
        output::print(&message);
    }
    if let Some(what) = refusal(entry, failed) {
        world.machine.refused(&what, entry.library.is_math());
    }
    let error = failed.and_then(|failed| failed.error);
    if last_error::is_seen(error)
        && let Some(error) = error
    {
        world.machine.reported(error);
    }
    world.machine.call_ended(entry, failed.map(|failed| failed.text.to_string()).as_deref());
    Ok(())
}

/// What to tell the machine, if a call has left work undone because of the simulator's limits.
fn refusal(entry: &EntryPoint, failed: Option<Failed<'_>>) -> Option<String> {
    let error = failed?.error?;
    let is_question = entry.library.is_math() && !entry.is_for_work();
    (error.is_refusal && !is_question).then(|| format!("{}: {}", entry.name, error.detail))
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Steps the machine until `poll` is ready. Other threads get turns between the steps.
pub(crate) fn block_on(
    turn: &Turn,
    world: &World,
    poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
) -> Result<()> {
    let woken = Arc::new(Woken(AtomicBool::new(true)));
    // NVML waits only for as long as it is asked to.
    let waits_for_gpu = thread::library() != Library::Nvml;
    let waker = Waker::from(woken.clone());
    let (mut waiting_since, mut turn_began) = (world.machine.now(), Instant::now());
    let began = turn_began;
    loop {
        if turn.shared.has_ended() {
            return Err(Code::CudartUnloading.into());
        }
        if woken.0.swap(false, Ordering::Relaxed) {
            let is_ready = poll(&mut Context::from_waker(&waker)).is_ready();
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
    if let Some(why) = panic.downcast_ref::<OutOfHostMemory>().map(ToString::to_string) {
        ending::finish(&shared.turn(), &Ending::Failure(why.clone()));
        ending::fatal(&why);
    }
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked");
    let why = format!("a bug in the simulator stopped the machine: {text}");
    log::always(&why);
    ending::finish(&shared.turn(), &Ending::Failure(why.clone()));
    Code::Unknown.because(why)
}
