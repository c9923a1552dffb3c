//! Contexts as the C interfaces have them: one primary for each device, others that the program
//! makes, and for each thread a stack whose top is current. Also what a stream's handle means.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use egpusim_cuda::{Code, Context, Event, Result, Stream};
use egpusim_driver::task::Turnstile;
use rustc_hash::FxHashMap;

use crate::thread::{self, Identity};
use crate::{Handle, Handles, Object, Process};

const LEGACY_STREAM: Handle = Handle(1);
const PER_THREAD_STREAM: Handle = Handle(2);

/// What a `CUcontext` stands for. A primary context keeps its handle through every reset.
#[derive(Default)]
pub struct ContextSlot {
    /// Its device's ordinal.
    pub device: usize,
    /// Whether it is that device's primary context.
    pub is_primary: bool,
    /// The flags that the program gave. They only steer how a real host waits.
    pub flags: Cell<u32>,
    /// How many users a primary context has. The Runtime API counts as one.
    pub users: Cell<u32>,
    used_by_runtime: Cell<bool>,
    core: RefCell<Option<Context>>,
    /// Contexts that were lost with their GPU, and still hold their addresses.
    set_aside: RefCell<Vec<Context>>,
    changing: Turnstile,
    thread_streams: RefCell<FxHashMap<Identity, Stream>>,
}

/// What a stream's handle stands for.
pub struct StreamObject {
    /// The context that it was made in.
    pub context: Context,
    /// Its queue.
    pub stream: Stream,
    /// As the program gave them.
    pub flags: u32,
}

impl Object for StreamObject {}

/// What an event's handle stands for.
pub struct EventObject {
    /// The context that it was made in.
    pub context: Context,
    /// Its mark.
    pub event: Event,
}

impl Object for EventObject {}

pub(crate) struct Contexts {
    primaries: Vec<Handle>,
    stacks: RefCell<FxHashMap<Identity, Vec<Handle>>>,
}

impl Contexts {
    pub fn new(devices: usize, handles: &Handles) -> Self {
        let primary = |device| ContextSlot { device, is_primary: true, ..ContextSlot::default() };
        let primaries = (0..devices).map(|device| handles.insert(primary(device))).collect();
        Self { primaries, stacks: RefCell::default() }
    }
}

impl ContextSlot {
    /// The context, unless it is a primary one that is not in use.
    pub fn core(&self) -> Option<Context> {
        self.core.borrow().clone()
    }

    /// Makes way for a fresh context, if `lost` is still the slot's. It ends when that one does.
    pub fn set_aside(&self, lost: &Context) {
        if self.core().as_ref() == Some(lost) {
            self.set_aside.borrow_mut().extend(self.core.take());
            self.thread_streams.take();
        }
    }
}

impl Process {
    /// The calling thread's context. A Runtime API call starts a primary one if it has to.
    pub async fn context(&self) -> Result<Context> {
        let is_runtime = self.library().makes_own_context();
        if is_runtime && self.current() == Handle::NULL {
            self.set_current(self.primary(self.ordinal(0)?));
        }
        let slot = self.slot(Handle::NULL)?;
        if is_runtime && slot.is_primary {
            return self.primary_context(slot.device).await;
        }
        slot.core().ok_or(Code::ContextIsDestroyed.into())
    }

    /// The device of the calling thread's context. The Runtime API starts on device 0.
    pub fn device(&self) -> Result<usize> {
        match self.current() {
            Handle::NULL if self.library().makes_own_context() => self.ordinal(0),
            _ => Ok(self.slot(Handle::NULL)?.device),
        }
    }

    /// A device's primary context, which the Runtime API from now on counts as using.
    pub async fn primary_context(&self, device: usize) -> Result<Context> {
        let slot = self.slot(self.primary(device))?;
        let context = self.activate(&slot).await?;
        if !slot.used_by_runtime.replace(true) {
            slot.users.set(slot.users.get() + 1);
        }
        Ok(context)
    }

    /// The handle of the primary context of a device whose ordinal has been checked.
    pub fn primary(&self, device: usize) -> Handle {
        self.contexts.primaries[device]
    }

    /// What a context's handle stands for. Null means the current one.
    pub fn slot(&self, handle: Handle) -> Result<Rc<ContextSlot>> {
        let (handle, missing) = match (handle, self.current()) {
            (Handle::NULL, Handle::NULL) => (Handle::NULL, Code::DeviceUninitialized),
            (Handle::NULL, current) => (current, Code::ContextIsDestroyed),
            (given, _) => (given, Code::DeviceUninitialized),
        };
        self.handles.get(handle).map_err(|_| missing.into())
    }

    /// The handle by which the program knows `context`.
    pub fn handle_of(&self, context: &Context) -> Handle {
        let holds = |slot: &ContextSlot| slot.core.borrow().as_ref() == Some(context);
        self.handles.find(holds).unwrap_or_default()
    }

    /// Makes a context that is not a primary one.
    pub async fn create_context(&self, device: usize, flags: u32) -> Result<Handle> {
        let slot = ContextSlot { device, flags: flags.into(), ..ContextSlot::default() };
        self.activate(&slot).await?;
        Ok(self.handles.insert(slot))
    }

    /// Starts a slot's context if it has none. A recovery that is under way is waited for.
    pub async fn activate(&self, slot: &ContextSlot) -> Result<Context> {
        if let Some(context) = slot.core() {
            return Ok(context);
        }
        let _turn = slot.changing.enter().await;
        if let Some(context) = slot.core() {
            return Ok(context);
        }
        // If it ended badly, making the context fails with the cause.
        _ = self.gpu(slot.device).settled().await;
        let context = self.runtime().create_context(slot.device).await?;
        slot.core.replace(Some(context.clone()));
        Ok(context)
    }

    /// Ends a slot's context, with its work, memory and objects.
    pub async fn deactivate(&self, slot: &ContextSlot) {
        let _turn = slot.changing.enter().await;
        for context in slot.set_aside.take().into_iter().chain(slot.core.take()) {
            context.destroy().await;
            self.handles.remove_all_in(&context);
        }
        slot.thread_streams.take();
        let is_still_pinned = |alias| self.runtime().region(alias).is_some();
        self.registered.borrow_mut().retain(|_, (_, alias)| is_still_pinned(*alias));
    }

    pub(crate) async fn destroy_contexts(&self) {
        let is_live = |slot: &ContextSlot| slot.core().is_some();
        while let Some(slot) = self.handles.find(is_live).and_then(|live| self.slot(live).ok()) {
            self.deactivate(&slot).await;
        }
    }

    /// The top of the calling thread's stack, or null.
    pub fn current(&self) -> Handle {
        self.with_stack(|stack| stack.last().copied().unwrap_or_default())
    }

    /// Replaces the top of the calling thread's stack. Null only takes it off.
    pub fn set_current(&self, handle: Handle) {
        self.with_stack(|stack| {
            stack.pop();
            stack.extend(Some(handle).filter(|&handle| handle != Handle::NULL));
        });
    }

    /// Changes the calling thread's stack of contexts.
    pub fn with_stack<T>(&self, change: impl FnOnce(&mut Vec<Handle>) -> T) -> T {
        change(self.contexts.stacks.borrow_mut().entry(Identity::current()).or_default())
    }

    /// The stream that a handle means in the present call, and its context.
    pub async fn stream(&self, handle: Handle) -> Result<(Context, Stream)> {
        if handle > PER_THREAD_STREAM {
            let object = self.handles.get::<StreamObject>(handle)?;
            return Ok((object.context.clone(), object.stream.clone()));
        }
        let context = self.context().await?;
        if handle == LEGACY_STREAM || (handle == Handle::NULL && !thread::is_in(|it| it.per_thread))
        {
            let stream = context.default_stream();
            return Ok((context, stream));
        }
        let (slot, caller) = (self.slot(Handle::NULL)?, Identity::current());
        let known = slot.thread_streams.borrow().get(&caller).cloned();
        let stream = match known {
            Some(stream) => stream,
            None => context.create_blocking_stream().await?,
        };
        slot.thread_streams.borrow_mut().insert(caller, stream.clone());
        Ok((context, stream))
    }
}
