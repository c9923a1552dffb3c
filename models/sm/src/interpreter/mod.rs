//! The reference executor: 32 lanes at a time under a mask, each with its own program counter.

mod access;
mod builtins;
mod calls;
mod collective;
mod heap;
mod image;
mod matrix;
mod registers;
mod schedule;
mod warp;

#[cfg(feature = "jit")]
pub use access::mbarrier;
pub use calls::Activation;
#[cfg(feature = "jit")]
pub use calls::site_of;
#[cfg(feature = "jit")]
pub use collective::shuffle;
pub use registers::{Registers, Row, Window};
pub use schedule::TurnEnd;
#[cfg(feature = "jit")]
pub use schedule::{WARP_FUEL, toll};
#[cfg(feature = "jit")]
pub use warp::Group;
pub use warp::{Wait, Warp};

use crate::FaultKind;
use crate::grid::block::Common;
use crate::grid::setup::Setup;
use crate::grid::worker::Core;
use crate::ir::{Class, Instr, IntOp, LANES, Lanes, Op, Source, Special, Ty, Value, lanes_of};
use crate::math::{float_lanes, integer_lanes};
use crate::memory::tlb::Global;

/// Everything that one warp's instructions can reach.
pub struct Cursor<'a, 'm> {
    pub setup: &'a Setup,
    pub global: &'a Global<'m>,
    pub core: &'a mut Core,
    pub block: &'a mut Common,
    pub warp: &'a mut Warp,
    pub registers: Registers<'a>,
    /// The call in focus, whose window `registers` has, and its place on the warp's stack.
    pub call: Activation,
    pub frame: u32,
}

/// Why an instruction did not complete. It has then changed no register.
#[derive(Debug)]
pub enum Stop {
    /// It waits for host memory, and will be run again.
    Park,
    /// It would write to [guarded](crate::grid::common_input::Guard) memory, and will be run again.
    Hold,
    /// It is an atomic on host memory, and will be run again when the grid has only one host thread.
    Alone,
    Fault(Box<LaneFault>),
}

type Result<T = (), E = Stop> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct LaneFault {
    pub kind: FaultKind,
    pub lane: usize,
    pub address: Option<u64>,
}

impl Stop {
    pub fn fault(kind: FaultKind, lane: usize, address: Option<u64>) -> Self {
        Self::Fault(Box::new(LaneFault { kind, lane, address }))
    }
}

/// What `%clock` takes one instruction of a warp to cost, within a slice.
const CYCLES_PER_INSTRUCTION: u64 = 4;
/// `nanosleep` never sleeps longer.
const MAX_SLEEP_NS: u64 = 1_000_000;

impl Cursor<'_, '_> {
    /// Executes an instruction that neither waits for other lanes nor transfers control.
    #[inline]
    pub fn execute(&mut self, pc: u32, mask: u32) -> Result {
        let instr = &self.setup.kernel.code[pc as usize];
        match instr.op {
            Op::Int(op @ (IntOp::And | IntOp::Or | IntOp::Xor)) if instr.ty == Ty::Pred => {
                let [a, b] = [0, 1].map(|index| self.condition(instr.sources[index]));
                let bits = match op {
                    IntOp::And => a & b,
                    IntOp::Or => a | b,
                    _ => a ^ b,
                };
                self.registers.set_predicate(instr.destinations[0], mask, bits);
            }
            Op::Int(_) | Op::Float(..) => self.compute(instr, mask),
            Op::Load(_) | Op::Store(_) | Op::Atomic(..) | Op::Mbarrier(..) => {
                self.access(pc, mask)?
            }
            Op::Image(op) => self.use_image(pc, op, mask)?,
            Op::Builtin(builtin) => self.builtin(builtin, instr, mask)?,
            Op::ActiveMask => self.write_all(instr, mask, mask.into()),
            Op::Clock { nanoseconds } => {
                let time = self.clock(nanoseconds);
                self.write_all(instr, mask, time);
            }
            Op::Sleep => {
                let asked = self.lanes(instr.sources[0]);
                let longest = lanes_of(mask).map(|lane| asked[lane]).max().unwrap_or(0);
                self.warp.slept_ns += longest.min(MAX_SLEEP_NS);
                self.core.slept_ns = self.core.slept_ns.max(self.warp.slept_ns);
            }
            Op::Fence => {}
            Op::Trap => {
                return Err(Stop::fault(FaultKind::Trap, mask.trailing_zeros() as usize, None));
            }
            _ => unreachable!("{:?} is the scheduler's business", instr.op),
        }
        Ok(())
    }

    fn compute(&mut self, instr: &Instr, mask: u32) {
        let Self { setup, core, block, warp, registers, call, .. } = self;
        for (&source, lanes) in instr.sources.iter().zip(&mut core.operands) {
            match source.value {
                Value::Reg(reg) => registers.read(reg, source.ty, lanes),
                Value::Constant(value) => *lanes = [value; LANES],
                Value::Special(special) => {
                    *lanes = special_lanes(special, source.ty, setup, block, (warp, call))
                }
            }
        }
        let (from, operands, result) = (instr.sources[0].ty, &core.operands, &mut core.result);
        match instr.op {
            Op::Int(op) => integer_lanes(op, from, instr.ty, operands, result),
            Op::Float(op, mode) => {
                float_lanes((op, mode), (from, instr.ty), operands, mask, result)
            }
            _ => unreachable!("{:?} is not lane-wise", instr.op),
        }
        registers.write(instr.destinations[0], instr.ty, mask, result);
    }

    #[inline]
    pub fn lanes(&self, source: Source) -> Lanes {
        match source.value {
            Value::Reg(reg) => {
                let mut lanes = [0; LANES];
                self.registers.read(reg, source.ty, &mut lanes);
                lanes
            }
            Value::Constant(value) => [value; LANES],
            Value::Special(special) => {
                special_lanes(special, source.ty, self.setup, self.block, (self.warp, &self.call))
            }
        }
    }

    /// The lanes in which a predicate holds.
    #[inline]
    pub fn condition(&self, source: Source) -> u32 {
        match source.value {
            Value::Reg(reg) if reg.class == Class::Pred => self.registers.predicate(reg),
            value => u32::from(value != Value::Constant(0)).wrapping_neg(),
        }
    }

    /// Gives every lane in `mask` the same result.
    pub fn write_all(&mut self, instr: &Instr, mask: u32, value: u64) {
        self.registers.write(instr.destinations[0], instr.ty, mask, &[value; LANES]);
    }

    /// The time at the slice's start, plus an allowance for what the warp has done since.
    fn clock(&mut self, nanoseconds: bool) -> u64 {
        let clock = self.setup.clock;
        let mhz = u64::from(clock.core_mhz.max(1));
        let elapsed = self.warp.retired * CYCLES_PER_INSTRUCTION + self.warp.slept_ns * mhz / 1000;
        self.warp.last_clock = (self.warp.last_clock + 1).max(clock.cycles + elapsed);
        if nanoseconds {
            clock.now_ps / 1000 + (self.warp.last_clock - clock.cycles) * 1000 / mhz
        } else {
            self.warp.last_clock
        }
    }
}

fn special_lanes(
    special: Special,
    ty: Ty,
    setup: &Setup,
    block: &Common,
    (warp, call): (&Warp, &Activation),
) -> Lanes {
    let uniform = match special {
        Special::Thread(axis) => {
            return setup.thread_rows[warp.index][axis as usize].0.map(|id| ty.extend(id.into()));
        }
        Special::Lane => return std::array::from_fn(|lane| lane as u64),
        Special::Frame => call.local.into(),
        Special::Warp => warp.index as u64,
        Special::Block(axis) => block.index[axis as usize].into(),
        Special::Sm => block.serial % setup.value(crate::ir::LaunchValue::SmCount),
        Special::Launch(value) => setup.value(value),
    };
    [ty.extend(uniform); LANES]
}
