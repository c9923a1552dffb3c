//! The texture unit's arithmetic: which texels a lookup needs, and what it makes of them.
//!
//! NVIDIA documents little of this. The fixed-point formats and their roundings were worked out
//! from an H200's answers. Anisotropic filtering is left out.

mod cube;
mod detail;
mod footprint;
mod texel;

use egpusim_spec::texture::{Geometry, Image};

pub use footprint::{Sampler, Taps};
pub use texel::{Reader, Texel};

use crate::FaultKind;
use crate::ir::{Boundary, Layout};

/// Weights and levels of detail have eight bits of fraction.
const ONE: u32 = 256;

/// One thread's operands, as bits. Those that its instruction lacks are zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lookup {
    pub layer: u32,
    pub at: [u32; 3],
    pub level: u32,
    pub gradients: [[u32; 3]; 2],
    pub offsets: [u32; 3],
}

/// A part of a [`Lookup`].
#[derive(Clone, Copy)]
pub enum Field {
    Layer,
    At,
    Level,
    /// Both, of so many axes each.
    Gradients(usize),
    Offsets,
}

impl Lookup {
    #[inline(always)]
    pub fn field(&mut self, field: Field, index: usize) -> &mut u32 {
        match field {
            Field::Layer => &mut self.layer,
            Field::At => &mut self.at[index],
            Field::Level => &mut self.level,
            Field::Gradients(axes) => &mut self.gradients[index / axes][index % axes],
            Field::Offsets => &mut self.offsets[index],
        }
    }
}

/// Whether an instruction can read an image at all. One that cannot reads zeros.
pub fn suits(image: &Image, layout: Layout) -> bool {
    let is_flat = |geometry| matches!(geometry, Geometry::Line | Geometry::Plane);
    !image.is_empty()
        && (image.geometry == layout.geometry
            || is_flat(image.geometry) && is_flat(layout.geometry))
}

/// Where `bytes` of a surface lie, unless the access is to be dropped. The first coordinate counts
/// bytes, and a cubemap's faces are layers.
pub fn locate(
    image: &Image,
    lookup: &Lookup,
    (bytes, boundary): (u32, Boundary),
) -> Result<Option<u64>, FaultKind> {
    let ([x, y, z], [width, height, depth]) =
        (lookup.at, image.size.map(|size| u64::from(size.get())));
    if !x.is_multiple_of(bytes) {
        return Err(FaultKind::Misaligned);
    }
    let row_bytes = width * u64::from(image.texel_bytes());
    let counts = [row_bytes / u64::from(bytes), height, depth].map(|count| count as i64);
    let slice = i64::from(z as i32) + i64::from(lookup.layer);
    let wanted = [i64::from(x as i32) / i64::from(bytes), (y as i32).into(), slice];
    let nearest = [0, 1, 2].map(|axis| wanted[axis].min(counts[axis] - 1).max(0));
    let is_inside = nearest == wanted && !counts.contains(&0);
    match boundary {
        Boundary::Trap if !is_inside => Err(FaultKind::OutsideSurface),
        _ if is_inside || boundary == Boundary::Clamp && !counts.contains(&0) => {
            let row = image.texel_address([0, nearest[1] as u32, nearest[2] as u32]);
            Ok(Some(row.wrapping_add(nearest[0] as u64 * u64::from(bytes))))
        }
        _ => Ok(None),
    }
}

/// What `txq` and `suq` give. Layers count as the axis after the last.
pub fn size(image: &Image, axis: u8, level: u32, of_surface: bool) -> u32 {
    let level = level.min(u32::from(image.levels) - 1) as u8;
    let [width, height, depth] = image.level(level).size.map(|size| size.get());
    let layers = if image.layered { depth } else { 0 };
    let sizes = match image.geometry {
        Geometry::Buffer | Geometry::Line => [width, layers.max((!of_surface).into()), 0],
        Geometry::Plane => [width, height, layers],
        Geometry::Cube if !of_surface => [width, height, layers / egpusim_spec::texture::FACES],
        Geometry::Volume | Geometry::Cube => [width, height, depth],
    };
    sizes[usize::from(axis)]
}
