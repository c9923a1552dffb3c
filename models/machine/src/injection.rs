//! What each fault does to a chain's hardware, and how it is seen to have fired.

use std::mem::discriminant;

use egpusim_gpu::Ailment;
use egpusim_pcie::{Damage, Hop, PacketKind, Reset, Side, Trap};
use egpusim_sim::Time;
use egpusim_spec::port::HostEvent;

use crate::chain::{Chain, Notices};
use crate::records;
use crate::{ClearedBy, Direction, Fault, FaultId, Notice, Place, Target};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Injection {
    pub id: FaultId,
    pub fault: Fault,
    /// The host's pinned bytes when it began.
    pinned_before: u64,
    /// [`Chain::touches`] when it began, until it has fired.
    touches_before: Option<u64>,
}

/// All of a chain's lasting faults together. Where two of a kind overlap, the worse one counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Condition {
    is_unplugged: bool,
    is_asleep: bool,
    is_lane_lost: bool,
    is_control_mute: bool,
    is_iommu_faulty: bool,
    cable_error_rate: f64,
    slot_error_rate: f64,
    ailments: Vec<Ailment>,
    pub is_stalled: bool,
    pub is_approval_withdrawn: bool,
    pub bar_window: Option<u64>,
    pub pin_limit: Option<u64>,
}

impl Condition {
    fn add(&mut self, injection: &Injection, is_tunnelled: bool) {
        let least =
            |limit: Option<u64>, other: u64| Some(limit.map_or(other, |limit| limit.min(other)));
        match injection.fault {
            Fault::LinkDrop => self.is_unplugged = true,
            Fault::Sleep => self.is_asleep = true,
            Fault::LaneLoss => self.is_lane_lost = true,
            Fault::ControlTimeout => self.is_control_mute = true,
            Fault::CreditStall => self.is_stalled = true,
            Fault::AuthRefused => self.is_approval_withdrawn = true,
            Fault::IommuFault => self.is_iommu_faulty = true,
            Fault::BitErrors { rate, place } => match hop(place, is_tunnelled) {
                Hop::Tunnel => self.cable_error_rate = self.cable_error_rate.max(rate),
                Hop::Slot => self.slot_error_rate = self.slot_error_rate.max(rate),
            },
            Fault::BarSpace { window_bytes } => {
                self.bar_window = least(self.bar_window, window_bytes)
            }
            Fault::PinnedPressure { leave_bytes } => {
                self.pin_limit =
                    least(self.pin_limit, injection.pinned_before.saturating_add(leave_bytes));
            }
            fault => ailment(fault).into_iter().for_each(|ailment| self.add_ailment(ailment)),
        }
    }

    fn add_ailment(&mut self, new: Ailment) {
        match (self.ailments.iter_mut().find(|old| discriminant(*old) == discriminant(&new)), new) {
            (None, _) => self.ailments.push(new),
            (Some(Ailment::HeldAt(old)), Ailment::HeldAt(new)) => *old = old.max(new),
            (Some(Ailment::Supply(old)), Ailment::Supply(new)) => *old = old.min(new),
            (Some(Ailment::Tenant { leave_bytes: old }), Ailment::Tenant { leave_bytes: new }) => {
                *old = new.min(*old);
            }
            (Some(_), _) => {}
        }
    }
}

impl Chain {
    pub fn inject(
        &mut self,
        now: Time,
        id: FaultId,
        fault: Fault,
        pinned_before: u64,
        notices: &mut Notices,
    ) {
        let mut injection = Injection { id, fault, pinned_before, touches_before: None };
        if let Some(trap) = self.trap(&injection) {
            self.pcie.arm(now, trap);
        }
        self.faults.push(injection);
        self.apply_faults(now, notices);
        // The GPU keeps one flag for a kind of ailment, which it has just cleared or set.
        injection.touches_before =
            self.touches(&injection).map(|count| if ailment(fault).is_some() { 0 } else { count });
        if injection.touches_before.is_none() {
            notices.push_back((self.port, Notice::FaultFired(id)));
        }
        self.faults.last_mut().expect("it was just added").touches_before =
            injection.touches_before;
    }

    pub fn heal(&mut self, now: Time, id: FaultId, notices: &mut Notices) {
        self.faults.retain(|injection| injection.id != id);
        self.pcie.disarm(id.0);
        self.apply_faults(now, notices);
    }

    /// Reports the faults that have just fired, and ends those that are used up or that `reset` clears.
    pub fn follow_faults(&mut self, now: Time, reset: Option<Reset>, notices: &mut Notices) {
        for index in 0..self.faults.len() {
            let injection = &self.faults[index];
            if injection.touches_before.is_some()
                && self.touches(injection) > injection.touches_before
            {
                notices.push_back((self.port, Notice::FaultFired(injection.id)));
                self.faults[index].touches_before = None;
            }
        }
        let is_over = |chain: &Self, injection: &Injection| match chain.trap(injection) {
            Some(trap) => chain.pcie.trap_left(trap.id) == 0,
            None => {
                reset.is_some()
                    && cleared_by(injection.fault).is_some_and(|needed| reset >= Some(needed))
            }
        };
        while let Some(over) = self.faults.iter().find(|injection| is_over(self, injection)) {
            self.heal(now, over.id, notices);
        }
    }

    /// A count that grows when a fault of this kind touches something. `None` for a fault that
    /// changes the hardware by itself.
    fn touches(&self, injection: &Injection) -> Option<u64> {
        if let Some(trap) = self.trap(injection) {
            return Some((trap.count - self.pcie.trap_left(trap.id)).into());
        }
        match injection.fault {
            Fault::BitErrors { place, .. } => Some(match (place, self.fabric()) {
                (Place::Cable, Some(fabric)) => fabric.counters().bit_errors,
                _ => self.pcie.totals().flipped_bits,
            }),
            Fault::ControlTimeout => Some(self.pcie.totals().packets.of(PacketKind::ControlPacket)),
            Fault::CreditStall => Some(self.pcie.totals().withheld_updates),
            Fault::IommuFault => Some(self.pcie.totals().iommu_refusals),
            Fault::EccError(_) => None,
            fault => ailment(fault).map(|ailment| self.pcie.function().has_bitten(ailment).into()),
        }
    }

    fn apply_faults(&mut self, now: Time, notices: &mut Notices) {
        let is_tunnelled = self.fabric().is_some();
        let mut new = Condition::default();
        self.faults.iter().for_each(|injection| new.add(injection, is_tunnelled));
        let old = std::mem::replace(&mut self.condition, new.clone());
        if new == old {
            return;
        }
        if new.is_asleep != old.is_asleep {
            self.trace.record(now, &records::SLEEP, &[new.is_asleep.into()]);
        }
        self.pcie.set_asleep(new.is_asleep);
        if is_tunnelled {
            self.apply_to_cable(now, &old, &new);
        } else {
            let is_present = !new.is_unplugged && !new.is_asleep;
            if is_present == (old.is_unplugged || old.is_asleep) {
                self.trace.record(now, &records::PRESENCE, &[is_present.into()]);
            }
            self.pcie.set_attached(now, is_present);
            self.pcie.set_slot_narrowed(now, new.is_lane_lost);
        }
        if new.slot_error_rate != old.slot_error_rate {
            self.pcie.set_slot_error_rate(now, new.slot_error_rate);
        }
        self.pcie.set_stalled(now, new.is_stalled);
        self.pcie.change_memory(now, |memory| memory.is_faulty = new.is_iommu_faulty);
        self.pcie.change_function(now, |gpu| {
            for (these, others, on) in [(&old, &new, false), (&new, &old, true)] {
                let changed =
                    these.ailments.iter().filter(|ailment| !others.ailments.contains(ailment));
                changed.for_each(|&ailment| gpu.set_ailment(now, ailment, on));
            }
        });
        if old.is_asleep && !new.is_asleep {
            notices.push_back((self.port, Notice::Event(HostEvent::Resumed)));
        }
    }

    fn apply_to_cable(&mut self, now: Time, old: &Condition, new: &Condition) {
        self.pcie.change_tunnel(now, |tunnel| {
            let fabric = &mut tunnel.0;
            fabric.set_asleep(now, new.is_asleep);
            fabric.set_plugged(now, !new.is_unplugged);
            fabric.set_lane_lost(now, new.is_lane_lost);
            fabric.set_control_mute(new.is_control_mute);
            fabric.set_key_withdrawn(new.is_approval_withdrawn);
            if new.cable_error_rate != old.cable_error_rate {
                fabric.set_bit_error_rate(new.cable_error_rate);
            }
        });
    }

    fn trap(&self, injection: &Injection) -> Option<Trap> {
        let hop = |place| hop(place, self.fabric().is_some());
        let (damage, count, direction) = match injection.fault {
            Fault::CrcError { count, place, direction } => {
                (Damage::FlipOnWire(hop(place)), count, direction)
            }
            Fault::DropPacket { count, place, direction } => {
                (Damage::DropOnWire(hop(place)), count, direction)
            }
            Fault::Poison { count, direction } => (Damage::Poison, count, direction),
            Fault::CompletionTimeout { count, direction } => {
                (Damage::LoseCompletion, count, direction)
            }
            Fault::MalformedTlp { count, direction } => (Damage::Malform, count, direction),
            Fault::LostInterrupt { count } => (Damage::LoseInterrupt, count, Direction::ToHost),
            Fault::SilentCorruption { count, target: Target::Payload, direction } => {
                (Damage::CorruptPayload, count, direction)
            }
            Fault::SilentCorruption { count, target: Target::Any, direction } => {
                (Damage::CorruptAny, count, direction)
            }
            _ => return None,
        };
        let towards = match direction {
            Direction::Any => None,
            Direction::ToGpu => Some(Side::Lower),
            Direction::ToHost => Some(Side::Upper),
        };
        Some(Trap { id: injection.id.0, damage, towards, count })
    }
}

fn hop(place: Place, is_tunnelled: bool) -> Hop {
    if place == Place::Cable && is_tunnelled { Hop::Tunnel } else { Hop::Slot }
}

fn ailment(fault: Fault) -> Option<Ailment> {
    Some(match fault {
        Fault::GpuHang(_) => Ailment::Hang,
        Fault::GspTimeout(_) => Ailment::GspTimeout,
        Fault::MmuFault(_) => Ailment::MmuFault,
        Fault::EccError(_) => Ailment::EccError,
        Fault::OffBus(_) => Ailment::OffBus,
        Fault::FanFailure => Ailment::FanFailure,
        Fault::ThermalTrip { celsius } => Ailment::HeldAt(celsius),
        Fault::PowerSag { watts } => Ailment::Supply(watts),
        Fault::VramPressure { leave_bytes } => Ailment::Tenant { leave_bytes },
        _ => return None,
    })
}

/// The mildest reset that ends a fault, if any does.
fn cleared_by(fault: Fault) -> Option<Reset> {
    let (Fault::GpuHang(by)
    | Fault::GspTimeout(by)
    | Fault::MmuFault(by)
    | Fault::EccError(by)
    | Fault::OffBus(by)) = fault
    else {
        return None;
    };
    match by {
        ClearedBy::SoftReset => Some(Reset::FunctionLevel),
        ClearedBy::HardReset => Some(Reset::Hot),
        ClearedBy::Reconnect => Some(Reset::Fundamental),
        ClearedBy::Never => None,
    }
}
