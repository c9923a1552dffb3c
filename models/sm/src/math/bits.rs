//! Bit-field instructions, for one lane.

use crate::ir::{PermuteMode, Ty};

const NOT_FOUND: u64 = u32::MAX as u64;

fn low_ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count.min(64) as u32)
}

/// `lop3`.
pub fn look_up(table: u8, a: u64, b: u64, c: u64) -> u64 {
    let literal = |value: u64, plain: bool| if plain { value } else { !value };
    let term =
        |row: u8| literal(a, row & 4 != 0) & literal(b, row & 2 != 0) & literal(c, row & 1 != 0);
    (0..8).filter(|row| table >> row & 1 != 0).map(term).fold(0, |sum, term| sum | term)
}

/// `shf`.
pub fn funnel(low: u64, high: u64, amount: u64, left: bool, clamp: bool) -> u64 {
    let (both, amount) = (high << 32 | low, if clamp { amount.min(32) } else { amount % 32 });
    if left { both << amount >> 32 } else { both >> amount }
}

/// `bfind`: the highest bit that differs from the sign.
pub fn find_highest(value: u64, ty: Ty, shift_amount: bool) -> u64 {
    let value = if ty.number(value) < 0 { !value } else { value };
    let position = |bit| if shift_amount { ty.bits() - 1 - bit } else { bit };
    value.checked_ilog2().map_or(NOT_FOUND, |bit| position(bit).into())
}

/// `fns`: the `offset`th set bit from `base`, upwards or downwards.
pub fn find_nth(mask: u32, base: u32, offset: i32) -> u64 {
    let is_set = |bit: &u32| mask.unbounded_shr(*bit) & 1 != 0;
    let skipped = (offset.unsigned_abs() as usize).saturating_sub(1);
    let found = match offset {
        _ if base > 31 => None,
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.map_or(NOT_FOUND, u64::from)
}

/// The manual takes positions and lengths modulo 256, but the GPU does so only for 32-bit types.
fn field(position: u64, length: u64, ty: Ty) -> (u64, u64) {
    if ty.bits() == 64 { (position, length) } else { (position & 0xff, length & 0xff) }
}

/// `bfe`.
pub fn extract(value: u64, position: u64, length: u64, ty: Ty) -> u64 {
    let (position, length) = field(position, length, ty);
    let shifted = (ty.number(value) >> position.min(64)) as u64;
    extend_low(shifted, length, ty.is_signed())
}

fn extend_low(value: u64, length: u64, signed: bool) -> u64 {
    let negative = signed && length != 0 && value >> (length.min(64) - 1) & 1 != 0;
    if negative { value | !low_ones(length) } else { value & low_ones(length) }
}

/// `bfi`.
pub fn insert(value: u64, into: u64, position: u64, length: u64, ty: Ty) -> u64 {
    let (position, length) = field(position, length, ty);
    let mask = low_ones(length).unbounded_shl(position as u32);
    into & !mask | value.unbounded_shl(position as u32) & mask
}

/// `szext`.
pub fn extend(value: u64, length: u64, ty: Ty, clamp: bool) -> u64 {
    extend_low(value, if clamp { length.min(32) } else { length % 32 }, ty.is_signed())
}

/// `bmsk`.
pub fn mask(position: u64, length: u64, clamp: bool) -> u64 {
    let limit = |value: u64| if clamp { value.min(32) } else { value % 32 };
    low_ones(limit(length)) << limit(position)
}

/// `prmt`.
pub fn permute(a: u64, b: u64, selector: u64, mode: PermuteMode) -> u64 {
    let bytes = (b << 32 | a).to_le_bytes();
    let variant = selector & 3;
    let byte = |position: u64| {
        let choice = match mode {
            PermuteMode::Generic => selector >> (4 * position) & 15,
            PermuteMode::F4e => variant + position,
            PermuteMode::B4e => (8 + variant - position) % 8,
            PermuteMode::Rc8 => variant,
            PermuteMode::Ecl => variant.max(position),
            PermuteMode::Ecr => variant.min(position),
            PermuteMode::Rc16 => (variant & 1) * 2 + (position & 1),
        };
        let byte = bytes[choice as usize % 8];
        if choice < 8 { byte } else { (byte as i8 >> 7) as u8 }
    };
    u32::from_le_bytes([0, 1, 2, 3].map(byte)).into()
}
