//! The transport packet's header, and how a PCIe frame is laid into packets.

/// CRC-8 with polynomial 0x07, start 0 and final XOR 0x55.
static HEC: crc::Crc<u8> = crc::Crc::<u8>::new(&crc::CRC_8_I_432_1);

/// The header error control byte of a header's first three bytes.
#[inline]
pub fn hec(bytes: [u8; 3]) -> u8 {
    HEC.checksum(&bytes)
}

/// The word before each transport packet's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The protocol-defined field, four bits.
    pub pdf: u8,
    /// Which path the packet is on, seven bits.
    pub hop: u8,
    /// The payload's length before padding, from 1 to [`Self::MAX_PAYLOAD`].
    pub len: u16,
}

/// What a receiver makes of a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    Intact(Header),
    /// One bit was wrong.
    Corrected(Header),
    Uncorrectable,
}

impl Header {
    pub const BYTES: usize = 4;
    pub const MAX_PAYLOAD: usize = 256;

    /// The bytes on the wire of a packet with `payload` bytes.
    #[inline]
    pub const fn packet_bytes(payload: usize) -> usize {
        Self::BYTES + payload.next_multiple_of(4)
    }

    #[inline]
    pub fn encode(self) -> [u8; 4] {
        // A length of 256 is written as 0.
        let [first, hop, len] = [self.pdf << 4, self.hop & 0x7f, self.len as u8];
        [first, hop, len, hec([first, hop, len])]
    }

    #[inline]
    pub fn decode(bytes: [u8; 4]) -> Received {
        if let Some(header) = Self::checked(bytes) {
            return Received::Intact(header);
        }
        let word = u32::from_be_bytes(bytes);
        let mended = (0..32).find_map(|bit| Self::checked((word ^ 1 << bit).to_be_bytes()));
        mended.map_or(Received::Uncorrectable, Received::Corrected)
    }

    #[inline]
    fn checked([first, hop, len, check]: [u8; 4]) -> Option<Self> {
        (hec([first, hop, len]) == check).then_some(Self {
            pdf: first >> 4,
            hop: hop & 0x7f,
            len: u16::from(len.wrapping_sub(1)) + 1,
        })
    }
}

/// What a tunnelled PCIe frame holds. The value, which is ours, is the PDF of its first packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum FrameKind {
    /// A TLP between its sequence number and its LCRC.
    Tlp = 1,
    /// A DLLP with its CRC.
    Dllp = 2,
    /// Link training, hot reset and the like.
    OrderedSet = 3,
}

impl FrameKind {
    /// The PDF of the packets that carry the rest of a long frame.
    pub const CONTINUED: u8 = 4;
}

/// The two bytes before a tunnelled frame, in place of its framing symbols. Ours hold its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreHeader {
    pub frame_len: u16,
}

impl PreHeader {
    pub const BYTES: usize = 2;

    #[inline]
    pub fn encode(self) -> [u8; 2] {
        self.frame_len.to_be_bytes()
    }

    /// Splits the payload of a frame's first packet.
    #[inline]
    pub fn split(payload: &[u8]) -> Option<(Self, &[u8])> {
        let (bytes, rest) = payload.split_first_chunk()?;
        Some((Self { frame_len: u16::from_be_bytes(*bytes) }, rest))
    }
}
