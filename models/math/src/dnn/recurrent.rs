//! Recurrent networks: a stack of [`Pass`]es, and what goes to and from memory.
//!
//! The forward routine keeps only its input and the seed of its dropout. The backward routine runs
//! it again from those, and leaves a tape from which the weights' gradient is three products a pass.

use egpusim_spec::routines::Pointer;
use egpusim_spec::routines::recurrent::{Cell, Order, Rnn, Sequences, States};
use ndarray::{Array2, Array3, ArrayView2, Axis, s};
use rand_mt::Mt64;

use super::cell::{Pass, Record};
use super::dropout::{draw, thin};
use super::{agree, unit};
use crate::memory::Rows;
use crate::{Error, Memory, Product, Real, Result, Shape, Work, product};

/// As in cuDNN, no array has more elements than this.
const MOST_ELEMENTS: usize = 1 << 31;

/// A batch as the passes want it: step by step, with the longest sequences first.
struct Batch<'a> {
    rnn: &'a Rnn,
    memory: &'a Memory<'a>,
    /// The caller's number of each sequence.
    sequences: Vec<usize>,
    /// The first token of each step, and then how many there are.
    starts: Vec<usize>,
    /// Each token's row in the caller's arrays, and how many rows those have.
    rows: Vec<usize>,
    padded_rows: usize,
}

/// What a run of the whole network leaves.
struct Trace<R> {
    /// Each layer's input, and the dropout's mask that made it.
    inputs: Vec<(Array2<R>, Vec<u8>)>,
    records: Vec<Record<R>>,
    output: Array2<R>,
}

impl<'a> Batch<'a> {
    fn of(memory: &'a Memory<'a>, rnn: &'a Rnn) -> Result<Self> {
        let (network, steps) = (rnn.network, rnn.steps as usize);
        agree(network.is_sound() && rnn.lengths.iter().all(|run| run[0] <= rnn.steps))?;
        let is_packed = rnn.order == Order::Packed;
        agree(!is_packed || rnn.lengths.iter().all(|run| run[0] > 0))?;
        let rows_of = |&[len, count]: &[u32; 2]| {
            count as usize * if is_packed { len as usize } else { steps }
        };
        let padded_rows = rnn.lengths.iter().map(rows_of).fold(0, usize::saturating_add);
        let widest = (network.gates() * network.hidden as usize).max(network.width());
        if padded_rows == 0 || product(&[padded_rows, widest])? > MOST_ELEMENTS {
            return Err(Error::Malformed("a batch of sequences is empty or too large"));
        }
        // Memory must vouch for these sizes before anything is made in them.
        memory.check_readable(network.kind, rnn.x.at, &[padded_rows, network.inputs as usize])?;
        memory.check_readable(network.kind, rnn.weights, &[network.weight_count()])?;
        let repeated = |&[len, count]: &[u32; 2]| vec![len as usize; count as usize];
        let lengths: Vec<_> = rnn.lengths.iter().flat_map(repeated).collect();
        let mut sequences: Vec<_> = (0..lengths.len()).collect();
        sequences.sort_by_key(|&sequence| std::cmp::Reverse(lengths[sequence]));
        let (mut starts, mut rows) = (vec![0], Vec::new());
        for step in 0..lengths[sequences[0]] {
            for &sequence in sequences.iter().take_while(|&&sequence| lengths[sequence] > step) {
                rows.push(match rnn.order {
                    Order::ByStep => step * lengths.len() + sequence,
                    Order::Packed => rows.len(),
                    Order::BySequence => sequence * steps + step,
                });
            }
            starts.push(rows.len());
        }
        Ok(Self { rnn, memory, sequences, starts, rows, padded_rows })
    }

    fn read<R: Real>(&self, from: Sequences, width: usize) -> Result<Array2<R>> {
        let all =
            self.memory.reals::<R>(self.rnn.network.kind, from.at, self.padded_rows * width)?;
        let values = self.rows.iter().flat_map(|row| &all[row * width..][..width]);
        Ok(matrix(values.copied().collect(), width))
    }

    fn write<R: Real>(&self, to: Sequences, tokens: &Array2<R>) -> Result {
        let mut all = Array2::from_elem((self.padded_rows, tokens.ncols()), R::of(to.fill));
        for (&row, token) in self.rows.iter().zip(tokens.rows()) {
            all.row_mut(row).assign(&token);
        }
        self.store(to.at, all.into_raw_vec_and_offset().0)
    }

    fn store<R: Real>(&self, at: Pointer, values: Vec<R>) -> Result {
        self.memory.write_reals(self.rnn.network.kind, Rows::adjacent(at, values.len()), values)
    }

    /// By pass and sequence. Only an LSTM's cell has any width.
    fn read_states<R: Real>(&self, from: States) -> Result<[Array3<R>; 2]> {
        let network = self.rnn.network;
        let widths = [network.outputs, if network.cell == Cell::Lstm { network.hidden } else { 0 }];
        let [hidden, cell] = [0, 1].map(|which| {
            let shape = [network.passes(), self.sequences.len(), widths[which] as usize];
            let Some(at) = from[which] else { return Ok(Array3::zeros(shape)) };
            let values = self.memory.reals::<R>(network.kind, at, product(&shape)?)?.into_owned();
            let all = Array3::from_shape_vec(shape, values).expect("it was read in this size");
            Ok(all.select(Axis(1), &self.sequences).as_standard_layout().into_owned())
        });
        Ok([hidden?, cell?])
    }

    fn write_states<R: Real>(&self, to: States, states: &[Array3<R>; 2], fill: f64) -> Result {
        let with_tokens = self.starts.get(1).copied().unwrap_or(0);
        for (at, state) in to.into_iter().zip(states) {
            let Some(at) = at else { continue };
            let mut all = Array3::from_elem(state.dim(), R::of(fill));
            for (place, &sequence) in self.sequences[..with_tokens].iter().enumerate() {
                all.index_axis_mut(Axis(1), sequence).assign(&state.index_axis(Axis(1), place));
            }
            self.store(at, all.into_raw_vec_and_offset().0)?;
        }
        Ok(())
    }

    /// Where the reserve's seed lies, and the numbers after it.
    fn reserve(&self) -> Result<[Pointer; 2]> {
        let at = self.rnn.reserve.ok_or(Error::Malformed("a backward pass has no reserve"))?;
        Ok([at, Pointer(at.0.wrapping_add(size_of::<u64>() as u64))])
    }

    /// Where each vector of a pass's tape lies.
    fn tapes<R: Real>(&self) -> Result<Vec<[[Pointer; 2]; 3]>> {
        let (network, tokens) = (self.rnn.network, self.rows.len());
        let mut next = self.reserve()?[1];
        let mut take = |width: usize| {
            let at = next;
            next = at.element(R::TYPE, (tokens * width) as i64);
            at
        };
        take(network.inputs as usize);
        let tape = |pass| network.tape_widths(pass).map(|widths| widths.map(&mut take));
        Ok((0..network.passes()).map(tape).collect())
    }

    fn pass<'w, R>(&'w self, weights: &'w [R], index: usize) -> Pass<'w, R> {
        Pass::new(&self.rnn.network, weights, index, &self.starts)
    }

    /// Leaves the last states in `states`.
    fn run<R: Real>(
        &self,
        weights: &[R],
        mut values: Array2<R>,
        states: &mut [Array3<R>; 2],
        random: &mut Mt64,
    ) -> Trace<R> {
        let Rnn { network, dropout, .. } = *self.rnn;
        let (mut inputs, mut records) = (Vec::new(), Vec::new());
        for layer in 0..network.layers as usize {
            let mut kept = Vec::new();
            if layer > 0 && dropout > 0.0 {
                kept = draw(random, dropout, values.len());
                thin(values.iter_mut(), &kept, dropout);
            }
            let mut output = Array2::zeros((self.rows.len(), network.width()));
            let sides = output.axis_chunks_iter_mut(Axis(1), network.outputs as usize);
            for (index, side) in (layer * network.directions()..).zip(sides) {
                let states = states.each_mut().map(|all| all.index_axis_mut(Axis(0), index));
                records.push(self.pass(weights, index).forward(values.view(), states, side));
            }
            inputs.push((std::mem::replace(&mut values, output), kept));
        }
        Trace { inputs, records, output: values }
    }

    /// Each of the three routines multiplies every token by every weight once.
    fn work(&self) -> Work {
        let network = self.rnn.network;
        let flops = 2.0 * self.rows.len() as f64 * network.weight_count() as f64;
        let (gates, state) = (network.gates() * network.hidden as usize, network.outputs as usize);
        let mnk = [gates, self.sequences.len(), state].map(|size| size as f64);
        let step = Product { mnk, batches: 1.0, element_bytes: network.kind.bytes() as f64 };
        let (passes, steps) = (network.passes() as f64, self.starts.len().saturating_sub(1) as f64);
        let shape = Shape::Recurrence { passes, steps, step };
        Work { unit: unit(network.kind, self.rnn.uses_tensor_cores), flops, shape }
    }
}

fn matrix<R>(values: Vec<R>, width: usize) -> Array2<R> {
    Array2::from_shape_vec((values.len() / width, width), values).expect("whole rows")
}

pub fn forward<R: Real>(
    memory: &Memory,
    rnn: &Rnn,
    [first, last]: [States; 2],
    generator: Option<Pointer>,
) -> Result<Work> {
    let (batch, network) = (Batch::of(memory, rnn)?, rnn.network);
    let weights = memory.reals::<R>(network.kind, rnn.weights, network.weight_count())?;
    let x = batch.read::<R>(rnn.x, network.inputs as usize)?;
    let mut states = batch.read_states(first)?;
    let seed = generator.map_or(Ok(0), |at| memory.read::<u64>(at, 1).map(|state| state[0]))?;
    if rnn.reserve.is_some() {
        let [seed_at, x_at] = batch.reserve()?;
        memory.write(seed_at, vec![seed])?;
        memory.write(x_at, x.iter().copied().collect())?;
    }
    let mut random = Mt64::new(seed);
    batch.write(rnn.y, &batch.run(&weights, x, &mut states, &mut random).output)?;
    batch.write_states(last, &states, rnn.y.fill)?;
    if let Some(at) = generator {
        memory.write(at, vec![random.next_u64()])?;
    }
    Ok(batch.work())
}

pub fn backward_data<R: Real>(
    memory: &Memory,
    rnn: &Rnn,
    [first, d_last, d_first]: [States; 3],
) -> Result<Work> {
    let (batch, network) = (Batch::of(memory, rnn)?, rnn.network);
    let weights = memory.reals::<R>(network.kind, rnn.weights, network.weight_count())?;
    let ([seed, x], inputs) = (batch.reserve()?, network.inputs as usize);
    let mut random = Mt64::new(memory.read::<u64>(seed, 1)?[0]);
    let x = matrix(memory.read::<R>(x, batch.rows.len() * inputs)?.into_owned(), inputs);
    let mut d_values = batch.read::<R>(rnn.y, network.width())?;
    let (mut d_states, tapes) = (batch.read_states(d_last)?, batch.tapes::<R>()?);
    let trace = batch.run(&weights, x, &mut batch.read_states(first)?, &mut random);
    for (layer, (input, kept)) in trace.inputs.iter().enumerate().rev() {
        let mut d_input = Array2::zeros(input.dim());
        let sides = d_values.axis_chunks_iter(Axis(1), network.outputs as usize);
        for (index, d_output) in (layer * network.directions()..).zip(sides) {
            let (pass, record) = (batch.pass(&weights, index), &trace.records[index]);
            let d_states = d_states.each_mut().map(|all| all.index_axis_mut(Axis(0), index));
            let d_products = pass.backward(record, d_output, d_states, d_input.view_mut());
            let factors = [input, &record.previous, &record.unprojected];
            for (at, (factor, d_product)) in tapes[index].iter().zip(factors.iter().zip(d_products))
            {
                memory.write(at[0], factor.iter().copied().collect())?;
                memory.write(at[1], d_product.into_raw_vec_and_offset().0)?;
            }
        }
        if !kept.is_empty() {
            thin(d_input.iter_mut(), kept, rnn.dropout);
        }
        d_values = d_input;
    }
    batch.write(rnn.x, &d_values)?;
    batch.write_states(d_first, &d_states, rnn.x.fill)?;
    Ok(batch.work())
}

pub fn backward_weights<R: Real>(memory: &Memory, rnn: &Rnn) -> Result<Work> {
    let (batch, network) = (Batch::of(memory, rnn)?, rnn.network);
    let mut sums = memory.reals::<R>(network.kind, rnn.weights, network.weight_count())?.to_vec();
    let tokens = batch.rows.len();
    for (index, tape) in batch.tapes::<R>()?.into_iter().enumerate() {
        let blocks = network.blocks(index);
        let matrices = [blocks.input, blocks.recurrent, blocks.projection];
        let biases = [blocks.input_bias.range(), blocks.recurrent_bias.range(), 0..0];
        for ((block, bias), [factor, d_product]) in matrices.into_iter().zip(biases).zip(tape) {
            if block.rows == 0 {
                continue;
            }
            let factor = memory.read::<R>(factor, tokens * block.columns)?;
            let d_product = memory.read::<R>(d_product, tokens * block.rows)?;
            let [factor, d_product] = [(&factor, block.columns), (&d_product, block.rows)]
                .map(|(all, width)| ArrayView2::from_shape((tokens, width), all).expect("as read"));
            let sum = super::convolution::view_mut(&mut sums[block.range()], block.rows);
            R::add_product(sum, R::of(1.0), d_product.t(), factor);
            for (row, sum) in sums[bias].iter_mut().enumerate() {
                *sum += d_product.slice(s![.., row]).sum();
            }
        }
    }
    // Three products and the biases' sums for each pass, each about twice the least kernel.
    let shape = Shape::Passes(8.0 * rnn.network.passes() as f64);
    batch.store(rnn.weights, sums).map(|()| Work { shape, ..batch.work() })
}
