//! Flow-control credits, counted as the wire counts them: modulo 256 and 4096.

use std::ops::AddAssign;

use egpusim_spec::pcie::dllp::{CREDIT_BYTES, Class, Dllp, FlowControl, Phase};

const DATA_MASK: u16 = 0xfff;
/// The most data credits that can be outstanding without scaling.
const MOST_DATA: usize = 2047;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credits {
    pub headers: u8,
    pub data: u16,
}

impl Credits {
    /// As a first advertisement, zero means no limit.
    pub const UNLIMITED: Self = Self { headers: 0, data: 0 };

    /// Room for `tlps` TLPs that each carry `payload` bytes.
    #[inline]
    pub fn room_for(tlps: u8, payload: usize) -> Self {
        let data = usize::from(tlps) * payload.div_ceil(CREDIT_BYTES);
        Self { headers: tlps, data: data.min(MOST_DATA) as u16 }
    }

    #[inline]
    pub fn of(packet: &FlowControl) -> Self {
        Self { headers: packet.headers, data: packet.data }
    }

    #[inline]
    pub fn advertise(self, phase: Phase, class: Class) -> Dllp {
        let Self { headers, data } = self;
        let (channel, header_scale, data_scale) = (0, 0, 0);
        Dllp::FlowControl(FlowControl {
            phase,
            class,
            channel,
            header_scale,
            headers,
            data_scale,
            data,
        })
    }
}

impl AddAssign for Credits {
    #[inline]
    #[expect(clippy::suspicious_op_assign_impl, reason = "data credits wrap at 12 bits")]
    fn add_assign(&mut self, other: Self) {
        self.headers = self.headers.wrapping_add(other.headers);
        self.data = self.data.wrapping_add(other.data) & DATA_MASK;
    }
}

/// A transmitter's view of one class of its partner's buffers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Gate {
    /// `None` for no limit.
    pub limit: Option<Credits>,
    pub consumed: Credits,
}

impl Gate {
    #[inline]
    pub fn admits(&self, cost: Credits) -> bool {
        let Some(limit) = self.limit else { return true };
        let mut after = self.consumed;
        after += cost;
        limit.headers.wrapping_sub(after.headers) <= 128
            && limit.data.wrapping_sub(after.data) & DATA_MASK <= 2048
    }
}
