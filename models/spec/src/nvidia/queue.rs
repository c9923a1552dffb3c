//! The two rings in host memory that carry RPCs, and the boot arguments that locate them.
//!
//! The shared memory starts with a table of its own pages' bus addresses (u64 each, the table's
//! page first). Each queue is a [`QueueHeader`] page and then its elements. The driver writes the
//! command queue and its header; the GSP writes the status queue and its header. Each side keeps
//! its read index for the other's queue at [`READ_INDEX_OFFSET`] of its own. A ring is full when
//! one element is free.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::wire;

/// The usual size of each queue.
pub const QUEUE_BYTES: u32 = 0x4_0000;
/// The size of an element, and the offset of the first.
pub const ELEMENT_BYTES: u32 = 0x1000;
/// The most elements that one message takes.
pub const MAX_ELEMENTS: u32 = 16;
/// The longest body of one message. The rest of a longer one follows in continuation records.
pub const MAX_BODY_BYTES: usize =
    (MAX_ELEMENTS * ELEMENT_BYTES) as usize - size_of::<MessageHeader>();
/// Where [`QueueHeader::write_index`] lies.
pub const WRITE_INDEX_OFFSET: u64 = 16;
/// Where a queue's writer keeps its read index for the other queue.
pub const READ_INDEX_OFFSET: u64 = 32;

const VERSION: u32 = 3 << 24;
const SIGNATURE: u32 = 0x4350_5256;
/// The part of a [`MessageHeader`] that its `length` leaves out.
const ELEMENT_HEADER_BYTES: usize = 48;

wire! {
    /// LibosMemoryRegionInitArgument. The GSP reads one page of them.
    pub struct BootRegion {
        pub id: U64,
        pub address: U64,
        pub bytes: U64,
        pub attributes: U64,
    }

    /// MESSAGE_QUEUE_INIT_ARGUMENTS, which the region [`BootRegion::RM_ARGUMENTS`] starts with.
    pub struct QueueArguments {
        /// The bus address of the shared memory, and so of its page table.
        pub base: U64,
        pub page_count: U32,
        pub padding: U32,
        pub command_queue_offset: U64,
        pub status_queue_offset: U64,
    }

    /// msgqTxHeader.
    pub struct QueueHeader {
        pub version: U32,
        pub bytes: U32,
        pub element_bytes: U32,
        pub element_count: U32,
        pub write_index: U32,
        pub flags: U32,
        pub read_index_offset: U32,
        pub first_element_offset: U32,
    }

    /// GSP_MSG_QUEUE_ELEMENT and rpc_message_header_v, which start every message.
    pub struct MessageHeader {
        pub authentication: [u8; 32],
        pub checksum: U32,
        /// Each queue counts its own messages from 0.
        pub sequence: U32,
        pub element_count: U32,
        pub padding: U32,
        pub version: U32,
        pub signature: U32,
        /// From `version` to the end of the body.
        pub length: U32,
        pub function: U32,
        pub result: U32,
        pub private_result: U32,
        pub rpc_sequence: U32,
        pub spare: U32,
    }
}

impl BootRegion {
    /// The name of the region that holds the [`QueueArguments`].
    pub const RM_ARGUMENTS: u64 = u64::from_be_bytes(*b"\0\0RMARGS");
}

impl QueueHeader {
    /// The header of an empty queue of `bytes`.
    pub fn new(bytes: u32) -> Self {
        Self {
            version: 0.into(),
            bytes: bytes.into(),
            element_bytes: ELEMENT_BYTES.into(),
            element_count: (bytes / ELEMENT_BYTES).saturating_sub(1).into(),
            write_index: 0.into(),
            flags: 1.into(),
            read_index_offset: (READ_INDEX_OFFSET as u32).into(),
            first_element_offset: ELEMENT_BYTES.into(),
        }
    }
}

/// Why bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MessageError {
    #[error("the message has no RPC signature")]
    Signature,
    #[error("the message's length is impossible")]
    Length,
    #[error("the message's checksum is wrong")]
    Checksum,
}

/// A command, a reply or an event. Replies come in order, with their command's function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub sequence: u32,
    /// An [`rpc::Function`](super::rpc::Function).
    pub function: u32,
    /// In a reply, an [`rpc::Status`](super::rpc::Status).
    pub result: u32,
    pub body: Vec<u8>,
}

impl Message {
    /// How many elements a message of `bytes` takes. It may wrap round the ring's end.
    pub fn elements(bytes: usize) -> u32 {
        bytes.div_ceil(ELEMENT_BYTES as usize) as u32
    }

    /// The size of the whole message that starts with `head`.
    pub fn measure(head: &[u8]) -> Result<usize, MessageError> {
        let (header, _) = MessageHeader::ref_from_prefix(head).map_err(|_| MessageError::Length)?;
        if header.signature != SIGNATURE {
            return Err(MessageError::Signature);
        }
        let bytes = ELEMENT_HEADER_BYTES + header.length.get() as usize;
        let sizes = size_of::<MessageHeader>()..=(MAX_ELEMENTS * ELEMENT_BYTES) as usize;
        if sizes.contains(&bytes) { Ok(bytes) } else { Err(MessageError::Length) }
    }

    /// Checks and reads the message at the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, MessageError> {
        let bytes = bytes.get(..Self::measure(bytes)?).ok_or(MessageError::Length)?;
        let (header, body) =
            MessageHeader::ref_from_prefix(bytes).map_err(|_| MessageError::Length)?;
        if checksum(bytes) != 0 {
            return Err(MessageError::Checksum);
        }
        Ok(Self {
            sequence: header.sequence.get(),
            function: header.function.get(),
            result: header.result.get(),
            body: body.to_vec(),
        })
    }

    /// The bytes to put at the start of the next free element.
    pub fn encode(&self) -> Vec<u8> {
        let bytes = size_of::<MessageHeader>() + self.body.len();
        let mut header = MessageHeader {
            sequence: self.sequence.into(),
            element_count: Self::elements(bytes).into(),
            version: VERSION.into(),
            signature: SIGNATURE.into(),
            length: ((bytes - ELEMENT_HEADER_BYTES) as u32).into(),
            function: self.function.into(),
            result: self.result.into(),
            ..FromZeros::new_zeroed()
        };
        header.checksum = (checksum(header.as_bytes()) ^ checksum(&self.body)).into();
        [header.as_bytes(), &self.body].concat()
    }
}

/// The XOR of all 32-bit words, the last one padded with zeros.
fn checksum(bytes: &[u8]) -> u32 {
    let word = |chunk: &[u8]| chunk.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
    bytes.chunks(4).fold(0, |sum, chunk| sum ^ word(chunk))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_reads_back_unless_any_bit_of_it_has_flipped() {
        let message = Message { sequence: 3, function: 0x4c, result: 0, body: vec![1, 2, 3, 4, 5] };
        let bytes = message.encode();
        assert_eq!(Message::decode(&bytes), Ok(message));
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Message::decode(&damaged).is_err(), "bit {bit}");
        }
    }
}
