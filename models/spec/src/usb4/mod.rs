//! USB4: transport packets, control packets, configuration spaces and the DROM.

/// The signalling of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Generation {
    Gen2,
    Gen3,
    Gen4,
}

/// What a device router's ROM says of the product.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drom {
    pub unique_id: u64,
    pub vendor: String,
    pub name: String,
    pub supply_watts: u16,
}

/// What a tunnelled PCIe frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A TLP between its sequence number and its LCRC.
    Tlp,
    /// A DLLP with its CRC.
    Dllp,
    /// Link training, hot reset and the like.
    OrderedSet,
}
