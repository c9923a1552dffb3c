//! Which texels a lookup reads, and their weights.

use egpusim_spec::texture::{AddressMode, FACES, Geometry, Header, Image, Sampling};
use smallvec::SmallVec;

use super::cube::{Hit, across_edge};
use super::{Lookup, ONE, detail};
use crate::ir::{Detail, Read, ReadKind};

/// Positions count texels with this many bits of fraction.
const FRACTION_BITS: u32 = 23;
/// Coordinates are limited to two to this power, far outside any image, so that positions fit 64 bits.
const FARTHEST_POWER: i32 = 22;

/// One texel's part in a result.
#[derive(Clone, Copy, Debug)]
pub struct Tap {
    /// None for the border.
    pub address: Option<u64>,
    pub weight: u32,
}

/// Two levels of two slices of four texels at most.
pub type Taps = SmallVec<[Tap; 16]>;

/// What all lookups in one texture have in common.
pub struct Sampler<'a> {
    header: &'a Header,
    modes: [AddressMode; 3],
    /// How many bits of fraction a normalised coordinate keeps. None if they are not normalised.
    normalized_bits: Option<u32>,
    is_linear: bool,
    is_seamless: bool,
    /// Of the first level: its size, and the bytes from a texel to the next along each axis.
    size: [u32; 3],
    steps: [u64; 3],
}

/// A lookup's place in one mipmap level.
struct Spot<'a> {
    image: &'a Image,
    /// The first layer, or the cubemap's face among all its layers' faces.
    slice: u32,
    /// In texels, with [`FRACTION_BITS`].
    position: [i64; 3],
}

/// `weight` times a fraction. Products are rounded to eight bits as they are formed.
#[inline(always)]
fn share(weight: u32, fraction: u32) -> u32 {
    (weight * fraction + ONE / 2) / ONE
}

/// The first of two neighbouring texels, and the weight of the second.
#[inline(always)]
fn neighbours(position: i64) -> (i64, u32) {
    let rounded = ((position >> (FRACTION_BITS - 9)) + 1) >> 1;
    let from_centre = rounded - i64::from(ONE / 2);
    (from_centre >> 8, from_centre as u32 % ONE)
}

/// A coordinate with [`FRACTION_BITS`], rounded down. Subnormals and NaNs count as zero.
#[inline(always)]
fn fixed(bits: u32) -> i64 {
    let (power, fraction) = ((bits >> 23 & 0xff) as i32 - 127, bits & 0x7f_ffff);
    let significand = i64::from(fraction | 1 << 23);
    let sign = if bits >> 31 == 0 { 1 } else { -1 };
    match power {
        0..FARTHEST_POWER => (sign * significand) << power,
        -126..0 => (sign * significand) >> (-power).min(32),
        _ if power < 0 || f32::from_bits(bits).is_nan() => 0,
        _ => sign << (FARTHEST_POWER as u32 + FRACTION_BITS),
    }
}

impl<'a> Sampler<'a> {
    pub fn new(header: &'a Header) -> Self {
        let Header { image, sampling, address_modes, .. } = header;
        let normalized =
            sampling.contains(Sampling::NORMALIZED_COORDINATES) || image.geometry == Geometry::Cube;
        let bits = match image.size.iter().map(|size| size.get()).max() {
            Some(..=8192) => 21,
            Some(..=65536) => 22,
            _ => FRACTION_BITS,
        };
        let repeats = |mode| matches!(mode, AddressMode::Wrap | AddressMode::Mirror);
        let mut modes = address_modes
            .map(|mode| if repeats(mode) && !normalized { AddressMode::Clamp } else { mode });
        // A line is a plane of one row, whose border shows if it is filtered. Layered lines are not.
        if image.geometry == Geometry::Line && image.layered {
            modes[1] = AddressMode::Clamp;
        }
        let step = |at| image.texel_address(at).wrapping_sub(image.address.get());
        Self {
            header,
            modes,
            normalized_bits: normalized.then_some(bits),
            is_linear: sampling.contains(Sampling::LINEAR),
            is_seamless: sampling.contains(Sampling::SEAMLESS) && image.geometry == Geometry::Cube,
            size: image.size.map(|size| size.get()),
            steps: [step([1, 0, 0]), step([0, 1, 0]), step([0, 0, 1])],
        }
    }

    /// Whether [`Self::sole_texel`] applies to an instruction.
    pub fn has_shortcut(&self, read: Read) -> bool {
        let is_flat = !matches!(read.layout.geometry, Geometry::Volume | Geometry::Cube);
        let is_plain = !read.has_offsets
            && read.detail == Detail::Base
            && !matches!(read.kind, ReadKind::Gather(_));
        is_flat && is_plain && self.header.image.levels == 1
    }

    /// A shortcut for most lookups of most programs: the address of a texel inside the image that
    /// has all the weight.
    #[inline(always)]
    pub fn sole_texel(&self, kind: ReadKind, lookup: &Lookup) -> Option<u64> {
        let (x, y) = (self.sole_index(kind, lookup, 0)?, self.sole_index(kind, lookup, 1)?);
        let offset =
            x * self.steps[0] + y * self.steps[1] + u64::from(lookup.layer) * self.steps[2];
        (lookup.layer < self.size[2])
            .then_some(self.header.image.address.get().wrapping_add(offset))
    }

    #[inline(always)]
    fn sole_index(&self, kind: ReadKind, lookup: &Lookup, axis: usize) -> Option<u64> {
        let (at, size) = (lookup.at[axis], self.size[axis]);
        let (index, rest) = match kind {
            ReadKind::Fetch => (at.into(), 0),
            _ if self.is_linear => neighbours(self.position(at, size)),
            _ => (self.position(at, size) >> FRACTION_BITS, 0),
        };
        (rest == 0 && (index as u64) < size.into()).then_some(index as u64)
    }

    /// Adds the texels of a lookup. There are none if it reads zeros.
    #[inline]
    pub fn find(&self, read: Read, lookup: &Lookup, taps: &mut Taps) {
        let (header, image) = (self.header, &self.header.image);
        if read.kind == ReadKind::Fetch {
            return taps.extend(self.fetch(lookup));
        }
        let (mut at, layers) = (lookup.at, self.size[2]);
        let hit = (image.geometry == Geometry::Cube).then(|| Hit::new(at.map(f32::from_bits)));
        let slice = match hit {
            Some(hit) => {
                at = hit.place().map(f32::to_bits);
                lookup.layer.min(layers / FACES - 1) * FACES + hit.face
            }
            None => lookup.layer.min(layers - 1),
        };
        let mut add = |image: &Image, weight| {
            let mut position = [0; 3];
            for (axis, position) in position.iter_mut().enumerate() {
                let offset = i64::from(lookup.offsets[axis] as i8) << FRACTION_BITS;
                *position = self.position(at[axis], image.size[axis].get()) + offset;
            }
            self.add_level(read.kind, &Spot { image, slice, position }, weight, taps);
        };
        if image.levels == 1 || read.kind != ReadKind::Sample {
            return add(image, ONE);
        }
        let (level, next) = detail::levels(header, self.detail(read.detail, lookup));
        add(&image.level(level), ONE - next);
        if next > 0 {
            add(&image.level(level + 1), next);
        }
    }

    fn detail(&self, detail: Detail, lookup: &Lookup) -> Option<f32> {
        match detail {
            Detail::Base => None,
            Detail::Given => Some(f32::from_bits(lookup.level)),
            Detail::Gradients => {
                let gradients = lookup.gradients.map(|axes| axes.map(f32::from_bits));
                Some(detail::from_gradients(self.header, gradients))
            }
        }
    }

    /// Integer coordinates bypass the sampler.
    #[inline]
    fn fetch(&self, lookup: &Lookup) -> Option<Tap> {
        let level =
            u8::try_from(lookup.level).ok().filter(|&level| level < self.header.image.levels)?;
        let image = self.header.image.level(level);
        let mut at = [0, 1, 2].map(|axis| lookup.at[axis].wrapping_add(lookup.offsets[axis]));
        at[2] |= lookup.layer;
        let is_inside = at.iter().zip(image.size).all(|(&index, size)| index < size.get());
        is_inside.then(|| Tap { address: Some(image.texel_address(at)), weight: ONE })
    }

    #[inline(always)]
    fn position(&self, coordinate: u32, size: u32) -> i64 {
        let fixed = fixed(coordinate);
        match self.normalized_bits {
            Some(bits) => (fixed & -1 << (FRACTION_BITS - bits)) * i64::from(size),
            None => fixed,
        }
    }

    #[inline]
    fn add_level(&self, kind: ReadKind, spot: &Spot, weight: u32, taps: &mut Taps) {
        if kind == ReadKind::Sample && !self.is_linear {
            let [x, y, z] = spot.position;
            let address =
                self.address(spot, [x >> FRACTION_BITS, y >> FRACTION_BITS, z >> FRACTION_BITS]);
            return taps.push(Tap { address, weight });
        }
        if let ReadKind::Gather(_) = kind {
            let [(x, _), (y, _), _] = spot.position.map(neighbours);
            let corners = [[x, y + 1, 0], [x + 1, y + 1, 0], [x + 1, y, 0], [x, y, 0]];
            return taps.extend(corners.map(|at| Tap { address: self.address(spot, at), weight }));
        }
        let ((x, right), (y, down), (z, back)) =
            (self.blended(spot, 0), self.blended(spot, 1), self.blended(spot, 2));
        let behind = if spot.image.geometry == Geometry::Volume { share(weight, back) } else { 0 };
        for (z, weight) in [(z, weight - behind), (z + 1, behind)] {
            if weight == 0 {
                continue;
            }
            let on_right = share(weight, right);
            let (first, last) = (share(weight - on_right, ONE - down), share(on_right, down));
            let mut weights = [first, on_right - last, weight - on_right - first, last];
            let corners = [[x, y, z], [x + 1, y, z], [x, y + 1, z], [x + 1, y + 1, z]];
            if self.is_seamless {
                share_out_missing_corner(&corners, spot.image.size[0].get(), &mut weights);
            }
            for (&at, &weight) in corners.iter().zip(&weights) {
                if weight > 0 {
                    taps.push(Tap { address: self.address(spot, at), weight });
                }
            }
        }
    }

    /// [`neighbours`] along an axis. Beyond a clamped edge, one texel has all the weight.
    #[inline(always)]
    fn blended(&self, spot: &Spot, axis: usize) -> (i64, u32) {
        let (first, weight) = neighbours(spot.position[axis]);
        let last = i64::from(spot.image.size[axis].get()) - 1;
        let clamps = self.modes[axis] == AddressMode::Clamp && !self.is_seamless;
        if clamps && !(0..last).contains(&first) {
            (first.clamp(0, last), 0)
        } else {
            (first, weight)
        }
    }

    /// Where a texel lies once the address modes have had their say.
    #[inline(always)]
    fn address(&self, spot: &Spot, [x, y, z]: [i64; 3]) -> Option<u64> {
        let Spot { image, slice, .. } = *spot;
        let (width, height, depth) =
            (image.size[0].get(), image.size[1].get(), image.size[2].get());
        let is_inside = (x as u64) < width.into() && (y as u64) < height.into();
        let at = if is_inside {
            [x as u32, y as u32, slice]
        } else if self.is_seamless {
            let [x, y, face] = across_edge(slice % FACES, [x, y], width);
            [x, y, slice - slice % FACES + face]
        } else {
            [resolve(x, width, self.modes[0])?, resolve(y, height, self.modes[1])?, slice]
        };
        let is_volume = image.geometry == Geometry::Volume;
        let z = if is_volume { resolve(z, depth, self.modes[2])? } else { at[2] };
        Some(image.texel_address([at[0], at[1], z]))
    }
}

fn resolve(index: i64, size: u32, mode: AddressMode) -> Option<u32> {
    let size = i64::from(size);
    let resolved = match mode {
        _ if (0..size).contains(&index) => index,
        AddressMode::Wrap => index.rem_euclid(size),
        AddressMode::Clamp => index.clamp(0, size - 1),
        AddressMode::Mirror => index.rem_euclid(2 * size).min((!index).rem_euclid(2 * size)),
        AddressMode::Border => return None,
    };
    Some(resolved as u32)
}

/// Only three texels meet at the corner of a cube. They stand in equally for the fourth.
fn share_out_missing_corner(corners: &[[i64; 3]; 4], size: u32, weights: &mut [u32; 4]) {
    let is_missing = |at: &[i64; 3]| at[..2].iter().all(|&index| index as u64 >= size.into());
    if let Some(missing) = corners.iter().position(is_missing) {
        let spare = std::mem::take(&mut weights[missing]);
        for other in 0..3 {
            weights[(missing + 1 + other) % 4] += (spare + other as u32) / 3;
        }
    }
}
