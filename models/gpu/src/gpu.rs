//! The GPU as its PCIe endpoint and the machine see it.

use std::ops::Range;

use egpusim_pcie::{DmaError, Function, Request, Reset, TransferId};
use egpusim_sim::{Seed, Time, Trace};

use crate::board::Board;
use crate::power::Meter;
use crate::task::Executor;
use crate::{Ailment, Config, HostClock, records};

/// The truth about the card, for checkers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Probe {
    pub celsius: f64,
    /// Whether an engine has work.
    pub working: bool,
    /// Grows while the engines get anywhere.
    pub progress: u64,
    /// Channels that are allocated, whether or not they have faulted.
    pub live_channels: usize,
}

/// One card.
pub struct Gpu {
    executor: Executor,
}

impl Gpu {
    pub fn new(config: &Config, seed: Seed, trace: Trace) -> Self {
        Self { executor: Executor::new(Board::new(config, seed, trace)) }
    }

    /// Starts or ends an ailment. The deadline may change, and the card may leave the bus.
    pub fn set_ailment(&mut self, now: Time, ailment: Ailment, on: bool) {
        let board = self.board_at(now);
        board.ailments.set(ailment, on);
        let surroundings = &mut board.governor.surroundings;
        match ailment {
            Ailment::Hang | Ailment::GspTimeout | Ailment::EccError => {
                std::mem::take(&mut board.stuck).into_iter().for_each(|task| board.wake(task));
                return;
            }
            Ailment::MmuFault => return board.mmu.invalidate(),
            Ailment::OffBus if on => board.wipe(),
            Ailment::OffBus => {}
            Ailment::FanFailure => surroundings.fan_is_dead = on,
            Ailment::HeldAt(celsius) => surroundings.held_celsius = on.then_some(celsius),
            Ailment::Supply(watts) => surroundings.supply_watts = on.then_some(watts),
            Ailment::Tenant { leave_bytes } => {
                let free = board.vram.size().saturating_sub(board.registers.claimed_bytes());
                board.tenant_bytes = if on { free.saturating_sub(leave_bytes) } else { 0 };
            }
        }
        // These change the card at once; the others wait for work to spoil.
        board.ailments.bites(ailment);
        board.govern();
    }

    /// With a clock, kernels and library calls last at least as long as the host computes them,
    /// and the power sensor averages.
    pub fn set_host_clock(&mut self, clock: Option<HostClock>) {
        let board = self.executor.board_mut();
        board.host_clock = clock;
        board.meter = clock.map(|_| Meter { time: board.now, watts: board.governor.watts });
    }

    /// Whether an ailment of this kind has touched anything since it was last switched on.
    pub fn has_bitten(&self, ailment: Ailment) -> bool {
        self.executor.board().ailments.has_bitten(ailment)
    }

    pub fn probe(&self, now: Time) -> Probe {
        let board = self.executor.board();
        Probe {
            celsius: board.governor.course.celsius(now),
            working: board.engines.busy() != 0,
            progress: board.engines.progress.iter().sum(),
            live_channels: board.channels.len(),
        }
    }

    fn board_at(&mut self, now: Time) -> &mut Board {
        let board = self.executor.board_mut();
        board.catch_up(now);
        board
    }

    fn run(&mut self, out: &mut Vec<Request>) {
        self.executor.run();
        out.append(&mut self.executor.board_mut().dma.requests);
    }
}

impl Function for Gpu {
    fn read(&mut self, now: Time, bar: u8, offset: u64, data: &mut [u8], out: &mut Vec<Request>) {
        self.board_at(now).read_bar(bar, offset, data);
        self.run(out);
    }

    fn write(&mut self, now: Time, bar: u8, offset: u64, data: &[u8], out: &mut Vec<Request>) {
        self.board_at(now).write_bar(bar, offset, data);
        self.run(out);
    }

    /// Boot data in VRAM may be named by its bus address.
    fn bar_moved(&mut self, bar: u8, addresses: Range<u64>) {
        if bar == egpusim_spec::nvidia::regs::VRAM_BAR {
            self.executor.board_mut().bar1 = addresses;
        }
    }

    fn accept(&mut self, id: TransferId, offset: u64, data: &[u8]) {
        self.executor.board_mut().accept(id, offset, data);
    }

    fn supply(&mut self, id: TransferId, offset: u64, len: usize) -> &[u8] {
        self.executor.board_mut().supply(id, offset, len)
    }

    fn finished(
        &mut self,
        now: Time,
        id: TransferId,
        result: Result<(), DmaError>,
        out: &mut Vec<Request>,
    ) {
        let board = self.board_at(now);
        if let Some(owner) = board.dma.finish(id, result) {
            board.wake(owner);
        }
        self.run(out);
    }

    fn deadline(&self) -> Option<Time> {
        self.executor.board().deadline()
    }

    fn advance(&mut self, now: Time, out: &mut Vec<Request>) {
        self.board_at(now);
        self.run(out);
    }

    fn reset(&mut self, now: Time, reset: Reset) {
        let board = self.board_at(now);
        if board.registers.wpr2_is_up {
            let name = match reset {
                Reset::FunctionLevel => "function level",
                Reset::Hot => "hot",
                Reset::Fundamental => "fundamental",
            };
            let text = format!("a {name} reset wipes the GPU's channels and VRAM");
            board.trace.describe(now, &records::RESET, &[reset as u64], &text);
        }
        board.wipe();
        board.dma.requests.clear();
        board.has_tripped &= reset != Reset::Fundamental;
    }

    fn is_on_bus(&self) -> bool {
        let board = self.executor.board();
        !(board.has_tripped || board.governor.is_off || board.ailments.has(Ailment::OffBus))
    }
}
