//! When the last block of an uneven grid ends. Blocks go to SMs as the hardware sends them: the
//! first wave in turn, and each later one to the first place that comes free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Shape;
use super::bound::overlapped;

/// How far an H100 has shifted its order of SMs in each round of the first wave. So blocks that are
/// a multiple of 4 apart may meet on an SM, but seldom all those that are 132 apart.
const SHIFTS: [usize; 8] = [0, 16, 16, 16, 24, 16, 8, 0];

/// What one block needs, in cycles.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// From its start to its end, if nothing is in its way.
    pub lifetime: f64,
    /// Of its SM's pipes.
    pub busy: f64,
}

/// Fitted: how much of an SM goes to its oldest warps first. The rest is shared out evenly.
const SENIORITY: f64 = 0.7;

#[derive(Clone, Copy)]
struct Running {
    /// What is left of its lifetime, and how fast that passes.
    left: f64,
    speed: f64,
    /// The share of the pipes that it wants.
    load: f64,
}

#[derive(Clone, Default)]
struct Sm {
    /// The oldest first.
    blocks: Vec<Running>,
    now: f64,
}

impl Sm {
    fn start(&mut self, Need { lifetime, busy }: Need) {
        self.blocks.push(Running { left: lifetime, speed: 0.0, load: busy / lifetime });
    }

    /// Goes on to the end of the next block, and takes it off.
    fn finish(&mut self) -> Option<u64> {
        let (mut wanted, mut given) = (0.0, 0.0);
        for block in &mut self.blocks {
            wanted += block.load;
            let with_it = wanted / overlapped(&[1.0, wanted]);
            (block.speed, given) = ((with_it - given) / block.load, with_it);
        }
        let (even, mut next) = (given / wanted, None);
        for (index, block) in self.blocks.iter_mut().enumerate() {
            block.speed = SENIORITY * block.speed + (1.0 - SENIORITY) * even;
            let cycles = block.left / block.speed;
            if next.is_none_or(|(_, soonest)| cycles < soonest) {
                next = Some((index, cycles));
            }
        }
        let (index, cycles) = next?;
        self.blocks.remove(index);
        for block in &mut self.blocks {
            block.left = (block.left - cycles * block.speed).max(0.0);
        }
        self.now += cycles;
        // Positive numbers are in the order of their bits.
        Some(self.now.to_bits())
    }
}

/// The cycles that these blocks take, on a chip that is empty at first.
pub fn makespan(shape: &Shape, mut needs: impl Iterator<Item = Need>) -> f64 {
    let count = shape.sms as usize;
    let mut sms = vec![Sm::default(); count];
    for (index, need) in needs.by_ref().take(count * shape.resident as usize).enumerate() {
        sms[(index + SHIFTS[index / count % SHIFTS.len()]) % count].start(need);
    }
    let ends =
        sms.iter_mut().enumerate().filter_map(|(index, sm)| Some(Reverse((sm.finish()?, index))));
    let mut free: BinaryHeap<_> = ends.collect();
    for need in needs {
        let Some(mut first) = free.peek_mut() else { break };
        let Reverse((end, index)) = &mut *first;
        sms[*index].start(need);
        *end = sms[*index].finish().expect("it has a block");
    }
    for sm in &mut sms {
        while sm.finish().is_some() {}
    }
    sms.iter().map(|sm| sm.now).fold(0.0, f64::max)
}
