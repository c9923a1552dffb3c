//! When the last block of an uneven grid ends. Blocks go to SMs as the hardware sends them: the
//! first wave in turn, and each later one to the first place that comes free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Shape;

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

/// The blocks on an SM slow each other equally, so they share a clock that runs slow.
#[derive(Clone, Default)]
struct Sm {
    /// For each block, when it ends by that clock, and the share of the pipes that it wants.
    blocks: Vec<(f64, f64)>,
    load: f64,
    clock: f64,
    now: f64,
}

impl Sm {
    fn start(&mut self, need: Need) {
        let load = need.busy / need.lifetime;
        self.blocks.push((self.clock + need.lifetime, load));
        self.load += load;
    }

    /// Goes on to the end of the next block, and takes it off.
    fn finish(&mut self) -> Option<u64> {
        let sooner = |a: &usize, b: &usize| self.blocks[*a].0.total_cmp(&self.blocks[*b].0);
        let (end, load) = self.blocks.swap_remove((0..self.blocks.len()).min_by(sooner)?);
        let square = self.load * self.load;
        self.now += (end - self.clock) * (1.0 + square * square).sqrt().sqrt();
        (self.clock, self.load) = (end, self.load - load);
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
