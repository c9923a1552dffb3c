//! The headers of the requests and completions that the models make.

use super::tlp::{Header, Kind, Message, Status, field};
use crate::host::BusAddr;
use crate::port::Bdf;

/// Cuts `len` bytes at `address` wherever the address is a multiple of `boundary`, a power of
/// two. Gives each piece's offset and length.
pub fn pieces(address: BusAddr, len: usize, boundary: u32) -> impl Iterator<Item = (usize, usize)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let piece = (offset, first_piece(address + offset as u64, (len - offset) as u64, boundary));
        offset += piece.1;
        (piece.1 > 0).then_some(piece)
    })
}

/// The length of the first of [`pieces`].
#[inline]
pub fn first_piece(address: BusAddr, len: u64, boundary: u32) -> usize {
    let boundary = u64::from(boundary);
    len.min(boundary - (address.0 & (boundary - 1))) as usize
}

impl Header {
    /// Asks for 1 to 4096 bytes.
    #[inline]
    pub fn memory_read(requester: Bdf, address: BusAddr, len: usize) -> Self {
        let kind = if address.0 >> 32 == 0 { Kind::MRd32 } else { Kind::MRd64 };
        Self::request(kind, requester, address.0, len).with_address(address)
    }

    /// Carries 1 to 4096 bytes.
    #[inline]
    pub fn memory_write(requester: Bdf, address: BusAddr, len: usize) -> Self {
        let kind = if address.0 >> 32 == 0 { Kind::MWr32 } else { Kind::MWr64 };
        Self::request(kind, requester, address.0, len).with_address(address)
    }

    /// Reads or writes 1 to 4 bytes within one word of configuration space.
    pub fn config(kind: Kind, requester: Bdf, target: Bdf, offset: u16, len: usize) -> Self {
        Self::request(kind, requester, offset.into(), len)
            .with(field::TARGET, target.0.into())
            .with(field::REGISTER, u32::from(offset / 4))
    }

    /// A message routed to the root port.
    pub fn message(sender: Bdf, message: Message) -> Self {
        Self::new(Kind::Msg)
            .with(field::SENDER, sender.0.into())
            .with(field::MESSAGE_CODE, message as u32)
    }

    /// The offset of a configuration request's word.
    pub const fn register(&self) -> u16 {
        4 * self.get(field::REGISTER) as u16
    }

    /// What a bridge makes of a configuration request for the bus just below it.
    #[must_use]
    pub const fn to_type_0(self) -> Self {
        self.with(field::TYPE, Kind::CfgRd0 as u32)
    }

    /// Ends this request with no data.
    pub fn reply(&self, completer: Bdf, status: Status) -> Self {
        self.answer(Kind::Cpl, completer)
            .with(field::STATUS, status as u32)
            .with(field::BYTE_COUNT, 4)
    }

    /// Answers this configuration read with its word.
    pub fn reply_with_word(&self, completer: Bdf) -> Self {
        self.answer(Kind::CplD, completer).with(field::LENGTH, 1).with(field::BYTE_COUNT, 4)
    }

    /// Answers this memory read with the `len` bytes that start `offset` bytes into it.
    #[inline]
    pub fn reply_with_data(&self, completer: Bdf, offset: usize, len: usize) -> Self {
        let address = (self.data_address() + offset as u64).0 as u32;
        self.answer(Kind::CplD, completer)
            .with(field::LENGTH, (address % 4 + len as u32).div_ceil(4))
            .with(field::BYTE_COUNT, (self.data_len() - offset) as u32)
            .with(field::LOWER_ADDRESS, address)
    }

    #[inline]
    fn request(kind: Kind, requester: Bdf, address: u64, len: usize) -> Self {
        let start = (address % 4) as u32;
        let end = start + len as u32;
        let words = end.div_ceil(4);
        let (first, last) = (0xf << start, 0xf >> (4 * words - end));
        let (first, last) = if words == 1 { (first & last, 0) } else { (first, last) };
        Self::new(kind)
            .with(field::LENGTH, words)
            .with(field::SENDER, requester.0.into())
            .with(field::FIRST_BYTES, first)
            .with(field::LAST_BYTES, last)
    }

    #[inline]
    fn answer(&self, kind: Kind, completer: Bdf) -> Self {
        Self::new(kind)
            .with(field::SENDER, completer.0.into())
            .with(field::TARGET, self.get(field::SENDER))
            .with(field::TRAFFIC_CLASS, self.get(field::TRAFFIC_CLASS))
            .with_attributes(self.attributes())
            .with_tag(self.tag())
    }
}
