//! How a function hands the TLPs that it makes to its link.

use egpusim_sim::Time;
use egpusim_spec::pcie::dllp::Class;
use egpusim_spec::pcie::header::Command;
use egpusim_spec::pcie::tlp::{Attributes, Header, Kind, Message, Status, Tlp};
use egpusim_spec::port::{Bdf, MSI_WINDOW};

use super::{Layer, Side};
use crate::census::{Census, PacketKind};
use crate::endpoint::MISLED;
use crate::space::Space;

/// How many TLPs of a class a function queues before it waits for the link.
const QUEUE_DEPTH: usize = 4;

/// One end of a link, at one instant.
pub(crate) struct Outlet<'a> {
    pub now: Time,
    pub layer: &'a mut Layer,
    pub side: Side,
    pub census: &'a mut Census,
}

impl Outlet<'_> {
    #[inline]
    pub fn has_room(&self, class: Class) -> bool {
        self.layer.ends[self.side].tx.waiting(class) < QUEUE_DEPTH
    }

    /// Queues a TLP. It is lost if the link is down.
    #[inline]
    pub fn send(&mut self, header: &Header, data: &[u8]) {
        if !self.layer.is_up() {
            return;
        }
        self.census.count_tlps(self.kind_of(header), 1);
        self.layer.enqueue(self.side, header, data, false);
    }

    /// As [`Self::send`], for a request whose completion is awaited until `due`.
    #[inline]
    pub fn request(&mut self, header: &Header, data: &[u8], due: Time) {
        if self.layer.is_up() {
            self.layer.checker.requested(self.now, self.side, header, due);
        }
        self.send(header, data);
    }

    /// Ends a request that cannot be served. A posted one just vanishes.
    pub fn refuse(&mut self, request: &Header, completer: Bdf) {
        if request.class() == Class::NonPosted {
            self.send(&request.reply(completer, Status::Unsupported), &[]);
        }
    }

    /// Sends the error message that a function's log calls for, if any.
    pub fn report(&mut self, sender: Bdf, message: Option<Message>) {
        if let Some(message) = message {
            self.send(&Header::message(sender, message), &[]);
        }
    }

    /// Sends a function's interrupt, if software has enabled it.
    pub fn interrupt(&mut self, space: &Space) {
        if let Some((address, data)) = space.msi().filter(|_| space.allows(Command::BUS_MASTER)) {
            let attributes = if space.is_msi_misled { MISLED } else { Attributes::empty() };
            let header = Header::memory_write(space.bdf, address, 4).with_attributes(attributes);
            self.send(&header, &data.to_le_bytes());
        }
    }

    /// Carries out a configuration request that has reached its function.
    pub fn configure(&mut self, request: &Tlp<'_>, space: &mut Space) {
        let header = &request.header;
        if header.has_data() {
            space.bdf = header.target();
            space.write(header.register() + header.data_offset() as u16, request.data());
            self.send(&header.reply(space.bdf, Status::Success), &[]);
        } else {
            self.send(
                &header.reply_with_word(space.bdf),
                &space.read(header.register()).to_le_bytes(),
            );
        }
    }

    #[inline]
    fn kind_of(&self, header: &Header) -> PacketKind {
        match (header.kind(), self.side) {
            (Some(Kind::MRd32 | Kind::MRd64), Side::Upper) => PacketKind::MmioRead,
            (Some(Kind::MWr32 | Kind::MWr64), Side::Upper) => PacketKind::MmioWrite,
            (Some(Kind::MRd32 | Kind::MRd64), Side::Lower) => PacketKind::DmaRead,
            (Some(Kind::MWr32), _) if MSI_WINDOW.contains(&header.address().0) => {
                PacketKind::Interrupt
            }
            (Some(Kind::MWr32 | Kind::MWr64), Side::Lower) => PacketKind::DmaWrite,
            (Some(Kind::CfgRd0 | Kind::CfgRd1), _) => PacketKind::ConfigRead,
            (Some(Kind::CfgWr0 | Kind::CfgWr1), _) => PacketKind::ConfigWrite,
            (Some(Kind::Cpl | Kind::CplD), _) => PacketKind::Completion,
            _ => PacketKind::Message,
        }
    }
}
