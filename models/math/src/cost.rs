//! How long NVIDIA's libraries take over a call of a given shape.
//!
//! Constants were fitted to the calls in `timing/calls.txt`, which were timed on an H100.

use crate::{Unit, Work};

/// What a kernel that has next to nothing to do takes.
const KERNEL_CYCLES: f64 = 3500.0;

/// The tiles of a result that one SM works on, from which a library picks the quickest.
const TILES: [[f64; 2]; 6] =
    [[32.0, 32.0], [64.0, 32.0], [64.0, 64.0], [128.0, 64.0], [128.0, 128.0], [256.0, 128.0]];
/// It may also split the depth among SMs, into parts no shorter than this, and add them up after.
const LEAST_DEPTH: f64 = 32.0;
const SPLIT_CYCLES: f64 = 6500.0;
/// Bytes a cycle that an SM reads of the factors, and writes of the result.
const TILE_READ_BYTES: f64 = 49.0;
const TILE_WRITE_BYTES: f64 = 18.0;
/// However small a tile, each byte of its depth takes this long.
const DEPTH_BYTE_CYCLES: f64 = 1.45;
/// Without tensor cores, each row and column of a tile takes as many issue slots as so many sums.
const EDGE_SLOTS: f64 = 11.0;
/// Fitted to PyTorch's linear layers: nor does cuBLASLt then use its best kernels with an epilogue.
const FUSED_FACTOR: f64 = 1.6;

/// What a convolution gets of a plain product's speed, and what its gradients take beside it.
const CONVOLUTION_EFFICIENCY: f64 = 0.72;
const GRADIENT_FACTOR: f64 = 1.3;
const CONVOLUTION_CYCLES: f64 = 8500.0;
/// With fewer channels than this, cuDNN leaves the tensor cores alone.
const LEAST_TENSOR_CHANNELS: f64 = 16.0;

/// Bytes a cycle that one block gets through, when it has a channel to itself.
const CHANNEL_BYTES: f64 = 9.0;
/// cuDNN keeps a recurrent layer this wide in one block, which takes so long for a step and a weight.
const WIDEST_PERSISTENT: f64 = 128.0;
const PERSISTENT_STEP_CYCLES: f64 = 750.0;
const PERSISTENT_WEIGHT_CYCLES: f64 = 0.07;

/// How a library divides a call's work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// So many kernels, each of which goes through the operands with all SMs.
    Passes(f64),
    Product(Product),
    /// The same with a bias or an activation.
    FusedProduct(Product),
    /// As the product of its pixels, its outputs and its depth, for each group.
    Convolution {
        product: Product,
        taps: f64,
        gradient: Option<Gradient>,
    },
    /// A block for each of so many channels, which reads its input twice.
    Channels(f64),
    /// So many passes, each with so many steps in turn. A step's product is of the gates, the
    /// sequences and the state.
    Recurrence {
        passes: f64,
        steps: f64,
        step: Product,
    },
    /// So many columns in turn, each of which takes at least these cycles.
    Columns {
        count: f64,
        cycles: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gradient {
    Data,
    Filter,
}

/// Matrices of `m` by `k` times those of `k` by `n`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Product {
    pub mnk: [f64; 3],
    pub batches: f64,
    pub element_bytes: f64,
}

/// What a GPU can do in a core cycle.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub sms: f64,
    /// Multiply-adds in one SM, for each [`Unit`] in order.
    pub lanes: [f64; 4],
    pub l2_bytes: f64,
    pub dram_bytes: f64,
}

/// Core cycles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub total: f64,
    /// What the arithmetic would take alone at its peak, and the traffic, and DRAM's part of that.
    pub arithmetic: f64,
    pub memory: f64,
    pub dram: f64,
}

impl Work {
    /// The share `cold` of the traffic is not in L2.
    pub fn cost(&self, traffic_bytes: f64, cold: f64, rates: &Rates) -> Cost {
        let arithmetic = self.flops / 2.0 / rates.lanes[self.unit as usize] / rates.sms;
        let dram = traffic_bytes * cold / rates.dram_bytes;
        let memory = dram.max(traffic_bytes / rates.l2_bytes);
        // Guessed: what code that is not a product gets of the peak.
        let plain = arithmetic / 0.75;
        let total = match self.shape {
            Shape::Passes(count) => count * KERNEL_CYCLES + overlapped(&[plain, count * memory]),
            Shape::Product(product) => product.call(self.unit, rates, [arithmetic, memory]),
            Shape::FusedProduct(product) => {
                let factor = if self.unit == Unit::Single { FUSED_FACTOR } else { 1.0 };
                factor * product.call(self.unit, rates, [arithmetic, memory])
            }
            Shape::Convolution { product, taps, gradient } => {
                convolution(product, taps, gradient, self.unit, rates, memory)
            }
            Shape::Channels(count) => {
                let each = traffic_bytes / count.max(1.0) / CHANNEL_BYTES;
                1.4 * KERNEL_CYCLES + overlapped(&[each, 1.7 * memory])
            }
            Shape::Recurrence { passes, steps, step } => {
                let [gates, sequences, state] = step.mnk;
                let each = if state <= WIDEST_PERSISTENT {
                    let turns = (sequences / rates.sms).ceil();
                    turns * (PERSISTENT_STEP_CYCLES + gates * state * PERSISTENT_WEIGHT_CYCLES)
                } else {
                    step.call(self.unit, rates, [0.0; 2]) + KERNEL_CYCLES
                };
                passes * (2.0 * KERNEL_CYCLES + steps * each) + overlapped(&[plain, memory])
            }
            Shape::Columns { count, cycles } => {
                KERNEL_CYCLES + count * cycles + overlapped(&[plain, memory])
            }
        };
        Cost { total, arithmetic, memory, dram }
    }
}

impl Product {
    /// A whole call, which takes at least the cycles of `floors`.
    fn call(self, unit: Unit, rates: &Rates, floors @ [arithmetic, memory]: [f64; 2]) -> f64 {
        if self.mnk[0].min(self.mnk[1]) <= 1.0 {
            return 1.3 * KERNEL_CYCLES + overlapped(&floors);
        }
        // Kernels for single precision have the longest pipelines to fill.
        let start = match unit {
            Unit::Single => 2.1 * KERNEL_CYCLES,
            Unit::TensorTf32 => 1.8 * KERNEL_CYCLES,
            Unit::Double | Unit::TensorHalf => 1.1 * KERNEL_CYCLES,
        };
        start + overlapped(&[self.tiled(unit, 1.0, rates).max(arithmetic), memory])
    }

    /// The cycles of the busiest SM, with the best tile and split.
    fn tiled(self, unit: Unit, efficiency: f64, rates: &Rates) -> f64 {
        let (Self { mnk: [m, n, depth], batches, element_bytes }, mut best) = (self, f64::MAX);
        let (long, short) = (m.max(n), m.min(n));
        let (peak_share, edge_slots) = match unit {
            Unit::Single => (0.86, EDGE_SLOTS),
            Unit::Double | Unit::TensorTf32 => (0.98, 0.0),
            Unit::TensorHalf => (0.92, 0.0),
        };
        let lanes = rates.lanes[unit as usize] * peak_share * efficiency;
        for [rows, columns] in TILES {
            let tiles = (long / rows).ceil() * (short / columns).ceil() * batches;
            let sums = (rows * columns + edge_slots * (rows + columns)) / lanes;
            let reads = (rows + columns.min(short.max(8.0))) * element_bytes / TILE_READ_BYTES;
            let writes = rows * columns * element_bytes / TILE_WRITE_BYTES;
            let splits = (0..7).map(|power| f64::from(1 << power));
            for split in splits.take_while(|&it| it == 1.0 || depth / it >= LEAST_DEPTH) {
                let waves = (tiles * split / rates.sms).ceil();
                let step = [waves * sums, waves * reads, DEPTH_BYTE_CYCLES * element_bytes];
                let parts = split * m * n * batches * 4.0 / rates.l2_bytes;
                let adding = if split > 1.0 { SPLIT_CYCLES + parts } else { 0.0 };
                best = best.min(overlapped(&step) * depth / split + waves * writes + adding);
            }
        }
        best
    }
}

fn convolution(
    product: Product,
    taps: f64,
    gradient: Option<Gradient>,
    unit: Unit,
    rates: &Rates,
    memory: f64,
) -> f64 {
    let [pixels, outputs, depth] = product.mnk;
    let is_tensor = matches!(unit, Unit::TensorTf32 | Unit::TensorHalf);
    let is_wide = outputs.min(depth / taps) >= LEAST_TENSOR_CHANNELS;
    let unit = if is_tensor && !is_wide { Unit::Single } else { unit };
    let mnk =
        if gradient == Some(Gradient::Filter) { [outputs, depth, pixels] } else { product.mnk };
    let factor = if gradient.is_some() { GRADIENT_FACTOR } else { 1.0 };
    let sums = Product { mnk, ..product }.tiled(unit, CONVOLUTION_EFFICIENCY, rates) * factor;
    // Tensor cores want the channels innermost, so other kernels turn the tensors round.
    let turning =
        if is_tensor && is_wide && taps > 1.0 { 3.2 * KERNEL_CYCLES + 2.2 * memory } else { 0.0 };
    CONVOLUTION_CYCLES + overlapped(&[sums, memory]) + turning
}

/// Close to the greatest, and more when several are close: the 4-norm, as for kernels.
fn overlapped(times: &[f64]) -> f64 {
    times.iter().map(|time| (time * time) * (time * time)).sum::<f64>().sqrt().sqrt()
}
