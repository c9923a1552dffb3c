//! Xid events: the errors that the driver has logged, and a GPU's falling off the bus.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use egpusim_driver::Cause;
use egpusim_driver::gpu::{self, Card};
use egpusim_ffi::{Handle, Lookup, Out, Process, Status as _, c_struct, entry};

use crate::nvml::system::{Device, check_started};
use crate::nvml::{Result, Status};

const XID_EVENTS: u64 = 0x8;
const OFF_THE_BUS: u32 = 79;
const LOOK_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
struct EventSet(RefCell<Vec<Watch>>);

/// How far one device's errors have been given out.
struct Watch {
    device: Handle,
    index: usize,
    card: Rc<Card>,
    given: usize,
}

/// `nvmlEventData_t`.
#[c_struct]
struct Event {
    device: Handle,
    kind: u64,
    xid: u64,
    instances: [u32; 2],
}

impl Watch {
    fn next(&mut self, process: &Process) -> Option<Event> {
        let has_fallen = self.card.check() == Err(gpu::Error::Lost(Cause::UnexpectedDisconnect));
        let mut xids = self.card.xids().into_iter().chain(has_fallen.then_some(OFF_THE_BUS));
        let Some(xid) = xids.nth(self.given) else {
            let card = process.runtime().card(self.index).ok()?;
            (self.card, self.given) = (Some(card).filter(|card| !Rc::ptr_eq(card, &self.card))?, 0);
            return self.next(process);
        };
        self.given += 1;
        let instances = [u32::MAX; 2];
        Some(Event { device: self.device, kind: XID_EVENTS, xid: xid.into(), instances })
    }
}

#[entry(nvmlEventSetCreate)]
fn create(process: &Process, set: Out<Handle>) -> Result {
    check_started(process)?;
    Ok(set.required()?.set(process.handles.insert(EventSet::default()))?)
}

#[entry(nvmlEventSetFree)]
fn free(process: &Process, set: Handle) -> Result {
    process.handles.remove::<EventSet>(set)?;
    Ok(())
}

#[entry(nvmlDeviceGetSupportedEventTypes)]
fn supported(_: &Device, kinds: Out<u64>) -> Result {
    Ok(kinds.set(XID_EVENTS)?)
}

/// Other kinds may be asked for beside Xids, and never come.
#[entry(nvmlDeviceRegisterEvents)]
fn register(process: &Rc<Process>, device: Handle, kinds: u64, set: Handle) -> Result {
    let Device { index, card } = &*Device::look_up(process, device)?;
    let set = process.handles.get::<EventSet>(set)?;
    Status::NotSupported.unless(kinds & XID_EVENTS != 0)?;
    let mut watches = set.0.borrow_mut();
    if watches.iter().all(|watch| watch.device != device) {
        watches.push(Watch { device, index: *index, card: card.clone(), given: card.xids().len() });
    }
    Ok(())
}

/// The time-out is in simulated time.
#[entry(nvmlEventSetWait_v2)]
async fn wait(process: &Process, set: Handle, out: Out<Event>, timeout_millis: u32) -> Result {
    let (set, out) = (process.handles.get::<EventSet>(set)?, out.required()?);
    let mut left = Duration::from_millis(timeout_millis.into());
    loop {
        if let Some(event) = set.0.borrow_mut().iter_mut().find_map(|watch| watch.next(process)) {
            return Ok(out.set(event)?);
        }
        Status::Timeout.unless(!left.is_zero())?;
        process.runtime().sleep(left.min(LOOK_INTERVAL)).await;
        left = left.saturating_sub(LOOK_INTERVAL);
    }
}
