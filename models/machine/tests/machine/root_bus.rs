//! The root bus as an operating system finds it: with numbers and addresses of its own choosing,
//! and the host interface's rings.

use std::cell::RefCell;
use std::rc::Rc;

use egpusim_machine::records::{pcie, usb4};
use egpusim_machine::{Fault, LinkPreset, Machine, MachineConfig, Notice};
use egpusim_sim::{Kind, Level, Observer, Record, Seed, Span, Trace};
use egpusim_spec::host::{BusAddr, HostPages};
use egpusim_spec::pcie::express::{self, RootControl, SlotControl};
use egpusim_spec::pcie::header::{self, Command};
use egpusim_spec::pcie::{bridge, msi, power};
use egpusim_spec::port::{Bdf, HostEvent, PortId};
use egpusim_spec::usb4::host_interface::{self as regs, Descriptor, RECEIVE, TRANSMIT};
use egpusim_spec::usb4::registers::router;
use egpusim_spec::usb4::{Access, Body, ControlPacket, Route, Space};

const PORT: PortId = PortId(0);
const INTERFACE: Bdf = Bdf::new(0, 0xd, 0);
const BAR0: BusAddr = BusAddr(0x9100_0000);
const CPU: BusAddr = BusAddr(0xfee0_3004);
const INTERRUPT: HostEvent = HostEvent::Message { address: CPU, data: 0x41 };
const SLOTS: u32 = 4;

#[derive(Default)]
struct Complaints(Vec<Kind>);

impl Observer for Complaints {
    fn observe(&mut self, record: &Record<'_>) {
        if record.kind.level > Level::Notable {
            self.0.push(*record.kind);
        }
    }
}

struct System {
    machine: Machine,
    events: Vec<HostEvent>,
    complaints: Rc<RefCell<Complaints>>,
    /// Transmit descriptors, receive descriptors and buffers, 4 KiB apart.
    memory: BusAddr,
}

impl System {
    fn new(link: LinkPreset, gpus: u8) -> Self {
        let (trace, complaints) = (Trace::default(), Rc::<RefCell<Complaints>>::default());
        trace.attach(complaints.clone());
        let mut machine =
            Machine::new(&MachineConfig { link, gpus, ..Default::default() }, Seed(1), &trace);
        let memory = machine.dma_map(PORT, &HostPages::zeroed(4 << 12), 0..4 << 12).unwrap();
        let mut system = Self { machine, events: Vec::new(), complaints, memory };
        system.run_for(Span::millis(100));
        system
    }

    /// With the host interface moved to [`BAR0`], and both rings running.
    fn with_rings(link: LinkPreset) -> Self {
        let mut system = Self::new(link, 1);
        system.configure(INTERFACE, header::bar(0), &BAR0.0.to_le_bytes()[..4]);
        system.enable(INTERFACE, 0x88);
        for (ring, start) in [(TRANSMIT, system.memory), (RECEIVE, system.memory + 0x1000)] {
            system.machine.mmio_write(PORT, BAR0 + ring.address_low, &start.0.to_le_bytes());
            system.set(ring.size, SLOTS);
            system.set(ring.control, regs::ENABLE | regs::RAW);
        }
        system.set(regs::INTERRUPT_ENABLE, 0b10);
        system
    }

    /// Gives the last answer.
    fn run_for(&mut self, span: Span) -> Vec<u8> {
        let (end, mut answer) = (self.machine.now() + span, Vec::new());
        while self.machine.now() < end {
            self.machine.advance(end);
            while let Some((_, notice)) = self.machine.take_notice() {
                match notice {
                    Notice::Completed { data, .. } => answer = data,
                    Notice::Event(event) => self.events.push(event),
                    _ => {}
                }
            }
        }
        answer
    }

    fn answer(&mut self) -> u32 {
        u32::from_le_bytes(self.run_for(Span::millis(1)).try_into().unwrap())
    }

    fn config(&mut self, function: Bdf, offset: u16) -> u32 {
        self.machine.config_read(
            self.machine.port_of_function(function).unwrap(),
            function,
            offset,
        );
        self.answer() >> (offset % 4 * 8)
    }

    fn configure(&mut self, function: Bdf, offset: u16, data: &[u8]) {
        let port = self.machine.port_of_function(function).unwrap();
        self.machine.config_write(port, function, offset, data);
        self.run_for(Span::millis(1));
    }

    fn enable(&mut self, function: Bdf, msi: u16) {
        self.configure(function, msi + msi::ADDRESS_LOW, &CPU.0.to_le_bytes()[..4]);
        self.configure(function, msi + msi::DATA, &[0x41, 0]);
        self.configure(function, msi + msi::CONTROL, &[1]);
        let command = Command::MEMORY_SPACE | Command::BUS_MASTER;
        self.configure(function, header::COMMAND, &command.bits().to_le_bytes());
    }

    fn get(&mut self, register: u64) -> u32 {
        self.machine.mmio_read(PORT, BAR0 + register, 4);
        self.answer()
    }

    fn set(&mut self, register: u64, value: u32) {
        self.machine.mmio_write(PORT, BAR0 + register, &value.to_le_bytes());
        self.run_for(Span::millis(1));
    }

    /// Asks for the host router's ids, in the `nth` packet since the rings started.
    fn ask(&mut self, nth: u32) {
        let ((pdf, bytes), buffer) = (question(), self.memory + 0x2000);
        self.machine.dma_write(PORT, buffer, &bytes);
        let packet = Descriptor { buffer, len: bytes.len() as u16, pdf, ..Descriptor::default() };
        self.machine.dma_write(PORT, self.memory + u64::from(nth % SLOTS) * 16, &packet.encode());
        self.set(TRANSMIT.indices, TRANSMIT.software_index.with((nth + 1) % SLOTS));
    }

    /// Offers the `nth` buffer, and gives what has come in it.
    fn take(&mut self, nth: u32) -> Option<Body> {
        let (place, buffer) =
            (self.memory + 0x1000 + u64::from(nth % SLOTS) * 16, self.memory + 0x3000);
        let empty =
            Descriptor { buffer, wants_status: true, wants_interrupt: true, ..Default::default() };
        self.machine.dma_write(PORT, place, &empty.encode());
        self.set(RECEIVE.indices, RECEIVE.software_index.with((nth + 1) % SLOTS));
        let filled =
            Descriptor::decode((*self.machine.dma_slice(PORT, place, 16)?).try_into().ok()?);
        let bytes = self.machine.dma_slice(PORT, buffer, filled.len.into())?;
        filled.is_done.then(|| ControlPacket::decode(filled.pdf, &bytes).unwrap().body)
    }

    fn complaints(&self) -> Vec<Kind> {
        self.complaints.take().0
    }
}

fn question() -> (u8, Vec<u8>) {
    let access = Access { space: Space::Router, adapter: 0, address: 0, words: 1, sequence: 0 };
    ControlPacket { route: Route::HOST, body: Body::ReadRequest(access) }.encode()
}

#[test]
fn accesses_find_their_port_by_the_numbers_and_windows_that_software_has_set() {
    let mut system = System::new(LinkPreset::Oculink, 2);
    let (second, gpu, address) = (Bdf::new(0, 1, 1), Bdf::new(0x40, 0, 0), BusAddr(0xa000_0000));
    assert_eq!(system.config(Bdf::new(0, 1, 0), header::HEADER_TYPE) as u8, 0x81);
    assert_eq!(system.machine.port_of_function(gpu), None);
    assert_eq!(system.machine.port_of_function(INTERFACE), None);
    system.configure(second, bridge::SECONDARY_BUS, &[0x40]);
    system.configure(second, bridge::SUBORDINATE_BUS, &[0x48]);
    assert_eq!(system.machine.port_of_function(gpu), Some(PortId(1)));

    assert_eq!(system.config(Bdf::new(0x41, 0, 0), header::VENDOR_ID), u32::MAX);
    assert_eq!(system.config(gpu, 0x78 + express::DEVICE_STATUS), 0, "a scan is no error");
    assert_eq!(system.config(gpu, header::INTERRUPT_LINE), 0x010b);
    system.configure(gpu, header::INTERRUPT_LINE, &[0xff, 0xff]);
    assert_eq!(system.config(gpu, header::INTERRUPT_LINE), 0x01ff);

    let window = bridge::window_word(&(address.0..address.0 + (16 << 20)));
    system.configure(second, bridge::MEMORY_WINDOW, &window.to_le_bytes());
    assert_eq!(system.machine.port_of_address(address), None);
    system.enable(second, 0x80);
    let ports = [0, 16 << 20].map(|offset| system.machine.port_of_address(address + offset));
    assert_eq!(ports, [Some(PortId(1)), None]);
}

#[test]
fn the_root_ports_interrupt_goes_to_the_cpu_that_software_names() {
    let mut system = System::new(LinkPreset::Oculink, 1);
    let root = system.machine.port_info(PORT).root_port;
    system.enable(root, 0x80);
    system.configure(root, 0x40 + express::SLOT_STATUS, &[0xff, 0xff]);
    system.configure(root, 0x40 + express::SLOT_CONTROL, &SlotControl::all().bits().to_le_bytes());
    system.machine.inject(PORT, Fault::LinkDrop);
    system.run_for(Span::millis(1));
    assert_eq!(system.events, [INTERRUPT]);
}

#[test]
fn the_root_port_interrupts_on_waking_if_software_listens_for_power_events() {
    for (control, expected) in [(RootControl::empty(), 0), (RootControl::PME_INTERRUPT, 1)] {
        let mut system = System::new(LinkPreset::Tb4, 1);
        let root = system.machine.port_info(PORT).root_port;
        system.enable(root, 0x80);
        system.configure(root, 0x40 + express::ROOT_CONTROL, &control.bits().to_le_bytes());
        let sleep = system.machine.inject(PORT, Fault::Sleep);
        system.machine.heal(sleep);
        system.run_for(Span::millis(1));
        assert_eq!(system.events.iter().filter(|&event| *event == INTERRUPT).count(), expected);
    }
}

#[test]
fn each_port_has_a_host_interface_whose_bar_can_be_sized_and_moved() {
    let mut system = System::new(LinkPreset::Tb4, 2);
    let second = system.machine.port_info(PortId(1)).host_interface.unwrap();
    assert_eq!(system.config(INTERFACE, header::HEADER_TYPE) as u8, header::MULTI_FUNCTION);
    assert_eq!(system.config(second, header::REVISION) >> 8, header::CLASS_USB4);
    system.configure(second, header::bar(0), &[0xff; 4]);
    assert_eq!(system.config(second, header::bar(0)), 0xfffc_0004);
    system.configure(second, header::bar(0), &BAR0.0.to_le_bytes()[..4]);
    assert_eq!(system.machine.port_of_address(BAR0), None);
    system.enable(second, 0x88);
    assert_eq!(system.machine.port_of_address(BAR0 + regs::CAPABILITIES), Some(PortId(1)));
}

#[test]
fn packets_go_round_both_rings_with_an_interrupt_each_time_that_the_status_was_clear() {
    let mut system = System::with_rings(LinkPreset::Tb4);
    for nth in 0..10 {
        system.ask(nth);
        assert!(
            matches!(system.take(nth), Some(Body::ReadResponse(_, ids)) if ids == [0x7ec2_8086])
        );
        if nth % 2 == 1 {
            assert_eq!([(); 2].map(|()| system.get(regs::INTERRUPT_STATUS)), [0b10, 0]);
        }
    }
    assert_eq!((system.complaints(), system.events), (vec![], vec![INTERRUPT; 5]));
}

#[test]
fn the_operating_system_gets_the_routers_packets_unless_a_driver_runs_the_receive_ring() {
    let mut system = System::with_rings(LinkPreset::Tb4);
    let (pdf, bytes) = question();
    system.machine.control_send(PORT, pdf, &bytes);
    assert!(system.take(0).is_some());
    system.set(RECEIVE.control, 0);
    system.ask(0);
    assert!(matches!(system.events[..], [INTERRUPT, HostEvent::Control { pdf: 1, .. }]));
}

#[test]
fn rings_go_through_the_iommu_but_a_fault_of_the_gpus_translations_spares_them() {
    let mut system = System::with_rings(LinkPreset::Tb4);
    system.machine.inject(PORT, Fault::IommuFault);
    system.ask(0);
    assert!(system.take(0).is_some());
    assert_eq!(system.machine.probe(PORT).mappings, 0);
    system.machine.dma_unmap(PORT, system.memory);
    system.set(TRANSMIT.indices, TRANSMIT.software_index.with(2));
    assert!(matches!(system.events[..], [INTERRUPT, HostEvent::IommuFault { write: false, .. }]));
    assert_eq!(system.complaints(), [pcie::DMA_SAFETY]);
}

#[test]
fn misuse_of_the_registers_is_a_finding() {
    let mut system = System::with_rings(LinkPreset::Tb4);
    system.set(TRANSMIT.indices, TRANSMIT.software_index.with(SLOTS));
    system.machine.mmio_write(PORT, BAR0 + 1, &[0]);
    system.get(regs::RESET);
    assert_eq!(system.complaints(), [usb4::BAD_CONTROL, usb4::BAD_CONTROL, usb4::UNSUPPORTED]);
}

#[test]
fn a_pulled_cable_asks_to_wake_an_interface_that_sleeps() {
    let mut system = System::with_rings(LinkPreset::Tb4);
    let (control, valid) = (0x80 + power::CONTROL, router::ROUTE_VALID);
    for (address, word) in [(router::ROUTE_HIGH, valid), (router::CONTROL, router::ENTER_SLEEP)] {
        let access = Access { space: Space::Router, adapter: 0, address, words: 1, sequence: 0 };
        let body = Body::WriteRequest(access, vec![word]);
        let (pdf, bytes) = ControlPacket { route: Route::HOST, body }.encode();
        system.machine.control_send(PORT, pdf, &bytes);
    }
    system.configure(INTERFACE, control, &(power::D3_HOT | power::PME_ENABLE).to_le_bytes());
    assert_eq!(system.config(INTERFACE, control) as u16 & power::PME_STATUS, 0);
    system.machine.inject(PORT, Fault::LinkDrop);
    assert_ne!(system.config(INTERFACE, control) as u16 & power::PME_STATUS, 0);
}

#[test]
fn a_version_2_interface_resets_its_router_and_its_rings() {
    let mut system = System::with_rings(LinkPreset::Tb5);
    assert_eq!(system.get(regs::CAPABILITIES), 0x40_0001);
    system.set(regs::RESET, regs::RESET_HOST_ROUTER);
    assert_eq!([regs::RESET, RECEIVE.control].map(|register| system.get(register)), [0, 0]);
    system.run_for(Span::millis(100));
    assert!(matches!(system.events[..], [HostEvent::Control { pdf: 5, .. }]));
}
