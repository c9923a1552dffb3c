//! Classic mistakes that can be planted in the example driver, to show that exploring finds them.

use strum::{Display, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Bug {
    /// Takes an all-ones read to mean that the card is gone, so that its DMA needs no stopping.
    TrustsAllOnes,
    /// Polls for a copy's end with no time-out.
    UnboundedPoll,
    /// Frees a failed copy's pages before it has stopped the GPU.
    FreesUnderDma,
    /// Keeps its old place in the ring after a reset.
    StaleRing,
    /// Leaves the last boot's value in the fence.
    StaleFence,
    /// Rings the doorbell without flushing its writes to VRAM.
    MissedFlush,
    /// Changes page tables without invalidating the TLB.
    StaleTlb,
    /// Never compares checksums.
    SkipsChecksum,
    /// Repeats a damaged copy, and does not check the repeat.
    TrustsTheRepeat,
    /// Never looks at the temperature.
    IgnoresHeat,
    /// Forgets a failed copy's mapping.
    LeaksOnError,
    /// Sleeps until an interrupt comes, however long that takes.
    WaitsForInterrupt,
    /// Starts the GPU again and again without resetting it.
    RetriesForEver,
    /// Reports a connection although the restart failed.
    ClaimsConnected,
    /// Gives up without saying why.
    GivesUpSilently,
}
