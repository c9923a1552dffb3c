//! `mma`, as one subroutine for each shape. It sums in doubles, and in order, as the interpreter does.
//!
//! ```text
//! scratch rows:  A's, B's and C's registers, then D's in their place | A as doubles | B as doubles
//! ```

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{
    Address, Cond, Conversion, Float, Graph, Int, Label, Outcomes, Program, Value,
};

use super::float::Fpu;
use super::integer::Alu;
use super::operands::{Emitter, Vectors};
use super::scratch;
use crate::ir::{Class, Fragment, Instr, LANES, Mma, Ty};

/// The rows of the factors as doubles, each with room for so many elements.
const LEFT_ROW: usize = 48;
const RIGHT_ROW: usize = 88;
const MOST_ELEMENTS: usize = 640;

pub fn is_compiled(mma: Mma, instr: &Instr) -> bool {
    use Ty::{Bf16, F16, F32, S4, S8, S32, Tf32, U4, U8};
    let is_factor = |it: &Fragment| {
        matches!(it.ty, F16 | Bf16 | Tf32 | S8 | U8 | S4 | U4)
            && it.lines * it.depth <= MOST_ELEMENTS
    };
    let [a, b, c, d] = mma.fragments(instr.ty);
    let mut registers = instr.reads().chain(instr.destinations.iter().copied());
    [a, b].iter().all(is_factor)
        && [c.ty, d.ty].iter().all(|ty| matches!(ty, F16 | F32 | S32))
        && mma.selector.is_none()
        && !mma.xor
        && registers.all(|reg| reg.class == Class::Narrow)
}

impl Emitter<'_> {
    pub fn pass_fragments(&self, instr: &Instr) {
        self.meet(instr);
        for row in 0..instr.sources.len() - 1 {
            for (chunk, words) in self.present(instr, row).into_iter().enumerate() {
                self.g.store_lanes(
                    4,
                    scratch(self.g, row).plus(4 * chunk * self.lanes()),
                    words,
                    None,
                );
            }
        }
    }

    pub fn take_fragment(&self, instr: &Instr) {
        for (row, &reg) in instr.destinations.iter().enumerate() {
            let chunks = self.each_chunk(|chunk| {
                self.g.load_lanes(4, scratch(self.g, row).plus(4 * chunk * self.lanes()))
            });
            self.define_lanes(reg, Ty::U32, &chunks);
        }
    }
}

/// A fragment whose registers are in scratch rows.
#[derive(Clone, Copy)]
struct Matrix<'a> {
    g: &'a Graph,
    fragment: Fragment,
    first_row: usize,
}

impl Matrix<'_> {
    /// For each place along each line, which of the warp's elements is there. Those are numbered
    /// by their place in a lane, and then by the lane.
    fn places(self) -> Vec<Vec<usize>> {
        let mut places = vec![vec![0; self.fragment.depth]; self.fragment.lines];
        for index in 0..self.fragment.elements() * LANES {
            let (line, along) = self.fragment.position(index % LANES, index / LANES);
            places[line][along] = index;
        }
        places
    }

    /// Vector number `index` of the elements, as singles or as integers.
    fn elements(self, index: usize) -> Value {
        let (g, ty, lanes) = (self.g, self.fragment.ty, self.g.target().lanes());
        let (fpu, (element, lane)) =
            (Fpu(Alu { g, width: W32 }), (index * lanes / LANES, index * lanes % LANES));
        let per_register = self.fragment.per_register();
        let words =
            g.load_lanes(4, scratch(g, self.first_row + element / per_register).plus(4 * lane));
        let below = (element % per_register) as u64 * u64::from(ty.bits());
        match ty {
            Ty::F16 | Ty::Bf16 => fpu.widen(fpu.0.by(Int::Shr, words, below), ty),
            Ty::Tf32 => fpu.0.by(Int::And, words, !0x1fff),
            _ => {
                let (spare, down) =
                    (u64::from(32 - ty.bits()), if ty.is_signed() { Int::Sar } else { Int::Shr });
                fpu.0.by(down, fpu.0.by(Int::Shl, words, spare - below), spare)
            }
        }
    }

    /// Some of the elements in any order, as doubles.
    fn doubles(self, order: &[usize]) -> Vec<Value> {
        let (g, is_float) = (self.g, self.fragment.ty.is_float());
        let halves = |order: &[usize]| {
            let words = g.pick(|index| self.elements(index), |lane| order[lane]);
            [false, true].map(|high| {
                g.convert(
                    if is_float {
                        Conversion::SingleToDouble { high }
                    } else {
                        Conversion::IntToDouble { high }
                    },
                    words,
                )
            })
        };
        order.chunks(g.target().lanes()).flat_map(halves).collect()
    }
}

fn store_all(g: &Graph, to: Address, vectors: &[Value]) {
    // Nothing else in the graph reads these, so each can be stored as soon as it is made.
    let to = Address { area: egpusim_codegen::Area::Registers, ..to };
    for (index, &vector) in vectors.iter().enumerate() {
        g.store_lanes(4, to.plus(4 * g.target().lanes() * index), vector, None);
    }
}

/// Appends the subroutine.
pub fn subroutine(program: &mut Program, label: Label, mma: Mma, result: Ty) {
    let [a, b, c, d] = mma.fragments(result);
    let (depth, width) = (a.depth, c.depth);
    let g = program.graph();
    let (lanes, left) = (g.target().lanes(), Matrix { g: &g, fragment: a, first_row: 0 });
    let (left_places, right) =
        (left.places(), Matrix { g: &g, fragment: b, first_row: a.registers() });
    // A stays in the order of its elements, and B is stored row by row.
    for (index, order) in Vec::from_iter(0..a.elements() * LANES).chunks(lanes).enumerate() {
        store_all(&g, scratch(&g, LEFT_ROW).plus(8 * lanes * index), &left.doubles(order));
    }
    let columns = right.places();
    let by_rows =
        Vec::from_iter((0..depth * width).map(|index| columns[index % width][index / width]));
    for (index, order) in by_rows.chunks(lanes).enumerate() {
        store_all(&g, scratch(&g, RIGHT_ROW).plus(8 * lanes * index), &right.doubles(order));
    }
    program.append(Some(label), g);

    let g = program.graph();
    let addends = Matrix { g: &g, fragment: c, first_row: a.registers() + b.registers() };
    let (doubles, mut sums) = (lanes / 2, Vectors::new());
    // So many sums at a time keep the host's pipelines full, and fit its registers.
    let together = if g.target().has_masks() { 16 } else { 8 };
    for (batch, order) in addends.places().concat().chunks(together * doubles).enumerate() {
        let mut totals = addends.doubles(order);
        #[expect(clippy::needless_range_loop, reason = "it indexes the inner list")]
        for along in 0..depth {
            for (index, total) in totals.iter_mut().enumerate() {
                let first = (batch * together + index) * doubles;
                let factor = g.load_splat(
                    W64,
                    scratch(&g, LEFT_ROW).plus(8 * left_places[first / width][along]),
                );
                let row = g.load_lanes(
                    4,
                    scratch(&g, RIGHT_ROW).plus(8 * (along * width + first % width)),
                );
                *total = g.float(Float::Fma, W64, &[factor, row, *total]);
            }
        }
        sums.extend(
            totals.chunks(2).map(|pair| round(&g, [pair[0], pair[1]], result, mma.saturate)),
        );
    }
    let mut place_of = vec![0; d.elements() * LANES];
    for (place, index) in
        (Matrix { fragment: d, ..addends }).places().concat().into_iter().enumerate()
    {
        place_of[index] = place;
    }
    for (register, chunk) in (0..d.registers())
        .flat_map(|register| (0..LANES / lanes).map(move |chunk| (register, chunk)))
    {
        let part = |part: usize| {
            let first = (register * d.per_register() + part) * LANES + chunk * lanes;
            g.int_by(
                Int::Shl,
                W32,
                g.pick(|index| sums[index], |lane| place_of[first + lane]),
                16 * part as u64,
            )
        };
        let words = (1..d.per_register())
            .fold(part(0), |words, next| g.int(Int::Or, W32, words, part(next)));
        g.store_lanes(4, scratch(&g, register).plus(4 * chunk * lanes), words, None);
    }
    g.back();
    program.append(None, g);
}

fn round(g: &Graph, sums: [Value; 2], to: Ty, saturates: bool) -> Value {
    let (singles, doubles) = (Fpu(Alu { g, width: W32 }), Fpu(Alu { g, width: W64 }));
    match to {
        Ty::F32 => singles.settle_nan(g.singles_of(sums)),
        Ty::F16 => {
            // The bits that a single lacks make its last one odd, so that it is rounded only once.
            const LOST: u64 = (1 << 29) - 1;
            let to_odd = |sum| {
                let is_exact = doubles.0.is(doubles.0.by(Int::And, sum, LOST), Cond::Eq, 0);
                doubles.0.select(
                    is_exact,
                    sum,
                    doubles.0.by(Int::Or, doubles.0.by(Int::And, sum, !LOST), LOST + 1),
                )
            };
            singles.narrow(g.singles_of(sums.map(to_odd)), to)
        }
        _ => {
            let limit = |sum, (beyond, limit): (Outcomes, i32)| {
                let limit = doubles.number(limit.into());
                doubles.0.select(doubles.holds(sum, beyond, limit), limit, sum)
            };
            let clamp = |sum| {
                [(Outcomes::LESS, i32::MIN), (Outcomes::GREATER, i32::MAX)]
                    .into_iter()
                    .fold(sum, limit)
            };
            doubles.0.to_words(if saturates { sums.map(clamp) } else { sums })
        }
    }
}
