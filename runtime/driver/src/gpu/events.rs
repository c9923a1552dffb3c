//! What the GPU tells the driver: fences, replies and faults. Also the limit on a kernel's time.

use std::rc::Rc;
use std::time::Duration;

use egpusim_spec::nvidia::fault::{self, ChannelFault};
use egpusim_spec::nvidia::queue::Message;
use egpusim_spec::nvidia::regs::{self, Interrupts};
use egpusim_spec::nvidia::rpc::Function;
use zerocopy::FromBytes;

use super::space::SpaceState;
use super::{Counters, Error, Failure, Fault, FaultKind, LocalCard};
use crate::{Cause, Note};

/// NVIDIA's number for a channel that was stopped for taking too long.
const XID_KERNEL_TIMEOUT: u32 = 8;
/// Only the first errors are kept.
const MOST_XIDS: usize = 1024;

impl LocalCard {
    /// Answers an interrupt, or makes up for a lost one.
    pub(crate) async fn service(&self) {
        self.counters.update(|all| Counters { services: all.services + 1, ..all });
        // Most interrupts are explained by what is in host memory, which saves a round trip.
        if self.collect() || self.has_failed() {
            return;
        }
        let status = self.hardware.read(regs::INTERRUPT_STATUS).await.unwrap_or(0);
        if status != 0 && self.check().is_ok() {
            self.hardware.write(regs::INTERRUPT_STATUS, status);
            if status & Interrupts::ALARM.bits() != 0 {
                self.alarm.set(true);
                self.news.notify();
            }
        }
    }

    /// Takes in what the GPU has written to host memory, and says whether there was anything.
    pub(super) fn collect(&self) -> bool {
        if self.has_failed() {
            return false;
        }
        let mut found = false;
        for space in self.spaces.borrow().iter() {
            for ring in space.rings.borrow().iter() {
                found |= ring.retire(&self.hardware);
            }
        }
        let received = self.gsp.borrow_mut().as_mut().map(|gsp| gsp.receive(&self.hardware));
        match received.unwrap_or(Ok(None)) {
            Ok(None) => {}
            Ok(Some(events)) => {
                for event in events.iter() {
                    self.take_event(event);
                }
                found = true;
            }
            Err(failure) => self.report(failure),
        }
        self.reap_spaces();
        if found {
            self.changed.notify();
        }
        found
    }

    fn take_event(&self, event: &Message) {
        match Function::from_repr(event.function) {
            Some(Function::InitDone) => self.gsp_is_up.set(true),
            Some(Function::ChannelFault) => match ChannelFault::read_from_prefix(&event.body) {
                Ok((fault, text)) => self.take_fault(&fault, &String::from_utf8_lossy(text)),
                Err(_) => self
                    .report(Failure::new(Cause::DataCorruption, "a fault's report is cut short")),
            },
            // An error log only repeats the fault that follows it.
            _ => {}
        }
    }

    /// Ends one address space if the fault is its own doing, and else reports the device.
    fn take_fault(&self, fault: &ChannelFault, text: &str) {
        let space = self.space_of(fault.channel.get());
        let is_mapped = space.as_ref().is_some_and(|space| space.is_mapped(fault.address()));
        let reported = fault::FaultKind::from_repr(fault.kind.get());
        let kind = reported.and_then(|kind| blame(kind, is_mapped));
        let detail = self.log_xid(fault.xid.get(), text.trim_end_matches('\0'));
        match (kind, space) {
            _ if reported == Some(fault::FaultKind::BusTimeout) => {
                self.report(Failure::new(Cause::Timeout, detail));
            }
            (None, _) => self.report(Failure::new(Cause::DataCorruption, detail)),
            (Some(kind), Some(space)) => self.end_space(&space, Fault { kind, detail }),
            // The space was closed while the report was on its way.
            (Some(_), None) => {}
        }
    }

    /// Notes that the host's IOMMU refused one of the GPU's addresses, which counts as a page fault.
    pub(crate) fn log_refused_address(&self) {
        self.log_xid(fault::Xid::MmuFault as u32, "");
    }

    fn log_xid(&self, xid: u32, text: &str) -> String {
        let mut xids = self.xids.borrow_mut();
        if xids.len() < MOST_XIDS {
            xids.push(xid);
        }
        format!("Xid {xid}: {text}")
    }

    fn end_space(&self, space: &SpaceState, fault: Fault) {
        self.hardware.port.note(Note::Saw(&fault.detail));
        space.stop(self, Error::Fault(fault));
    }

    fn space_of(&self, token: u32) -> Option<Rc<SpaceState>> {
        let has_channel = |space: &&Rc<SpaceState>| {
            space.rings.borrow().iter().any(|ring| ring.token.get() == Some(&token))
        };
        self.spaces.borrow().iter().find(has_channel).cloned()
    }

    /// Ends the address space of any kernel that runs for longer than `limit`.
    pub(super) async fn time_kernels(self: Rc<Self>, limit: Duration) {
        let mut pause = limit;
        while self.check().is_ok() {
            self.changed.until(|| (self.has_work() || self.check().is_err()).then_some(())).await;
            self.hardware.port.platform.sleep(pause).await;
            pause = limit;
            if self.check().is_ok()
                && let Some(sensors) = self.sensor_block().await
            {
                let age = Duration::from_micros(sensors.oldest_kernel_micros.get());
                if age < limit {
                    pause = limit - age;
                } else if let Some(space) = self.space_of(sensors.oldest_kernel_channel.get()) {
                    let text = format!("a kernel ran for longer than {limit:?}");
                    let detail = self.log_xid(XID_KERNEL_TIMEOUT, &text);
                    self.end_space(&space, Fault { kind: FaultKind::Timeout, detail });
                }
            }
        }
    }
}

/// The application's mistake behind a fault. `None` if the hardware is to blame.
fn blame(kind: fault::FaultKind, is_mapped: bool) -> Option<FaultKind> {
    use fault::FaultKind::*;
    match kind {
        Unmapped if is_mapped => None,
        BadCommand | Bus | BusTimeout | Ecc => None,
        Unmapped | OutOfRange | StackOverflow => Some(FaultKind::IllegalAddress),
        Misaligned => Some(FaultKind::MisalignedAddress),
        IllegalInstruction | BadProgram => Some(FaultKind::IllegalInstruction),
        Trap | Deadlock | BadLaunch => Some(FaultKind::Trap),
        Assert => Some(FaultKind::Assertion),
    }
}
