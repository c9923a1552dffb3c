//! The process's one machine, and the lock that lets many threads take turns at it.
//!
//! The machine is single-threaded code. A thread touches it, and polls or drops its own call's
//! future, only while it has the [`Turn`].

use std::cell::{Cell, OnceCell, UnsafeCell};
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, Ordering};
use std::time::Duration;

use egpusim_cuda::Options;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::machine::START;
use crate::thread::Identity;
use crate::{Machine, Process, ending, fatal, host_memory, pacer};

/// One step simulates at most this much while the GPU works, so that it is soon over.
const BUSY_STEP: Duration = Duration::from_micros(20);

/// Null until the first call, and again in a forked child or after a replacement.
static SHARED: AtomicPtr<Shared> = AtomicPtr::new(ptr::null_mut());

/// The socket to a machine in another process, or -1.
static SOCKET: AtomicI32 = AtomicI32::new(-1);

/// What threads share. It is never freed, since a thread may be in a call while another exits.
#[derive(Default)]
pub(crate) struct Shared {
    lock: Mutex<()>,
    world: UnsafeCell<OnceCell<World>>,
    /// Rung when a host function returns.
    pub callback_returned: Condvar,
    pub calls_started: AtomicU64,
    pub calls_ended: AtomicU64,
    /// Set once the machine has stopped for good.
    pub ended: AtomicBool,
}

// SAFETY: `world` is reached only through a `Turn`, which holds the lock. Nothing of it leaves a
// call, because answers are `Send`.
unsafe impl Sync for Shared {}

pub(crate) struct World {
    pub machine: Box<dyn Machine>,
    pub process: Process,
    pub last_caller: Cell<Identity>,
    /// How long the next call that is told to try again will take.
    pub poll_time: Cell<Duration>,
}

/// A thread's turn at the machine.
pub(crate) struct Turn {
    pub shared: &'static Shared,
    guard: MutexGuard<'static, ()>,
}

impl Shared {
    pub fn get() -> &'static Self {
        Self::existing().unwrap_or_else(|| {
            let new = Box::into_raw(Box::default());
            // If another thread got there first, this one's few bytes are lost.
            _ = SHARED.compare_exchange(ptr::null_mut(), new, Ordering::AcqRel, Ordering::Acquire);
            Self::get()
        })
    }

    pub fn existing() -> Option<&'static Self> {
        // SAFETY: it is null or a leaked box.
        unsafe { SHARED.load(Ordering::Acquire).as_ref() }
    }

    /// Leaves the next call to start another machine. Gives the socket to this one, if it has one.
    pub fn forget() -> Option<i32> {
        let socket = SOCKET.swap(-1, Ordering::AcqRel);
        SHARED.store(ptr::null_mut(), Ordering::Release);
        (socket >= 0).then_some(socket)
    }

    pub fn is_forgotten(&self) -> bool {
        !ptr::eq(SHARED.load(Ordering::Acquire), self)
    }

    /// Frees a world that has ended, once the calls that were in it have failed.
    pub fn free_world(&'static self) {
        while self.calls_in_progress() > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _turn = self.turn();
        // SAFETY: only a call keeps the world between turns, and no new one enters an ended world.
        drop(unsafe { (*self.world.get()).take() });
    }

    pub fn turn(&'static self) -> Turn {
        Turn { shared: self, guard: self.lock.lock() }
    }

    pub fn turn_within(&'static self, patience: Duration) -> Option<Turn> {
        Some(Turn { shared: self, guard: self.lock.try_lock_for(patience)? })
    }

    pub fn calls_in_progress(&self) -> u64 {
        let ended = self.calls_ended.load(Ordering::Acquire);
        self.calls_started.load(Ordering::Acquire) - ended
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }
}

impl Turn {
    /// The world, unless it has not started or has ended. Use it only during this turn.
    pub fn running_world(&self) -> Option<&'static World> {
        self.cell().get().filter(|_| !self.shared.has_ended())
    }

    /// The world, which the first call starts. Use it only during this turn.
    pub fn world(&self) -> &'static World {
        self.cell().get_or_init(|| World::start(self.shared))
    }

    fn cell(&self) -> &'static OnceCell<World> {
        // SAFETY: it is changed only in `free_world`, which has the turn.
        unsafe { &*self.shared.world.get() }
    }

    /// Lets a waiting thread have a turn first.
    pub fn give_way(&mut self) {
        MutexGuard::bump(&mut self.guard);
    }

    /// Lets go of the machine until a host function returns, or for `limit` at most.
    pub fn wait_for_callback(&mut self, limit: Duration) {
        self.shared.callback_returned.wait_for(&mut self.guard, limit);
    }
}

impl World {
    fn start(shared: &'static Shared) -> Self {
        let start = START.get().unwrap_or_else(|| fatal("this library was built with no machine"));
        host_memory::reserve_device_addresses();
        let mut options = Options::default();
        options.host_allocator = Rc::new(host_memory::allocate);
        options.host_page_bytes = host_memory::page_bytes();
        let machine = start(options).unwrap_or_else(|why| fatal(&why));
        if machine.keeps_records() {
            ending::catch_signals();
        }
        SOCKET.store(machine.socket().unwrap_or(-1), Ordering::Release);
        pacer::spawn(shared);
        Self {
            process: Process::new(machine.runtime()),
            machine,
            last_caller: Cell::new(Identity::current()),
            poll_time: Cell::default(),
        }
    }

    /// Moves time on a little, but not past `limit`.
    pub fn step(&self, limit: Duration) {
        let is_busy = self.process.runtime().is_busy();
        self.machine.step(if is_busy { limit.min(self.machine.now() + BUSY_STEP) } else { limit });
        self.start_callbacks();
    }

    pub fn run_tasks(&self) {
        self.machine.run_tasks();
        self.start_callbacks();
    }

    fn start_callbacks(&self) {
        while let Some(call) = self.process.runtime().take_host_call() {
            self.process.callbacks.start(call, self.machine.now());
        }
    }
}
