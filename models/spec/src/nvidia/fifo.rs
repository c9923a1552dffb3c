//! A channel's ring (GPFIFO), its USERD, and the headers in a pushbuffer.
//!
//! The ring, pushbuffers and QMDs may be in VRAM or host memory, below [`ADDRESS_LIMIT`].

/// Ring entries and QMD pointers hold only 40 address bits.
pub const ADDRESS_LIMIT: u64 = 1 << 40;
/// The size of a USERD. It must start as zeros.
pub const USERD_BYTES: u64 = 512;
/// The last value of the `SET_REFERENCE` method.
pub const USERD_REFERENCE: u64 = 0x48;
/// The index of the next ring entry that the GPU will fetch. The GPU writes it.
pub const USERD_GP_GET: u64 = 0x88;
/// The index of the next ring entry that the driver will fill.
pub const USERD_GP_PUT: u64 = 0x8c;

/// How many channel ids each runlist has.
pub const CHANNEL_IDS: u32 = 2048;

/// What a channel's doorbell takes.
pub const fn token(runlist: u32, id: u32) -> u32 {
    runlist << 16 | id
}

/// The channel's id, by which events name it.
pub const fn id_of(token: u32) -> u32 {
    token & 0xffff
}

/// A stretch of pushbuffer, as one u64 of the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpEntry {
    pub address: u64,
    /// At most [`Self::MAX_WORDS`].
    pub words: u32,
}

impl GpEntry {
    /// The longest stretch.
    pub const MAX_WORDS: u32 = (1 << 21) - 1;

    /// The word to store.
    pub const fn encode(self) -> u64 {
        self.address & (ADDRESS_LIMIT - 4) | ((self.words & Self::MAX_WORDS) as u64) << 42
    }

    /// Reads a word.
    pub const fn decode(word: u64) -> Self {
        Self { address: word & (ADDRESS_LIMIT - 4), words: (word >> 42) as u32 & Self::MAX_WORDS }
    }
}

/// Which methods the words after a header go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum Addressing {
    /// Each to the next method.
    Incrementing = 1,
    /// All to the same method.
    Fixed = 3,
    /// No words follow: the count is the data.
    Immediate = 4,
    /// The first to the method, the rest to the next.
    IncrementOnce = 5,
}

/// The word that starts a run of methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MethodHeader {
    pub addressing: Addressing,
    pub subchannel: u32,
    /// A byte offset, as in [`method`](super::method).
    pub method: u32,
    /// At most [`Self::MAX_COUNT`].
    pub count: u32,
}

impl MethodHeader {
    /// The longest run.
    pub const MAX_COUNT: u32 = 0x1fff;

    /// The word to store.
    pub const fn encode(self) -> u32 {
        (self.addressing as u32) << 29 | self.count << 16 | self.subchannel << 13 | self.method >> 2
    }

    /// Reads a word, if it is a header.
    pub fn decode(word: u32) -> Option<Self> {
        Some(Self {
            addressing: Addressing::from_repr(word >> 29)?,
            subchannel: word >> 13 & 7,
            method: (word & 0xfff) << 2,
            count: word >> 16 & Self::MAX_COUNT,
        })
    }
}
