//! A GPU and its boots, in another process.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use egpusim_driver::gpu::{
    Card, CardInterface, Counters, Error, Info, Limits, Sensors, Space, User, VramUse,
};
use egpusim_driver::task::{Call, Signal};
use egpusim_driver::{
    Cause, Change, Enclosure, GpuFunction, GpuInterface, Health, Note, Packets, Pending, Policy,
    PortInterface, State, Status,
};
use serde::de::DeserializeOwned;

use super::link::{GONE, Link};
use super::space::RemoteSpace;
use crate::daemon::protocol::{
    BootView, CardRequest, GpuRequest, GpuUpdate, Message, Remark, Request, View,
};

/// What the machine last said of a GPU.
pub struct Mirror {
    view: RefCell<View>,
    changes: RefCell<VecDeque<Change>>,
    counters: Cell<Counters>,
    /// The card of the boot in the view, if anybody holds it.
    card: RefCell<Weak<RemoteCard>>,
    changed: Signal,
}

pub struct RemoteGpu {
    link: Rc<Link>,
    index: u8,
    mirror: Rc<Mirror>,
    packets: Cell<Packets>,
}

pub struct RemoteCard {
    pub link: Rc<Link>,
    gpu: u8,
    boot: RefCell<BootView>,
    counters: Cell<Counters>,
}

impl Mirror {
    pub fn new(first: GpuUpdate) -> Rc<Self> {
        Rc::new(Self {
            view: RefCell::new(first.view),
            changes: RefCell::new(first.changes.into()),
            counters: Cell::new(first.counters),
            card: RefCell::default(),
            changed: Signal::default(),
        })
    }

    pub fn apply(&self, GpuUpdate { view, changes, lost, counters }: GpuUpdate) {
        if let Some(last_words) = lost {
            self.card.take().upgrade().inspect(|card| *card.boot.borrow_mut() = last_words);
        } else if let (Some(card), Some(boot)) = (self.card.borrow().upgrade(), &view.boot) {
            card.boot.borrow_mut().clone_from(boot);
            card.counters.set(counters);
        }
        let mut kept = self.changes.borrow_mut();
        kept.extend(changes);
        let surplus = kept.len().saturating_sub(Change::KEPT);
        kept.drain(..surplus);
        self.counters.set(counters);
        self.view.replace(view);
        self.changed.notify();
    }

    pub fn lose_machine(&self, time: Duration) {
        let (mut view, cause) = (self.view.borrow().clone(), Cause::UnexpectedDisconnect);
        let (state, error, number) = (State::Disconnected, Some(cause), view.status.changes + 1);
        view.status = Status { state, error, busy: false, changes: number, ..view.status };
        (view.is_settled, view.usable, view.function) = (true, Err(cause), None);
        let lost = view.boot.take().map(|boot| BootView { check: Err(GONE), ..boot });
        let change = Change { number, time, state, error, text: "the machine has stopped".into() };
        self.apply(GpuUpdate { view, changes: vec![change], lost, counters: self.counters.get() });
    }
}

impl RemoteGpu {
    pub fn new(link: &Rc<Link>, index: u8, mirror: Rc<Mirror>) -> Rc<Self> {
        Rc::new(Self { link: link.clone(), index, mirror, packets: Cell::default() })
    }

    async fn call<T: DeserializeOwned>(&self, request: GpuRequest) -> Result<T, Error> {
        self.link.call(Request::Gpu(self.index, request)).await
    }
}

impl GpuInterface for RemoteGpu {
    fn ask(&self, request: egpusim_driver::Request) -> Call<'_, Result<(), Cause>> {
        Box::pin(async {
            self.call(GpuRequest::Ask(request)).await.unwrap_or(Err(Cause::UnexpectedDisconnect))
        })
    }

    fn card(&self) -> Result<Rc<Card>, Cause> {
        let view = self.mirror.view.borrow();
        view.usable?;
        let held = self.mirror.card.borrow().upgrade();
        let card = match held {
            Some(card) => card,
            None => Rc::new(RemoteCard {
                link: self.link.clone(),
                gpu: self.index,
                boot: RefCell::new(view.boot.clone().ok_or(Cause::DeviceNotFound)?),
                counters: self.mirror.counters.clone(),
            }),
        };
        self.mirror.card.replace(Rc::downgrade(&card));
        Ok(card)
    }

    fn status(&self) -> Status {
        self.mirror.view.borrow().status
    }

    fn is_settled(&self) -> bool {
        self.mirror.view.borrow().is_settled
    }

    fn changed(&self) -> &Signal {
        &self.mirror.changed
    }

    fn changes_after(&self, number: u64) -> Vec<Change> {
        self.mirror.changes.borrow().iter().filter(|it| it.number > number).cloned().collect()
    }

    fn health(&self) -> Health {
        self.mirror.view.borrow().health
    }

    fn packets(&self) -> Call<'_, Packets> {
        Box::pin(async {
            if let Ok(packets) = self.call(GpuRequest::Packets).await {
                self.packets.set(packets);
            }
            self.packets.get()
        })
    }

    fn enclosure(&self) -> Option<Enclosure> {
        self.mirror.view.borrow().enclosure.clone()
    }

    fn function(&self) -> Option<GpuFunction> {
        self.mirror.view.borrow().function
    }

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.view.borrow().policy;
        if let Some(own_choice) = self.link.transparent_recovery.get() {
            policy.enable_transparent_recovery = own_choice;
        }
        policy
    }

    fn set_policy(&self, mut policy: Policy) {
        if self.link.transparent_recovery.get().is_some() {
            let shared = self.mirror.view.borrow().policy.enable_transparent_recovery;
            let own_choice = std::mem::replace(&mut policy.enable_transparent_recovery, shared);
            self.link.transparent_recovery.set(Some(own_choice));
        }
        // A machine that has gone needs no policy.
        _ = self.link.call_now::<()>(Request::Gpu(self.index, GpuRequest::SetPolicy(policy)));
    }

    fn limits(&self) -> Limits {
        self.mirror.view.borrow().limits
    }

    fn set_limits(&self, limits: Limits) -> Call<'_, Result<(), Error>> {
        Box::pin(self.call(GpuRequest::SetLimits(limits)))
    }

    fn port(&self) -> &(dyn PortInterface + 'static) {
        self
    }
}

impl PortInterface for RemoteGpu {
    fn now(&self) -> Duration {
        self.link.now()
    }

    fn sleep(&self, duration: Duration) -> Pending<()> {
        self.link.sleep(duration)
    }

    fn spawn(&self, task: Pending<()>) {
        self.link.executor.spawn(task);
    }

    fn note(&self, note: Note<'_>) {
        let remark = match note {
            Note::Work(work) => Remark::Work(work),
            Note::Call(name) if self.link.awaits_calls => Remark::Call(name.into()),
            Note::Saw(text) => Remark::Saw(text.into()),
            Note::Did(text) => Remark::Did(text.into()),
            // The others are the driver's alone.
            _ => return,
        };
        self.link.send(&Message::Note(self.index, remark));
    }
}

impl RemoteCard {
    fn request(&self, request: CardRequest) -> Request {
        Request::Card { gpu: self.gpu, boot: self.boot.borrow().number, request }
    }

    /// The root cause, if the boot is known to be over. The machine forgets those of old boots.
    fn explain(&self, error: Error) -> Error {
        self.check().err().unwrap_or(error)
    }

    async fn call<T: DeserializeOwned>(&self, request: CardRequest) -> Result<T, Error> {
        self.link.call(self.request(request)).await.map_err(|error| self.explain(error))
    }
}

impl CardInterface for RemoteCard {
    fn info(&self) -> Info {
        self.boot.borrow().info.clone()
    }

    fn counters(&self) -> Counters {
        self.counters.get()
    }

    fn xids(&self) -> Vec<u32> {
        self.boot.borrow().xids.clone()
    }

    fn check(&self) -> Result<(), Error> {
        self.boot.borrow().check.clone()
    }

    fn sensors(&self) -> Call<'_, Option<Sensors>> {
        Box::pin(async { self.call(CardRequest::Sensors).await.unwrap_or_default() })
    }

    fn vram_use(&self) -> Call<'_, Result<VramUse, Error>> {
        Box::pin(self.call(CardRequest::VramUse))
    }

    fn users(&self) -> Call<'_, Result<Vec<User>, Error>> {
        Box::pin(self.call(CardRequest::Users))
    }

    /// The machine has seen to that.
    fn share(self: Rc<Self>) -> Call<'static, Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }

    fn create_space(self: Rc<Self>) -> Call<'static, Result<Space, Error>> {
        Box::pin(async move {
            let space = RemoteSpace::new(self.clone());
            let made = space.object().make(self.request(CardRequest::CreateSpace));
            made.wait::<()>().await.map_err(|error| self.explain(error))?;
            Ok(Rc::new(space) as Space)
        })
    }
}
