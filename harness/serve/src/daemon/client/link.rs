//! The socket, the requests that are open on it, and the client's tasks and timers.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use egpusim_driver::task::Signal;
use egpusim_driver::{Cause, Pending, gpu};
use egpusim_testbed::{Executor, Waits};
use serde::de::DeserializeOwned;

use super::gpu::Mirror;
use super::memory::Memory;
use crate::daemon::Error;
use crate::daemon::protocol::{Answer, GREETING, Id, Message, Request, Update, encode};
use crate::wire::{self, Wire, garbage};

/// A machine hears nobody while it computes one library call.
const GREETING_LIMIT: Duration = Duration::from_secs(60);
const MOST_UPDATE_BYTES: usize = 1 << 30;
/// A shorter sleep is over before the system could time it.
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);
/// What every call fails with once the machine has gone.
pub const GONE: gpu::Error = gpu::Error::Lost(Cause::UnexpectedDisconnect);

pub struct Link {
    wire: RefCell<Wire>,
    is_alive: Cell<bool>,
    last_id: Cell<Id>,
    open: RefCell<BTreeMap<Id, Promise>>,
    /// For each live address space, why it has ended.
    pub space_ends: RefCell<BTreeMap<Id, Option<gpu::Error>>>,
    mirrors: Vec<Rc<Mirror>>,
    pub memory: Memory,
    pub executor: Executor,
    timers: Waits<(Duration, Id), ()>,
    /// The machine's time at an instant of the wall clock.
    origin: (Instant, Duration),
    updates_seen: Cell<u64>,
    /// Shutting it down wakes the thread that is in [`Self::rest`].
    alarm: Cell<Option<UnixStream>>,
    pub awaits_calls: bool,
    pub is_measuring: Cell<bool>,
    pub transparent_recovery: Cell<Option<bool>>,
}

/// An answer that may not have come yet. Clones share it.
#[derive(Clone, Default)]
pub struct Promise(Rc<(OnceCell<Answer>, Signal)>);

/// Something that the client has made in the machine, until this is dropped.
pub struct Object {
    pub link: Rc<Link>,
    pub id: Id,
}

impl Link {
    pub fn open(stream: UnixStream) -> Result<Rc<Self>, Error> {
        let mut wire = Wire::new(stream).map_err(Error::Silent)?;
        wire.queue(GREETING.as_bytes());
        let theirs = await_frame(&mut wire).map_err(Error::Silent)?;
        if theirs != GREETING.as_bytes() {
            return Err(Error::Mismatch {
                theirs: theirs.escape_ascii().to_string(),
                ours: GREETING,
            });
        }
        let first: Update = await_frame(&mut wire)
            .and_then(|frame| postcard::from_bytes(&frame).map_err(garbage))
            .map_err(Error::Silent)?;
        Ok(Rc::new(Self {
            wire: RefCell::new(wire),
            is_alive: Cell::new(true),
            last_id: Cell::default(),
            open: RefCell::default(),
            space_ends: RefCell::default(),
            mirrors: first.gpus.into_iter().map(Mirror::new).collect(),
            memory: Memory::default(),
            executor: Executor::default(),
            timers: Waits::default(),
            origin: (Instant::now(), first.time),
            updates_seen: Cell::new(1),
            alarm: Cell::default(),
            awaits_calls: first.awaits_calls,
            is_measuring: Cell::default(),
            transparent_recovery: Cell::default(),
        }))
    }

    pub fn mirrors(&self) -> impl Iterator<Item = Rc<Mirror>> {
        self.mirrors.iter().cloned()
    }

    pub fn is_alive(&self) -> bool {
        self.is_alive.get()
    }

    pub fn socket(&self) -> RawFd {
        self.wire.borrow().as_fd().as_raw_fd()
    }

    pub fn now(&self) -> Duration {
        self.origin.1 + self.origin.0.elapsed()
    }

    pub fn sleep(&self, duration: Duration) -> Pending<()> {
        let duration = if duration < SHORTEST_SLEEP { Duration::ZERO } else { duration };
        self.timers.open((self.now().saturating_add(duration), self.new_id()))
    }

    fn new_id(&self) -> Id {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    /// Queues a message. It leaves when the tasks have run.
    pub fn send(&self, message: &Message) {
        if self.is_alive() {
            self.wire.borrow_mut().queue(&encode(message));
        }
    }

    /// Names an object that [`Object::make`] is to make.
    pub fn object(self: &Rc<Self>) -> Object {
        Object { link: self.clone(), id: self.new_id() }
    }

    /// Sends a descriptor with the next request.
    pub fn enclose(&self, descriptor: OwnedFd) {
        self.wire.borrow_mut().enclose(descriptor);
    }

    pub fn post(&self, request: Request) -> Promise {
        self.post_as(self.new_id(), request)
    }

    fn post_as(&self, id: Id, request: Request) -> Promise {
        let promise = Promise::default();
        self.send(&Message::Request(id, request));
        if self.is_alive() {
            self.open.borrow_mut().insert(id, promise.clone());
        } else {
            promise.keep(Err(GONE));
        }
        promise
    }

    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, gpu::Error> {
        self.post(request).wait().await
    }

    /// The same for a call that is not `async`. No task runs meanwhile.
    pub fn call_now<T: DeserializeOwned>(&self, request: Request) -> Result<T, gpu::Error> {
        self.wait_now(&self.post(request))
    }

    pub fn wait_now<T: DeserializeOwned>(&self, promise: &Promise) -> Result<T, gpu::Error> {
        loop {
            self.flush();
            self.receive();
            match promise.get() {
                Some(result) => return result,
                None => self.wait(Duration::MAX),
            }
        }
    }

    pub fn run_tasks(&self) {
        self.end_rest();
        self.receive();
        let now = self.now();
        while let Some(key) = self.timers.first_key().filter(|&(time, _)| time <= now) {
            self.timers.answer(key, ());
        }
        while self.executor.poll_next() {}
        self.flush();
    }

    fn until_next_timer(&self) -> Duration {
        self.timers.first_key().map_or(Duration::MAX, |(time, _)| time.saturating_sub(self.now()))
    }

    /// A wait for news or the next timer that needs no hold on the link. It also ends when tasks
    /// are next run, since they may take the news or set an earlier timer.
    pub fn rest(&self) -> io::Result<impl FnOnce() + Send + use<>> {
        let (alarm, bell) = UnixStream::pair()?;
        self.alarm.set(Some(alarm));
        let limit = self.until_next_timer();
        let events = self.is_alive().then(|| self.wire.borrow().interest(true).events());
        let socket = self.socket();
        Ok(move || wire::wait_unowned(bell.as_fd(), events.map(|events| (socket, events)), limit))
    }

    fn end_rest(&self) {
        if let Some(alarm) = self.alarm.take() {
            // Closing would not do, for a forked child may have a copy.
            _ = alarm.shutdown(Shutdown::Both);
        }
    }

    /// Waits for news or the next timer, or for `limit`.
    pub fn wait_for_work(&self, limit: Duration) {
        let limit = limit.min(self.until_next_timer());
        if !limit.is_zero() {
            self.wait(limit);
        }
    }

    fn wait(&self, limit: Duration) {
        if self.is_measuring.get() {
            self.send(&Message::Waiting(self.updates_seen.get()));
        }
        let was_alive = self.is_alive();
        self.flush();
        let wire = self.wire.borrow();
        let mut socket = Vec::from_iter(was_alive.then(|| wire.interest(true)));
        wire::wait(&mut socket, limit);
    }

    fn flush(&self) {
        // The next read finds out that the machine has gone, after its last words.
        _ = self.wire.borrow_mut().flush();
    }

    fn receive(&self) {
        if self.is_alive() && self.take_updates().is_err() {
            self.die();
        }
    }

    fn take_updates(&self) -> io::Result<()> {
        loop {
            let frame = self.wire.borrow_mut().take_frame(MOST_UPDATE_BYTES)?;
            match frame {
                Some(frame) => self.apply(postcard::from_bytes(&frame).map_err(garbage)?),
                None if self.wire.borrow_mut().fill()? => {}
                None => return Ok(()),
            }
        }
    }

    fn apply(&self, update: Update) {
        self.updates_seen.update(|count| count + 1);
        for (mirror, update) in self.mirrors.iter().zip(update.gpus) {
            mirror.apply(update);
        }
        for (id, error) in update.ended_spaces {
            self.space_ends.borrow_mut().entry(id).and_modify(|end| *end = Some(error));
        }
        for (id, answer) in update.answers {
            self.open.borrow_mut().remove(&id).inspect(|promise| promise.keep(answer));
        }
    }

    fn die(&self) {
        self.is_alive.set(false);
        self.wire.borrow().hang_up();
        for mirror in &self.mirrors {
            mirror.lose_machine(self.now());
        }
        for promise in self.open.take().values() {
            promise.keep(Err(GONE));
        }
    }

    /// Hangs up, and drops what holds this link from inside it.
    pub fn close(&self) {
        self.memory.clear(self);
        self.flush();
        self.die();
        self.executor.clear();
        self.end_rest();
    }
}

fn await_frame(wire: &mut Wire) -> io::Result<Vec<u8>> {
    let began = Instant::now();
    loop {
        if let Some(frame) = wire.take_frame(MOST_UPDATE_BYTES)? {
            return Ok(frame);
        }
        wire.flush()?;
        let left = GREETING_LIMIT.checked_sub(began.elapsed()).ok_or(ErrorKind::TimedOut)?;
        wire::wait(&mut [wire.interest(true)], left);
        wire.fill()?;
    }
}

impl Promise {
    fn keep(&self, answer: Answer) {
        self.0.0.get_or_init(|| answer);
        self.0.1.notify();
    }

    pub fn get<T: DeserializeOwned>(&self) -> Option<Result<T, gpu::Error>> {
        let bytes = self.0.0.get()?.as_ref().map_err(Clone::clone);
        Some(bytes.and_then(|bytes| postcard::from_bytes(bytes).map_err(|_| GONE)))
    }

    pub async fn wait<T: DeserializeOwned>(&self) -> Result<T, gpu::Error> {
        self.0.1.until(|| self.get()).await
    }
}

impl Object {
    pub fn make(&self, request: Request) -> Promise {
        self.link.post_as(self.id, request)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.link.space_ends.borrow_mut().remove(&self.id);
        self.link.send(&Message::Forget(self.id));
    }
}
