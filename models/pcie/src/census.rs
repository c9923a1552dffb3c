//! Counts packets where they are made, and watches for the Nth of a kind.

use strum::{Display, EnumString, VariantArray};

/// Packets that can be counted and waited for. Each TLP counts once, where it is made.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, VariantArray,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum PacketKind {
    /// Any TLP.
    Tlp,
    ConfigRead,
    ConfigWrite,
    /// The host reads a BAR.
    MmioRead,
    /// The host writes a BAR.
    MmioWrite,
    /// The GPU reads host memory.
    DmaRead,
    /// The GPU writes host memory.
    DmaWrite,
    Completion,
    /// An MSI.
    Interrupt,
    /// An error message.
    Message,
    /// Any DLLP, on either link. Those that a burst stands for are not counted.
    Dllp,
    /// A request on the host router's control ring.
    ControlPacket,
}

/// A total for each [`PacketKind`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PacketCounts([u64; PacketKind::VARIANTS.len()]);

impl PacketCounts {
    pub fn of(&self, kind: PacketKind) -> u64 {
        self.0[kind as usize]
    }
}

#[derive(Debug)]
struct Watch {
    id: u32,
    kind: PacketKind,
    total: u64,
}

#[derive(Debug, Default)]
pub struct Census {
    counts: PacketCounts,
    watches: Vec<Watch>,
}

impl Census {
    pub fn counts(&self) -> PacketCounts {
        self.counts
    }

    /// Counts packets that are not TLPs.
    #[inline]
    pub fn count(&mut self, kind: PacketKind, packets: u64) {
        self.counts.0[kind as usize] += packets;
    }

    #[inline]
    pub(crate) fn count_tlps(&mut self, kind: PacketKind, packets: u64) {
        self.count(PacketKind::Tlp, packets);
        self.count(kind, packets);
    }

    pub(crate) fn watch(&mut self, id: u32, kind: PacketKind, nth: u64) {
        self.watches.push(Watch { id, kind, total: self.counts.of(kind).saturating_add(nth) });
    }

    /// Ends a watch whose packet has been made, and names it.
    #[inline]
    pub fn take_reached(&mut self) -> Option<u32> {
        let is_reached = |watch: &Watch| self.counts.of(watch.kind) >= watch.total;
        let index = self.watches.iter().position(is_reached)?;
        Some(self.watches.remove(index).id)
    }

    /// How many packets of a kind are still to come before one that is watched for.
    pub(crate) fn until_watched(&self, kind: PacketKind) -> u64 {
        let totals =
            self.watches.iter().filter(|watch| watch.kind == kind).map(|watch| watch.total);
        totals.min().map_or(u64::MAX, |total| total.saturating_sub(self.counts.of(kind)))
    }
}
