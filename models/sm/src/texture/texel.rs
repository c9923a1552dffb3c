//! From stored texels to results: conversion and filtering.

use egpusim_spec::texture::{Format, Header, Sampling};

use super::ONE;
use crate::ir::{Rounding, Ty};
use crate::math::{self, Exact};

/// Floats are lined up with the largest of them, keeping this many bits below its last.
const GUARD_BITS: i32 = 4;

/// The bytes of a texel.
pub type Texel = u128;

/// Makes results of one texture's texels.
pub struct Reader {
    format: Format,
    channels: usize,
    /// Of one channel.
    bits: u32,
    /// Whether integers are read as floats.
    normalizes: bool,
    is_srgb: bool,
    pub border: Texel,
}

impl Reader {
    pub fn new(header: &Header) -> Self {
        let Header { image, sampling, .. } = header;
        let (format, channels) = (image.format, image.channels.into());
        let normalizes = sampling.contains(Sampling::NORMALIZED_READS)
            && !format.is_float()
            && format.bytes() < 4;
        let is_srgb = normalizes && format == Format::U8 && sampling.contains(Sampling::SRGB);
        let reader =
            Self { format, channels, bits: 8 * format.bytes(), normalizes, is_srgb, border: 0 };
        let placed = |channel: usize| {
            let stored = reader.store(channel, header.border[channel].get()) & reader.all_ones();
            Texel::from(stored) << (channel as u32 * reader.bits)
        };
        Self { border: (0..channels).map(placed).sum(), ..reader }
    }

    #[inline]
    fn all_ones(&self) -> u32 {
        u32::MAX >> (32 - self.bits)
    }

    /// The integer that is read as 1.
    #[inline]
    fn unit(&self) -> u32 {
        self.all_ones() >> u32::from(self.format.is_signed())
    }

    /// The last of several channels is opacity, to which sRGB does not apply.
    #[inline]
    fn is_colour(&self, channel: usize) -> bool {
        self.is_srgb && (channel == 0 || channel + 1 < self.channels)
    }

    /// The border's colour is kept in the texture's own format.
    fn store(&self, channel: usize, bits: u32) -> u32 {
        if self.format == Format::F16 {
            let single = math::Format::of(Ty::F32).decode(bits.into());
            return math::Format::of(Ty::F16).encode(single, Rounding::Zero) as u32;
        } else if !self.normalizes {
            return bits;
        }
        let least = if self.format.is_signed() { -1.0 } else { 0.0 };
        let value = f64::from(f32::from_bits(bits)).clamp(least, 1.0);
        let value = if self.is_colour(channel) { to_srgb(value) } else { value };
        (value * f64::from(self.unit())).round() as i32 as u32
    }

    /// A channel as stored, extended by its sign if it is a signed integer.
    #[inline(always)]
    fn stored(&self, texel: Texel, channel: usize) -> i64 {
        let raised = ((texel >> (channel as u32 * self.bits)) as u64) << (64 - self.bits);
        if self.format.is_signed() {
            raised as i64 >> (64 - self.bits)
        } else {
            (raised >> (64 - self.bits)) as i64
        }
    }

    /// One channel of one texel. Channels that the texture lacks are zero.
    #[inline(always)]
    pub fn convert(&self, texel: Texel, channel: usize) -> u32 {
        if channel >= self.channels {
            return 0;
        }
        let stored = self.stored(texel, channel);
        match self.format {
            Format::F16 => half::f16::from_bits(stored as u16).to_f32().to_bits(),
            _ if self.is_colour(channel) => (from_srgb(stored as f64 / 255.0) as f32).to_bits(),
            _ if self.normalizes => (stored as f32 / self.unit() as f32).max(-1.0).to_bits(),
            _ => stored as u32,
        }
    }

    /// One channel of a texel that has all the weight. Filtering changes few floats.
    #[inline(always)]
    pub fn whole(&self, texel: Texel, channel: usize, filters: bool) -> u32 {
        let converted = self.convert(texel, channel);
        let is_ordinary = converted == 0 || f32::from_bits(converted).is_normal();
        if !filters || self.format == Format::F32 && is_ordinary {
            converted
        } else {
            self.blend(&[(texel, ONE)], channel)
        }
    }

    /// One channel of the blend of some texels, whose weights add up to one.
    pub fn blend(&self, texels: &[(Texel, u32)], channel: usize) -> u32 {
        if channel >= self.channels {
            return 0;
        }
        if self.format.is_float() || self.is_colour(channel) {
            let value = |&(texel, weight)| (f32::from_bits(self.convert(texel, channel)), weight);
            let ty = if self.format == Format::F16 { Ty::F16 } else { Ty::F32 };
            return blend_floats(texels.iter().map(value), ty);
        }
        let least = if self.normalizes { -i64::from(self.unit()) } else { i64::MIN };
        let part = |&(texel, weight): &(Texel, u32)| {
            self.stored(texel, channel).max(least) * i64::from(weight)
        };
        let sum: i64 = texels.iter().map(part).sum();
        if !self.normalizes {
            let rounding = if self.bits < 32 { ONE / 2 } else { 0 };
            return ((sum + i64::from(rounding)) >> 8) as u32;
        }
        // The filter gives sixteen bits, whatever the texels have.
        let wide = i64::from(u16::MAX >> u32::from(self.format.is_signed()));
        let divisor = i64::from(self.unit() * ONE);
        ((sum * wide + divisor / 2).div_euclid(divisor) as f32 / wide as f32).to_bits()
    }
}

/// The result has the precision of `ty`, and halves round away from zero. Subnormal singles count
/// as zero.
#[inline]
fn blend_floats(values: impl Iterator<Item = (f32, u32)> + Clone, ty: Ty) -> u32 {
    let (single, format) = (math::Format::of(Ty::F32), math::Format::of(ty));
    let flush = |bits: u32| single.flush(bits.into()) as u32;
    let (greatest, signs, count) =
        values.clone().fold((0, 1 << 31, 0), |(most, signs, count), (value, _)| {
            (value.abs().to_bits().max(most), signs & value.to_bits(), count + 1)
        });
    if !f32::from_bits(greatest).is_finite() {
        let sum: f32 = values.map(|(value, _)| value).filter(|value| !value.is_finite()).sum();
        return if sum.is_nan() { single.nan() as u32 } else { sum.to_bits() };
    } else if count == 1 {
        return flush(signs | greatest);
    }
    let last_bit =
        (greatest >> 23) as i32 - 127 - format.least_normal().ilog2() as i32 - GUARD_BITS;
    let scale = f64::from_bits(((1023 - last_bit) as u64) << 52);
    let part = |(value, weight): (f32, u32)| {
        (f64::from(f32::from_bits(flush(value.to_bits()))) * scale) as i64 * i64::from(weight)
    };
    let sum: i64 = values.map(part).sum();
    let (negative, significand) = (sum < 0 || signs != 0, sum.unsigned_abs().into());
    let exact = Exact::Finite { negative, significand, exponent: last_bit - 8 };
    let rounded = format.encode(exact, Rounding::NearestAway);
    match ty {
        Ty::F16 => half::f16::from_bits(rounded as u16).to_f32().to_bits(),
        _ => flush(rounded as u32),
    }
}

/// The curve of IEC 61966-2-1. The hardware's table of it has about eight bits.
fn from_srgb(value: f64) -> f64 {
    if value <= 0.04045 { value / 12.92 } else { libm::pow((value + 0.055) / 1.055, 2.4) }
}

fn to_srgb(value: f64) -> f64 {
    if value <= 0.003_130_8 { value * 12.92 } else { 1.055 * libm::pow(value, 1.0 / 2.4) - 0.055 }
}
