//! What a chain's lasting faults make of its hardware.

use egpusim_gpu as gpu;

use crate::{Fault, Place};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Condition {
    pub is_unplugged: bool,
    pub is_asleep: bool,
    pub is_lane_lost: bool,
    pub is_control_mute: bool,
    pub is_iommu_faulty: bool,
    pub cable_error_rate: f64,
    pub slot_error_rate: f64,
    pub gpu_faults: Vec<gpu::Fault>,
    pub is_stalled: bool,
    pub is_approval_withdrawn: bool,
    pub bar_window: Option<u64>,
    pub pin_limit: Option<u64>,
}

impl Condition {
    /// From at most one fault of each kind and place.
    pub fn of(faults: impl Iterator<Item = Fault>) -> Self {
        let mut all = Self::default();
        for fault in faults {
            match fault {
                Fault::LinkDrop => all.is_unplugged = true,
                Fault::Sleep => all.is_asleep = true,
                Fault::LaneLoss => all.is_lane_lost = true,
                Fault::ControlTimeout => all.is_control_mute = true,
                Fault::CreditStall => all.is_stalled = true,
                Fault::AuthRefused => all.is_approval_withdrawn = true,
                Fault::IommuFault => all.is_iommu_faulty = true,
                Fault::BitErrors { rate, place: Place::Cable } => all.cable_error_rate = rate,
                Fault::BitErrors { rate, place: Place::Slot } => all.slot_error_rate = rate,
                Fault::BarSpace { window_bytes } => all.bar_window = Some(window_bytes),
                Fault::PinnedPressure { leave_bytes } => all.pin_limit = Some(leave_bytes),
                _ => all.gpu_faults.extend(gpu_fault(fault)),
            }
        }
        all
    }
}

pub(crate) fn gpu_fault(fault: Fault) -> Option<gpu::Fault> {
    Some(match fault {
        Fault::GpuHang(_) => gpu::Fault::Hang,
        Fault::GspTimeout(_) => gpu::Fault::GspTimeout,
        Fault::MmuFault(_) => gpu::Fault::MmuFault,
        Fault::EccError(_) => gpu::Fault::EccError,
        Fault::OffBus(_) => gpu::Fault::OffBus,
        Fault::FanFailure => gpu::Fault::FanFailure,
        Fault::ThermalTrip { celsius } => gpu::Fault::HeldAt(celsius),
        Fault::PowerSag { watts } => gpu::Fault::Supply(watts),
        Fault::VramPressure { leave_bytes } => gpu::Fault::Tenant { leave_bytes },
        _ => return None,
    })
}
