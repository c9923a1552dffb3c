//! Downstream port containment, which only the root port has.

use egpusim_sim::Time;
use egpusim_spec::pcie::dpc::{self, Control, Reason, Status};
use egpusim_spec::port::Bdf;

use super::Space;
use crate::records;

impl Space {
    fn containment_control(&self) -> Control {
        Control::from_bits_retain(self.read_16(self.at.dpc + dpc::CONTROL))
    }

    #[inline]
    fn containment_status(&self) -> Status {
        Status::from_bits_retain(self.read_16(self.at.dpc + dpc::STATUS))
    }

    /// Whether the port is holding its link down after an error.
    #[inline]
    pub fn is_contained(&self) -> bool {
        self.at.dpc != 0 && self.containment_status().contains(Status::TRIGGERED)
    }

    pub fn containment_is_interrupting(&self) -> bool {
        self.containment_control().contains(Control::INTERRUPT)
            && self.containment_status().contains(Status::INTERRUPT)
    }

    pub fn take_software_trigger(&mut self) -> bool {
        self.take(self.at.dpc + dpc::CONTROL, Control::SOFTWARE_TRIGGER.bits())
    }

    /// Triggers containment, if software has enabled it for this reason. True if it did.
    pub fn contain(&mut self, now: Time, reason: Reason, source: Bdf) -> bool {
        let control = self.containment_control();
        let enables = match reason {
            Reason::NonFatalMessage => Control::ON_NON_FATAL,
            _ => Control::ON_FATAL | Control::ON_NON_FATAL,
        };
        if !control.intersects(enables) || self.is_contained() {
            return false;
        }
        let mut status = Status::TRIGGERED;
        status.set(Status::INTERRUPT, control.contains(Control::INTERRUPT));
        let status = status.bits() | reason as u16;
        self.set(self.at.dpc + dpc::STATUS, dpc::REASON_MASK.into(), 0);
        self.raise(self.at.dpc + dpc::STATUS, status.into());
        self.set(self.at.dpc + dpc::SOURCE, 0xffff, source.0.into());
        let why = match reason {
            Reason::Uncorrectable => "its own error".into(),
            Reason::NonFatalMessage => format!("a non-fatal error of {source}"),
            Reason::FatalMessage => format!("a fatal error of {source}"),
            Reason::Software => "software's request".into(),
        };
        let text = format!("DPC takes the root port's link down, on {why}");
        self.trace.describe(now, &records::CONTAINED, &[status.into(), source.0.into()], &text);
        true
    }

    pub fn record_release(&self, now: Time) {
        self.trace.describe(now, &records::RELEASED, &[], "software releases the link from DPC");
    }
}
