//! Compiles one segment: its scalars and checks, then its chunks, then its stores and results.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32X4, I32, I32X4, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::access::{Pointers, Windows};
use super::emitter::{CHUNK, CHUNKS, Emitter, Held, Input, TRUSTED, Vector, vector_type};
use super::plan::{Method, Segment};
use crate::interpreter::Row;
use crate::ir::{Class, Instr, LANES, Op, Reg, Ty};

/// Fewer steps than this are better unrolled.
const LEAST_ROLLED: usize = 24;
/// A quarter of x86-64's vector registers.
const MOST_KEPT: usize = 4;

/// What is left of an instruction once the scalars are done.
struct Step<'a> {
    instr: &'a Instr,
    inputs: SmallVec<[Input; 3]>,
    pointers: Option<Pointers>,
    /// For a store, the chunks of each element so far. For a shuffle, those of its source.
    chunks: Vec<Vec<Vector>>,
}

impl<'a> Emitter<'a> {
    /// Returns where the code goes when a check fails, if it has any.
    pub fn segment(&mut self, segment: &Segment) -> Option<Block> {
        let code = segment.instructions(self.kernel);
        self.splats.clear();
        self.vectors.clear();
        self.known.retain(|_, known| !matches!(known, Input::Register(_)));
        if segment.method == Method::LaneByLane {
            self.access_lane_by_lane(&code[0], &segment.outputs);
            return self.fallback.take();
        }
        let mut windows = Windows::new(code, &self.plan.shapes);
        let begin = |(at, instr)| self.begin(instr, at, &mut windows);
        let mut steps: Vec<Step> = code.iter().enumerate().filter_map(begin).collect();
        let mut masks = FxHashMap::default();
        if can_roll(&steps) {
            self.rolled_chunks(segment, &mut steps);
        } else {
            self.unrolled_chunks(segment, &mut steps, &mut masks);
        }
        for step in &steps {
            if let (Op::Store(_), Some(pointers)) = (step.instr.op, &step.pointers) {
                self.store(step.instr, pointers, &step.chunks);
            }
        }
        for &reg in &segment.outputs {
            self.known.extend(masks.get(&reg.index).map(|&mask| (reg.index, Input::Mask(mask))));
            self.keep_scalar(segment, reg);
        }
        self.fallback.take()
    }

    fn unrolled_chunks(
        &mut self,
        segment: &Segment,
        steps: &mut [Step],
        masks: &mut FxHashMap<u32, Value>,
    ) {
        let together = chunks_together(steps, &segment.outputs);
        for first in (0..CHUNKS).step_by(together) {
            for step in &mut *steps {
                self.broadcasts.clear();
                for chunk in first..first + together {
                    self.chunk = chunk;
                    self.step(step);
                }
            }
            for chunk in first..first + together {
                self.chunk = chunk;
                let running = self.running(segment, None);
                for &reg in &segment.outputs {
                    self.keep_chunk(segment, reg, running, masks);
                }
            }
        }
    }

    /// The code of one chunk, in a loop that moves along the register file. Long runs of arithmetic
    /// would otherwise overflow the host's instruction caches.
    fn rolled_chunks(&mut self, segment: &Segment, steps: &mut [Step]) {
        let (registers, mask) = (self.registers, self.mask());
        let (top, after) = (self.new_block(), self.new_block());
        let end = self.iadd_imm_u(registers, size_of::<Row>() as i64);
        let [moved, lanes] =
            [I64, I32].map(|ty| self.builder.get_mut().append_block_param(top, ty));
        self.ins().jump(top, &[registers.into(), mask.into()]);
        self.switch_to(top);
        (self.registers, self.chunk) = (moved, 0);
        for reg in most_read(steps) {
            let loaded = self.load_chunk(reg, F32X4);
            // Typed as integers, it keeps the bits of any NaN.
            let exact = [self.cast(I32X4, loaded[0])].into_iter().collect();
            self.vectors.insert((reg.index, 0), Held::Value(exact));
        }
        for step in steps.iter_mut() {
            self.step(step);
        }
        let running = self.running(segment, Some(lanes));
        for &reg in &segment.outputs {
            self.keep_chunk(segment, reg, running, &mut FxHashMap::default());
        }
        let next = self.iadd_imm_u(moved, (size_of::<Row>() / CHUNKS) as i64);
        let lanes = self.ushr_imm_u(lanes, CHUNK as i64);
        let more = self.icmp(IntCC::NotEqual, next, end);
        self.ins().brif(more, top, &[next.into(), lanes.into()], after, &[]);
        self.switch_to(after);
        self.registers = registers;
    }

    /// All ones in the current chunk's running lanes, if any result must spare the others.
    fn running(&mut self, segment: &Segment, lanes: Option<Value>) -> Option<Value> {
        let spares = |&reg: &Reg| reg.class != Class::Pred && self.is_contended(segment, reg);
        segment.outputs.iter().any(spares).then(|| {
            let lanes = lanes.unwrap_or_else(|| self.mask());
            self.lanes_set(lanes)
        })
    }

    /// Does all of an instruction that can be done in scalars.
    fn begin(&mut self, instr: &'a Instr, at: usize, windows: &mut Windows) -> Option<Step<'a>> {
        let inputs: SmallVec<[Input; 3]> =
            instr.sources.iter().map(|&source| self.input(source)).collect();
        let mut step = Step { instr, inputs, pointers: None, chunks: Vec::new() };
        let mut results: SmallVec<[Option<Input>; 4]> =
            instr.destinations.iter().map(|_| None).collect();
        match instr.op {
            Op::Int(op) => results[0] = self.scalar_integer(op, instr, &step.inputs),
            Op::Load(_) | Op::Store(_) => {
                let pointers = self.check_access(instr, &step.inputs[0], windows, at);
                for (element, result) in results.iter_mut().enumerate() {
                    *result = self.load_scalar(instr, &pointers, element);
                }
                step.pointers = Some(pointers);
                step.chunks.resize(instr.sources.len() - 1, Vec::new());
            }
            Op::Collective(_) => step.chunks.push(self.begin_collective(instr, &step.inputs[0])),
            _ => {}
        }
        let finished = !results.is_empty() && results.iter().all(Option::is_some);
        for (&reg, result) in instr.destinations.iter().zip(results) {
            self.known.insert(reg.index, result.unwrap_or(Input::Register(reg)));
        }
        (!finished).then_some(step)
    }

    fn step(&mut self, step: &mut Step) {
        let Step { instr, inputs, pointers, chunks } = step;
        let results: SmallVec<[Vector; 4]> = match (instr.op, pointers) {
            (Op::Int(op), _) => smallvec![self.vector_integer(op, instr, inputs)],
            (Op::Float(..), _) => smallvec![self.vector_float(instr, inputs)],
            (Op::Load(_), Some(pointers))
                if let Some((pointer, offset)) = self.contiguous_chunk(instr, pointers) =>
            {
                let held = Held::InMemory(pointer, offset);
                self.vectors.insert((instr.destinations[0].index, self.chunk), held);
                return;
            }
            (Op::Load(_), Some(pointers)) => self.load_vectors(instr, pointers),
            (Op::Store(_), _) => {
                for (chunks, input) in chunks.iter_mut().zip(&inputs[1..]) {
                    chunks.push(self.vector(input, instr.ty, instr.ty.bits() == 64));
                }
                return;
            }
            (Op::Collective(_), _) => self.collective_chunk(instr, &chunks[0]),
            _ => return,
        };
        for (reg, result) in instr.destinations.iter().zip(results) {
            let wide = reg.class == Class::Wide;
            let ty = if reg.class == Class::Pred { Ty::Pred } else { instr.ty };
            let fits = result.len() == 1 + usize::from(wide) && ty.bits() == reg.class.ty().bits();
            let result = if fits { result } else { self.resize_vector(&result, ty, wide) };
            self.vectors.insert((reg.index, self.chunk), Held::Value(result));
        }
    }

    fn is_contended(&self, segment: &Segment, reg: Reg) -> bool {
        self.plan.shapes.is_contended(self.kernel, segment.block as usize, reg)
    }

    /// Writes the current chunk of a result to the register file, or adds it to a predicate's bits.
    fn keep_chunk(
        &mut self,
        segment: &Segment,
        reg: Reg,
        running: Option<Value>,
        masks: &mut FxHashMap<u32, Value>,
    ) {
        if !matches!(self.known[&reg.index], Input::Register(_)) {
            return;
        }
        let ty = vector_type(reg.class == Class::Wide);
        let (vector, first) = (self.held(&Input::Register(reg), ty), self.chunk * CHUNK);
        if reg.class == Class::Pred {
            let bits = self.vhigh_bits(I32, vector[0]);
            let place = |&lower| self.bor(lower, self.ishl_imm_u(bits, first as i64));
            masks.insert(reg.index, masks.get(&reg.index).map_or(bits, place));
            return;
        }
        let inspected = self.plan.shapes.is_inspected(reg);
        let mut vector: Vector =
            vector.into_iter().map(|part| if inspected { self.bits(part) } else { part }).collect();
        if let Some(running) = running.filter(|_| self.is_contended(segment, reg)) {
            let old = self.load_chunk(reg, ty);
            let running = self.resize_vector(&[running], Ty::Pred, reg.class == Class::Wide);
            vector = (0..vector.len())
                .map(|part| self.choose(running[part], vector[part], old[part]))
                .collect();
        }
        for (part, value) in vector.into_iter().enumerate() {
            self.put(value, self.registers, Self::offset(reg, first + 2 * part));
        }
    }

    fn keep_scalar(&mut self, segment: &Segment, reg: Reg) {
        let (registers, shapes) = (self.registers, &self.plan.shapes);
        match self.known[&reg.index].clone() {
            Input::Mask(mut bits) => {
                if self.is_contended(segment, reg) {
                    let old = self.load(I32, TRUSTED, registers, Self::offset(reg, 0));
                    bits = self.bitselect(self.mask(), bits, old);
                }
                self.put(bits, registers, Self::offset(reg, 0));
            }
            Input::Scalar(scalar) => {
                let per_span = shapes.of_register(reg).is_some_and(|shape| shape.per_span);
                let step = if per_span { shapes.span() } else { LANES };
                for (span, lane) in (0..LANES).step_by(step).enumerate() {
                    self.put(scalar.base(span), registers, Self::offset(reg, lane));
                }
            }
            _ => {}
        }
    }
}

/// Whether the steps are many, and do the same in every chunk to registers of one word a lane.
fn can_roll(steps: &[Step]) -> bool {
    let is_alike = |input: &Input| match input {
        Input::Constant(_) => true,
        Input::Scalar(scalar) => scalar.stride == 0 && scalar.bases.len() == 1,
        Input::Register(reg) => reg.class == Class::Narrow,
        Input::Mask(_) | Input::Thread(_) => false,
    };
    let rolls = |Step { instr, inputs, .. }: &Step| {
        matches!(instr.op, Op::Int(_) | Op::Float(..))
            && instr.destinations[0].class == Class::Narrow
            && inputs.iter().all(is_alike)
    };
    steps.len() >= LEAST_ROLLED && steps.iter().all(rolls)
}

/// The registers that are worth loading once and keeping in the host's own.
fn most_read(steps: &[Step]) -> Vec<Reg> {
    let mut reads: Vec<Reg> = (steps.iter().flat_map(|step| &step.inputs))
        .filter_map(|input| if let &Input::Register(reg) = input { Some(reg) } else { None })
        .filter(|reg| !steps.iter().any(|step| step.instr.destinations.contains(reg)))
        .collect();
    reads.sort_by_key(|reg| reg.index);
    let mut groups: Vec<&[Reg]> = reads.chunk_by(Reg::eq).filter(|same| same.len() > 2).collect();
    groups.sort_by_key(|same| std::cmp::Reverse(same.len()));
    groups.iter().take(MOST_KEPT).map(|same| same[0]).collect()
}

/// Working on several chunks at once hides latencies, for as long as the host has the registers.
fn chunks_together(steps: &[Step], outputs: &[Reg]) -> usize {
    let arithmetic = steps.iter().filter(|step| step.pointers.is_none());
    let computed = Vec::from_iter(arithmetic.flat_map(|step| &step.instr.destinations).copied());
    let mut live: Vec<Reg> = outputs.iter().copied().filter(|reg| computed.contains(reg)).collect();
    let mut peak = 0;
    for step in steps.iter().rev() {
        peak = peak.max(live.iter().map(|reg| if reg.class == Class::Wide { 2 } else { 1 }).sum());
        live.retain(|reg| !step.instr.destinations.contains(reg));
        for reg in step.instr.reads().filter(|reg| computed.contains(reg)) {
            live.extend((!live.contains(&reg)).then_some(reg));
        }
    }
    match peak {
        0..=3 => 4,
        4..=6 => 2,
        _ => 1,
    }
}
