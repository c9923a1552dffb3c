//! The program's host functions. They run in order on one thread, outside the machine.
//!
//! Like the rest of the host's computing they take no simulated time: time stands still for one,
//! unless it takes so long that it may be waiting for the GPU.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use egpusim_cuda::HostCall;

use crate::world::Shared;
use crate::{Machine, call, thread};

/// How long time stands still for a host function.
const PATIENCE: Duration = Duration::from_millis(200);

/// What a program's own threads get by default on Linux.
const STACK_BYTES: usize = 8 << 20;

type Function = Box<dyn FnOnce() + Send>;

/// Makes what to run each time that a stream gets to it. A graph may get there many times.
type Maker = Box<dyn Fn() -> Function>;

#[derive(Default)]
pub(crate) struct Callbacks {
    /// A token is an index into this.
    makers: RefCell<Vec<Maker>>,
    running: RefCell<VecDeque<HostCall>>,
    /// When the oldest running function started, on the wall clock and the machine's.
    started: Cell<Option<(Instant, Duration)>>,
    worker: OnceCell<Sender<Function>>,
}

impl Callbacks {
    pub fn add(&self, function: impl Fn() + Clone + Send + 'static) -> u64 {
        let mut makers = self.makers.borrow_mut();
        makers.push(Box::new(move || Box::new(function.clone())));
        makers.len() as u64 - 1
    }

    pub fn were_used(&self) -> bool {
        !self.makers.borrow().is_empty()
    }

    pub fn start(&self, call: HostCall, now: Duration) {
        let function = self.makers.borrow()[call.token as usize]();
        self.running.borrow_mut().push_back(call);
        self.started.set(self.started.get().or(Some((Instant::now(), now))));
        let worker = self.worker.get_or_init(|| {
            let (sender, functions) = channel();
            thread::spawn("egpusim-hostfn", STACK_BYTES, || work(functions));
            sender
        });
        // The worker has gone only if the machine has ended.
        _ = worker.send(function);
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

fn work(functions: Receiver<Function>) {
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
