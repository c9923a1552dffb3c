//! The tensor cores.
//!
//! Products are summed in double precision and rounded once. The hardware keeps fewer bits and
//! truncates, in a way that differs between generations, so the last bits of a float can differ.

use super::collective::Values;
use crate::ir::{Fragment, LANES, Lanes, Mma, Rounding, Ty};
use crate::math::{Exact, Format};

/// A fragment's matrix, line by line. Doubles also hold every integer element and sum exactly.
fn gather(fragment: Fragment, registers: &[Lanes]) -> Vec<f64> {
    let (ty, per_register) = (fragment.ty, fragment.per_register());
    let mut matrix = vec![0.0; fragment.lines * fragment.depth];
    for element in 0..fragment.elements() {
        let shift = (element % per_register) as u32 * ty.bits();
        for (lane, bits) in registers[element / per_register].iter().enumerate() {
            let (bits, (line, along)) =
                (ty.extend(bits >> shift), fragment.position(lane, element));
            matrix[line * fragment.depth + along] = match ty {
                Ty::F32 => f32::from_bits(bits as u32).into(),
                Ty::Tf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
                _ if ty.is_float() => Format::of(ty).to_f64(bits),
                _ => bits as i64 as f64,
            };
        }
    }
    matrix
}

pub fn multiply(mma: Mma, result: Ty, sources: &[Lanes]) -> Values {
    let [a, b, c, d] = mma.fragments(result);
    let (b_start, c_start) = (a.registers(), a.registers() + b.registers());
    let (left, right, addend) =
        (gather(a, sources), gather(b, &sources[b_start..]), gather(c, &sources[c_start..]));
    let entry = |(row, column): (usize, usize)| {
        let pairs = left[row * a.depth..][..a.depth].iter().zip(&right[column * b.depth..]);
        let sum = pairs.fold(addend[row * c.depth + column], |sum, (&a, &b)| match result {
            Ty::F64 => a.mul_add(b, sum),
            _ if mma.xor => sum + f64::from(a != b),
            _ => sum + a * b,
        });
        match result {
            Ty::S32 if mma.saturate => sum as i32 as u64,
            Ty::S32 => sum as i64 as u64,
            _ => Format::of(result).encode(Exact::double(sum), Rounding::NearestEven),
        }
    };
    let register = |index: usize| {
        std::array::from_fn(|lane| {
            let part = |part| {
                entry(d.position(lane, index * d.per_register() + part))
                    << (part as u32 * result.bits())
            };
            (0..d.per_register()).map(part).fold(0, |packed, part| packed | part)
        })
    };
    (0..d.registers()).map(register).collect()
}

/// Four 8×8 matrices of halves, from a row in each lane to a pair of elements in each lane.
pub fn distribute(row_words: &[Lanes], transposed: bool) -> Values {
    let matrix =
        |index: usize| std::array::from_fn(|lane| row_words[lane % 4][8 * index + lane / 4]);
    (0..4).map(matrix).map(|matrix| if transposed { transpose(&matrix) } else { matrix }).collect()
}

pub fn transpose(matrix: &Lanes) -> Lanes {
    let element = |row: usize, column: usize| {
        matrix[(4 * row + column / 2) % LANES] >> (column % 2 * 16) & 0xffff
    };
    std::array::from_fn(|lane| {
        element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16
    })
}
