//! The program's host functions. They run in order on one thread, outside the machine.
//!
//! Like the rest of the host's computing they take no simulated time: time stands still for one,
//! unless it takes so long that it may be waiting for the GPU.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use egpusim_cuda::HostCall;

use crate::world::Shared;
use crate::{Machine, call, log, thread};

/// How long time stands still for a host function.
const PATIENCE: Duration = Duration::from_millis(200);

/// What a program's own threads get by default on Linux.
const STACK_BYTES: usize = 8 << 20;

/// How many of the program's functions are queued, running or in graphs.
static ALIVE: AtomicUsize = AtomicUsize::new(0);

/// One of the program's functions, which is given its stream's status.
pub(crate) struct Function(Arc<dyn Fn(u32) + Send + Sync>);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Callbacks {
    running: RefCell<VecDeque<HostCall>>,
    /// When the oldest running function started, on the wall clock and the machine's.
    started: Cell<Option<(Instant, Duration)>>,
    worker: OnceCell<Sender<Job>>,
    is_closed: Cell<bool>,
}

impl Function {
    pub fn new(function: impl Fn(u32) + Send + Sync + 'static) -> Self {
        ALIVE.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(function))
    }

    pub fn any_is_alive() -> bool {
        ALIVE.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        ALIVE.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Callbacks {
    /// Starts no more, and waits for none: an exiting program has destroyed what they use, and may
    /// be exiting from one of them.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.started.take();
        self.running.take();
    }

    pub fn start(&self, call: HostCall, machine: &dyn Machine) {
        let Some(Function(function)) = call.function().filter(|_| !self.is_closed.get()) else {
            return;
        };
        let (function, mut status) = (function.clone(), 0);
        if let Err(error) = &call.status {
            log::explain("a stream's callback", error);
            machine.reported(error);
            status = error.code as u32;
        }
        self.running.borrow_mut().push_back(call);
        self.started.set(self.started.get().or(Some((Instant::now(), machine.now()))));
        let worker = self.worker.get_or_init(|| {
            let (sender, functions) = channel();
            thread::spawn("egpusim-hostfn", STACK_BYTES, || work(functions));
            sender
        });
        // The worker has gone only if the machine has ended.
        _ = worker.send(Box::new(move || function(status)));
    }

    /// How far time may move, while a host function is running. Nothing holds a shared machine's.
    pub fn time_limit(&self, machine: &dyn Machine) -> Option<Duration> {
        let (wall, simulated) = self.started.get().filter(|_| machine.socket().is_none())?;
        let overtime = wall.elapsed().saturating_sub(PATIENCE);
        if !overtime.is_zero() {
            machine.lose_determinism("time followed the wall clock during a long host function");
        }
        Some(simulated + overtime)
    }

    fn finish_oldest(&self, now: Duration) {
        let finished = self.running.borrow_mut().pop_front();
        self.started.set((!self.running.borrow().is_empty()).then(|| (Instant::now(), now)));
        drop(finished);
    }
}

fn work(functions: Receiver<Job>) {
    thread::become_callback_thread();
    let shared = Shared::get();
    for function in functions {
        function();
        let resume = || {
            let turn = shared.turn();
            if let Some(world) = turn.running_world() {
                world.process.callbacks.finish_oldest(world.machine.now());
                world.run_tasks();
            }
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(resume)) {
            call::give_up(shared, &*panic);
        }
        shared.callback_returned.notify_all();
    }
}
