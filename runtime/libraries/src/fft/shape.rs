//! What a plan transforms, and where its elements lie.

use egpusim_ffi::{Address, CType, In, Status as _};
use egpusim_spec::routines::Type;
use egpusim_spec::routines::fft::{Fft, Grid, Transform};

use super::{Result, Status};
use crate::queue::{data_type, pointer};

pub(super) const FORWARD: i32 = -1;
pub(super) const INVERSE: i32 = 1;

/// A transform's precision and kind. One between complex numbers is given as forward.
#[derive(Clone, Copy)]
pub(super) struct Kind(Type, Transform);

impl Kind {
    /// From a `cufftType`.
    pub fn of(code: u32) -> Result<Self> {
        let transform = match code & !0x40 {
            0x29 => Transform::Forward,
            0x2a => Transform::FromReal,
            0x2c => Transform::ToReal,
            _ => return Err(Status::InvalidType.into()),
        };
        Ok(Self(if code & 0x40 == 0 { Type::F32 } else { Type::F64 }, transform))
    }

    /// From the `cudaDataType`s of the input, the output and the arithmetic.
    pub fn between(codes: [u32; 3]) -> Result<Self> {
        let [Some(from), Some(to), Some(arithmetic)] = codes.map(|code| match code {
            6 => Some((Type::F16, true)),
            15 => Some((Type::Bf16, true)),
            _ => data_type(code).map(|kind| (kind.part(), kind.is_complex())),
        }) else {
            return Err(Status::InvalidType.into());
        };
        Status::InvalidType.unless(from.0 == to.0 && to.0 == arithmetic.0)?;
        match (from.1, to.1) {
            (true, true) => Ok(Self(to.0, Transform::Forward)),
            (false, true) => Ok(Self(to.0, Transform::FromReal)),
            (true, false) => Ok(Self(to.0, Transform::ToReal)),
            (false, false) => Err(Status::InvalidType.into()),
        }
    }
}

/// One side of the advanced layout: the storage's sizes, the stride and the distance.
pub(super) struct Embedding<'a, I>(pub In<'a, I>, pub I, pub I);

impl<I: CType + Into<i64>> Embedding<'_, I> {
    fn strides(&self, rank: usize) -> Result<[u64; 4]> {
        let (stride, distance) = (self.1.into(), self.2.into());
        Status::InvalidValue.unless(!self.0.is_null() && stride > 0 && distance > 0)?;
        let mut strides = [distance as u64, 0, 0, stride as u64];
        for inner in 1..rank {
            let size = u64::try_from(self.0.at(rank - inner)?.into()).ok();
            let stride = size.and_then(|size| size.checked_mul(strides[4 - inner]));
            strides[3 - inner] = stride.ok_or(Status::InvalidSize)?;
        }
        Ok(strides)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    kind: Kind,
    sizes: [u64; 4],
    /// Those of the input and the output, unless the layout is the basic one.
    strides: Option<[[u64; 4]; 2]>,
}

impl Shape {
    /// NVIDIA's library checks only the first size, and takes another that is below one for one.
    pub fn basic<I: CType + Into<i64>>(kind: Kind, dimensions: &[I], batch: I) -> Result<Self> {
        Status::InvalidSize.unless(dimensions[0].into() > 0 && batch.into() > 0)?;
        let mut sizes = [batch.into() as u64, 1, 1, 1];
        for (size, &given) in sizes[4 - dimensions.len()..].iter_mut().zip(dimensions) {
            *size = given.into().max(1) as u64;
        }
        let bytes =
            sizes.iter().try_fold(2 * kind.0.bytes() as u64, |all, &size| all.checked_mul(size));
        Status::InvalidSize.unless(bytes.is_some())?;
        let is_offered = kind.0.bytes() > 2 || sizes[1..].iter().all(|size| size.is_power_of_two());
        Status::NotSupported.unless(is_offered)?;
        Ok(Self { kind, sizes, strides: None })
    }

    pub fn many<I: CType + Into<i64>>(
        kind: Kind,
        (rank, dimensions): (i32, In<I>),
        [input, output]: [Embedding<I>; 2],
        batch: I,
    ) -> Result<Self> {
        Status::InvalidValue.unless((1..=3).contains(&rank))?;
        let mut shape = Self::basic(kind, &dimensions.array(rank as usize)?, batch)?;
        if !input.0.is_null() || !output.0.is_null() {
            shape.strides = Some([input.strides(rank as usize)?, output.strides(rank as usize)?]);
        }
        Ok(shape)
    }

    pub fn routine(&self, from: Address, to: Address, sign: i32) -> Result<Fft> {
        let Kind(part, transform) = self.kind;
        let transform = match (transform, sign) {
            (Transform::Forward, INVERSE) => Transform::Inverse,
            (Transform::Forward | Transform::FromReal, FORWARD) | (Transform::ToReal, INVERSE) => {
                transform
            }
            _ => return Err(Status::InvalidValue.into()),
        };
        let is_aligned = |at: Address| at.value().is_multiple_of(2 * part.bytes() as u64);
        Status::InvalidValue.unless(is_aligned(from) && is_aligned(to))?;
        let [input, output] = self.strides.unwrap_or_else(|| self.basic_strides(from == to));
        let input = Grid { at: pointer(from), strides: input };
        let output = Grid { at: pointer(to), strides: output };
        Ok(Fft { part, transform, sizes: self.sizes, input, output })
    }

    /// In place, a row of real numbers is padded to the length of its spectrum.
    fn basic_strides(&self, is_in_place: bool) -> [[u64; 4]; 2] {
        let [_, depth, height, width] = self.sizes;
        let bins = width / 2 + 1;
        let reals = if is_in_place { 2 * bins } else { width };
        let rows = match self.kind.1 {
            Transform::FromReal => [reals, bins],
            Transform::ToReal => [bins, reals],
            Transform::Forward | Transform::Inverse => [width, width],
        };
        rows.map(|row| [depth * height * row, height * row, row, 1])
    }
}
