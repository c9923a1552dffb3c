//! The USB4 host interface's two control rings, which share one page with their buffers.
//!
//! They run for as long as the driver does, since a plug event may come at any time.

use std::cell::Cell;

use egpusim_spec::host::{BusAddr, HostPages, PAGE_BYTES};
use egpusim_spec::port::Bdf;
use egpusim_spec::usb4::host_interface::{self as regs, Descriptor, PACKET_BYTES, RingRegisters};

use crate::link::{Result, pci};
use crate::{Note, Port};

/// As many as fit in the page. One is always empty, to tell a full ring from an empty one.
const SLOTS: u32 = 7;
const BUFFERS_BYTES: u64 = SLOTS as u64 * PACKET_BYTES as u64;
const RING_BYTES: u64 = PAGE_BYTES / 2;
const _: () = assert!(BUFFERS_BYTES + SLOTS as u64 * Descriptor::BYTES as u64 <= RING_BYTES);

/// One direction's half of the page: its buffers, then its descriptors.
struct Ring {
    registers: RingRegisters,
    memory: BusAddr,
    /// The slot to fill next, or to take from next.
    slot: Cell<u32>,
}

impl Ring {
    fn buffer(&self, slot: u32) -> BusAddr {
        self.memory + u64::from(slot) * PACKET_BYTES as u64
    }

    fn descriptor(&self, slot: u32) -> BusAddr {
        self.memory + BUFFERS_BYTES + u64::from(slot) * Descriptor::BYTES as u64
    }
}

fn after(slot: u32) -> u32 {
    (slot + 1) % SLOTS
}

pub struct HostInterface {
    port: Port,
    bar0: BusAddr,
    transmit: Ring,
    receive: Ring,
}

impl HostInterface {
    /// Takes the interface over. `None` if the host can pin no page for its rings, which leaves it
    /// with the operating system.
    pub async fn start(port: &Port, function: Bdf) -> Result<Option<Self>> {
        let bar0 = pci::enable_host_interface(port, function).await?;
        let capabilities = port.platform.mmio_read(port.id, bar0 + regs::CAPABILITIES, 4).await;
        let rings = regs::RINGS.get(capabilities.try_into().map_or(u32::MAX, u32::from_le_bytes));
        // Nothing is awaited from here on, so a start that is dropped leaves no mapping behind.
        let page = HostPages::zeroed(PAGE_BYTES as usize);
        let Ok(memory) = port.platform.dma_map(port.id, &page, 0..page.len()) else {
            port.note(Note::Saw("no page can be pinned for the host interface's rings"));
            return Ok(None);
        };
        let ring = |registers, memory| Ring { registers, memory, slot: Cell::default() };
        let this = Self {
            port: port.clone(),
            bar0,
            transmit: ring(regs::TRANSMIT, memory),
            receive: ring(regs::RECEIVE, memory + RING_BYTES),
        };
        // The status then needs no read, so an interrupt can be served with no wait.
        this.set(regs::CONTROL, regs::CLEAR_ON_INTERRUPT);
        this.set(regs::INTERRUPT_ENABLE, 1_u32.unbounded_shl(rings));
        this.enable(&this.transmit);
        this.enable(&this.receive);
        for slot in 0..SLOTS - 1 {
            this.offer_buffer(slot);
        }
        Ok(Some(this))
    }

    /// A packet that finds the ring full is lost, and its request times out.
    pub fn send(&self, pdf: u8, bytes: &[u8]) {
        let (ring, slot) = (&self.transmit, self.transmit.slot.get());
        if self.load(ring, after(slot)).wants_status {
            return;
        }
        let (buffer, len) = (ring.buffer(slot), bytes.len() as u16);
        self.port.platform.dma_write(self.port.id, buffer, bytes);
        let packet = Descriptor { buffer, len, pdf, wants_status: true, ..Descriptor::default() };
        self.hand_over(ring, slot, packet);
        ring.slot.set(after(slot));
    }

    /// The packets that have come, each with its PDF.
    pub fn take_packets(&self) -> Vec<(u8, Vec<u8>)> {
        let (ring, mut packets) = (&self.receive, Vec::new());
        for _ in 1..SLOTS {
            let slot = ring.slot.get();
            let Descriptor { is_done: true, len, pdf, .. } = self.load(ring, slot) else { break };
            let mut bytes = vec![0; usize::from(len).min(PACKET_BYTES)];
            self.port.platform.dma_read(self.port.id, ring.buffer(slot), &mut bytes);
            packets.push((pdf, bytes));
            // The slot before this one was the empty one, and now this one is.
            self.offer_buffer((slot + SLOTS - 1) % SLOTS);
            ring.slot.set(after(slot));
        }
        packets
    }

    fn enable(&self, ring: &Ring) {
        let (at, start) = (&ring.registers, ring.descriptor(0).0);
        self.set(at.control, 0);
        self.set(at.address_low, start as u32);
        self.set(at.address_high, (start >> 32) as u32);
        self.set(
            at.size,
            regs::DESCRIPTORS.with(SLOTS) | regs::BUFFER_BYTES.with(PACKET_BYTES as u32),
        );
        self.set(at.control, regs::ENABLE | regs::RAW);
    }

    fn offer_buffer(&self, slot: u32) {
        let buffer = self.receive.buffer(slot);
        let empty = Descriptor {
            buffer,
            wants_status: true,
            wants_interrupt: true,
            ..Descriptor::default()
        };
        self.hand_over(&self.receive, slot, empty);
    }

    fn hand_over(&self, ring: &Ring, slot: u32, descriptor: Descriptor) {
        self.port.platform.dma_write(self.port.id, ring.descriptor(slot), &descriptor.encode());
        self.set(ring.registers.indices, ring.registers.software_index.with(after(slot)));
    }

    fn load(&self, ring: &Ring, slot: u32) -> Descriptor {
        let mut bytes = [0; Descriptor::BYTES];
        self.port.platform.dma_read(self.port.id, ring.descriptor(slot), &mut bytes);
        Descriptor::decode(bytes)
    }

    fn set(&self, register: u64, value: u32) {
        self.port.platform.mmio_write(self.port.id, self.bar0 + register, &value.to_le_bytes());
    }
}
