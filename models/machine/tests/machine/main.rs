//! A machine with no driver: its faults' books, whom it blames for a stray access, and its forks.

mod root_bus;

use std::cell::RefCell;
use std::rc::Rc;

use egpusim_machine::records::pcie::{DMA_SAFETY, REFUSED};
use egpusim_machine::{
    ClearedBy, Direction, Fault, FaultId, LinkPreset, Machine, MachineConfig, Notice, Place, Target,
};
use egpusim_sim::{Kind, Observer, Record, Seed, Span, Trace};
use egpusim_spec::host::{BusAddr, HostPages};
use egpusim_spec::nvidia::{falcon, regs};
use egpusim_spec::pcie::bridge;
use egpusim_spec::pcie::express::{self, DeviceControl};
use egpusim_spec::pcie::header::{self, Command};
use egpusim_spec::port::{Bdf, PortId};

const PORT: PortId = PortId(0);
/// Where the GPU's Express capability is.
const EXPRESS: u16 = 0x78;

#[derive(Default)]
struct Refusals(Vec<Kind>);

impl Observer for Refusals {
    fn observe(&mut self, record: &Record<'_>) {
        if matches!(*record.kind, DMA_SAFETY | REFUSED) {
            self.0.push(*record.kind);
        }
    }
}

struct Host {
    machine: Machine,
    trace: Trace,
    fired: Vec<FaultId>,
    answer: Vec<u8>,
}

impl Host {
    fn new() -> Self {
        let config = MachineConfig { link: LinkPreset::Oculink, ..MachineConfig::default() };
        let trace = Trace::default();
        let mut host = Self::around(Machine::new(&config, Seed(1), &trace), trace);
        host.enumerate();
        host
    }

    fn around(machine: Machine, trace: Trace) -> Self {
        Self { machine, trace, fired: Vec::new(), answer: Vec::new() }
    }

    fn run_for(&mut self, span: Span) {
        let end = self.machine.now() + span;
        while self.machine.now() < end {
            self.machine.advance(end);
            while let Some((_, notice)) = self.machine.take_notice() {
                match notice {
                    Notice::FaultFired(id) => self.fired.push(id),
                    Notice::Completed { data, .. } => self.answer = data,
                    _ => {}
                }
            }
        }
    }

    fn gpu(&self) -> Bdf {
        Bdf::new(*self.machine.port_info(PORT).buses.start(), 0, 0)
    }

    fn configure(&mut self, function: Bdf, offset: u16, data: &[u8]) {
        self.machine.config_write(PORT, function, offset, data);
        self.run_for(Span::micros(20));
    }

    fn enumerate(&mut self) {
        self.run_for(Span::secs(1));
        let (info, gpu) = (self.machine.port_info(PORT), self.gpu());
        let window = bridge::window_word(&info.low_window).to_le_bytes();
        self.configure(info.root_port, bridge::PRIMARY_BUS, &[0, gpu.bus(), gpu.bus()]);
        self.configure(info.root_port, bridge::MEMORY_WINDOW, &window);
        self.configure(gpu, header::bar(0), &(info.low_window.start as u32).to_le_bytes());
        for function in [info.root_port, gpu] {
            let command = Command::MEMORY_SPACE | Command::BUS_MASTER;
            self.configure(function, header::COMMAND, &command.bits().to_le_bytes());
        }
    }

    fn soft_reset(&mut self) {
        let reset = DeviceControl::FUNCTION_LEVEL_RESET.bits().to_le_bytes();
        self.configure(self.gpu(), EXPRESS + express::DEVICE_CONTROL, &reset);
        self.enumerate();
    }

    fn bar0(&self) -> BusAddr {
        BusAddr(self.machine.port_info(PORT).low_window.start)
    }

    fn write(&mut self, register: u64, value: u32) {
        self.machine.mmio_write(PORT, self.bar0() + register, &value.to_le_bytes());
        self.run_for(Span::millis(2));
    }

    fn read(&mut self, register: u64) -> u32 {
        self.machine.mmio_read(PORT, self.bar0() + register, 4);
        self.run_for(Span::millis(2));
        u32::from_le_bytes(self.answer[..].try_into().unwrap())
    }

    /// Boots the GSP on memory that is no longer mapped, and says what the IOMMU makes of that.
    fn boot_on_freed_memory(&mut self, on_mailbox: Option<Fault>) -> Vec<Kind> {
        let refusals = Rc::<RefCell<Refusals>>::default();
        self.trace.attach(refusals.clone());
        let address = self.machine.dma_map(PORT, &HostPages::zeroed(4096), 0..4096).unwrap();
        self.machine.dma_unmap(PORT, address);
        self.write(falcon::GSP + falcon::CPUCTL, falcon::START);
        self.write(falcon::GSP + falcon::RISCV_BCR_CTRL, falcon::SELECT_RISCV);
        if let Some(fault) = on_mailbox {
            self.machine.inject(PORT, fault);
        }
        self.write(falcon::GSP + falcon::MAILBOX0, address.0 as u32);
        self.write(falcon::GSP + falcon::MAILBOX1, (address.0 >> 32) as u32);
        self.write(falcon::SEC2 + falcon::CPUCTL, falcon::START);
        self.run_for(Span::secs(5));
        refusals.take().0
    }
}

const DAMAGE: [Fault; 3] = [
    Fault::Poison { count: 1, direction: Direction::ToGpu },
    Fault::MalformedTlp { count: 1, direction: Direction::ToGpu },
    Fault::SilentCorruption { count: 1, target: Target::Any, direction: Direction::ToGpu },
];

#[test]
fn bar0_mirrors_configuration_space() {
    let mut host = Host::new();
    let command = regs::CONFIG_MIRROR.start + u64::from(header::COMMAND);
    assert_eq!(host.read(regs::CONFIG_MIRROR.start), 0x2684_10de);
    host.write(command, 0);
    assert_eq!(host.read(command), u32::MAX);
}

#[test]
fn an_access_at_a_damaged_address_is_excused_until_the_gpu_has_forgotten_it() {
    for fault in DAMAGE {
        let mut host = Host::new();
        assert_eq!(host.boot_on_freed_memory(Some(fault)), [REFUSED], "{fault:?}");
        host.soft_reset();
        assert_eq!(host.boot_on_freed_memory(None), [DMA_SAFETY], "{fault:?}");
    }
}

#[test]
fn a_use_after_unmap_is_caught_after_damage_to_something_else() {
    for fault in DAMAGE {
        let mut host = Host::new();
        let id = host.machine.inject(PORT, fault);
        host.write(regs::PRAMIN.start, 7);
        assert_eq!(host.fired, [id]);
        assert_eq!(host.boot_on_freed_memory(None), [DMA_SAFETY], "{fault:?}");
    }
}

#[test]
fn thousands_of_waiting_faults_fire_in_their_order_and_end() {
    let mut host = Host::new();
    let fault = |direction| Fault::CrcError { count: 1, place: Place::Slot, direction };
    let faults = [Direction::Any, Direction::ToGpu].repeat(2000).into_iter().map(fault);
    let ids: Vec<_> = faults.map(|fault| host.machine.inject(PORT, fault)).collect();
    host.machine.heal(ids[1]);
    host.write(regs::PRAMIN.start, 7);
    assert_eq!(host.fired[..3], [ids[0], ids[2], ids[3]]);
    let active = ids.iter().filter(|&&id| host.machine.is_active(id)).count();
    assert_eq!(active, ids.len() - 1 - host.fired.len());
}

#[test]
fn the_worst_of_overlapping_faults_counts_and_a_reset_ends_only_those_it_can() {
    let mut host = Host::new();
    let trips = [70.0, 80.0, 60.0].map(|celsius| Fault::ThermalTrip { celsius });
    let [_, hottest, _] = trips.map(|fault| host.machine.inject(PORT, fault));
    assert_eq!(host.machine.probe(PORT).celsius, 80.0);
    host.machine.heal(hottest);
    assert_eq!(host.machine.probe(PORT).celsius, 70.0);

    let resets = [ClearedBy::Never, ClearedBy::SoftReset, ClearedBy::HardReset];
    let hangs = resets.map(|reset| host.machine.inject(PORT, Fault::GpuHang(reset)));
    host.soft_reset();
    assert_eq!(hangs.map(|id| host.machine.is_active(id)), [true, false, true]);
}

#[test]
fn a_fork_runs_on_to_the_same_digest_and_shares_nothing() {
    let mut host = Host::new();
    let pages = HostPages::new(vec![1; 4096]);
    let address = host.machine.dma_map(PORT, &pages, 0..4096).unwrap();
    host.write(regs::PRAMIN.start, 7);
    host.machine.inject(PORT, Fault::BitErrors { rate: 1e-3, place: Place::Slot });
    let (machine, trace) = host.machine.fork().unwrap();
    let (mut fork, at_fork) = (Host::around(machine, trace), host.trace.digest());

    let go_on = |host: &mut Host| {
        let mut byte = [0];
        host.machine.dma_read(PORT, address, &mut byte);
        assert_eq!((byte, host.read(regs::PRAMIN.start)), ([1], 7));
        host.machine.dma_write(PORT, address, &[2]);
        for value in 0..50 {
            host.write(regs::PRAMIN.start, value);
        }
        host.machine.inject(PORT, DAMAGE[0]);
        host.write(regs::PRAMIN.start, 0);
        host.machine.inject(PORT, Fault::ThermalTrip { celsius: 96.0 });
        host.boot_on_freed_memory(None);
        host.trace.digest()
    };
    let forked = go_on(&mut fork);
    assert_eq!((host.trace.digest(), pages.bytes()[0]), (at_fork, 1));
    assert_eq!(go_on(&mut host), forked);
    assert_ne!(forked, at_fork);
}
