//! Finds kernels whose warps take their work from a counter. Here the first block would take it all,
//! where a GPU's blocks share it.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use crate::ir::{AtomicOp, Instr, Kernel, Op, Space};

pub fn draws_work(kernel: &Kernel) -> bool {
    let latches = kernel.blocks.iter().enumerate().filter(|(_, block)| block.latch.is_some());
    let mut loops = latches.map(|(last, latch)| latch.successors[0] as usize..=last);
    kernel.listens && loops.any(|blocks| ends_by_ticket(kernel, blocks))
}

fn ends_by_ticket(kernel: &Kernel, blocks: RangeInclusive<usize>) -> bool {
    let mut tickets = Tickets::default();
    // The second pass follows a ticket that is drawn at the end of a round.
    blocks.clone().chain(blocks.clone()).any(|index| {
        let block = &kernel.blocks[index];
        let leaves = block.successors.iter().any(|&next| !blocks.contains(&(next as usize)));
        let mut code = kernel.instructions(block).iter();
        code.any(|instr| tickets.follow(instr) && leaves && instr.op == Op::Branch)
    })
}

/// Where tickets, and what is worked out from them, may be.
#[derive(Default)]
struct Tickets {
    registers: FxHashSet<u32>,
    is_in_shared: bool,
}

impl Tickets {
    /// Whether the instruction uses or gives one.
    fn follow(&mut self, instr: &Instr) -> bool {
        let reads = instr.reads().any(|reg| self.registers.contains(&reg.index));
        let has_ticket = match instr.op {
            Op::Atomic(AtomicOp::Add | AtomicOp::Inc, place) => place.space != Space::Shared,
            Op::Load(place) => place.space == Space::Shared && self.is_in_shared,
            Op::Store(place) => {
                self.is_in_shared |= reads && place.space == Space::Shared;
                false
            }
            _ => reads,
        };
        if has_ticket {
            self.registers.extend(instr.destinations.iter().map(|reg| reg.index));
        }
        has_ticket
    }
}
