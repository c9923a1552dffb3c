//! Instructions on textures and surfaces. Source `a` of each is the object's handle.

use egpusim_spec::texture::Geometry;

/// What an instruction asks of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageOp {
    /// `tex` and `tld4`, with four results. After the handle come the layer, the coordinates, what
    /// [`Detail`] needs, and an offset for each axis, as far as it has them.
    Read(Read),
    /// For `suld` and `sust`: the address of `bytes` at a layer and coordinates, and whether that
    /// may be used. An ordinary load or store follows.
    Locate { layout: Layout, bytes: u8, boundary: Boundary },
    /// `txq` and `suq`: the size along an axis, of level `b`.
    Size { axis: u8, of_surface: bool },
}

/// Which coordinates an instruction has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub geometry: Geometry,
    pub layered: bool,
}

impl Layout {
    /// The coordinates, not counting the layer.
    pub const fn axes(self) -> usize {
        match self.geometry {
            Geometry::Buffer | Geometry::Line => 1,
            Geometry::Plane => 2,
            Geometry::Volume | Geometry::Cube => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    pub layout: Layout,
    pub kind: ReadKind,
    pub detail: Detail,
    pub has_offsets: bool,
    /// As [`Place::site`](super::Place::site).
    pub site: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadKind {
    /// At floating-point coordinates, through the sampler.
    Sample,
    /// At integer coordinates.
    Fetch,
    /// This channel of each of the four texels that linear filtering would blend.
    Gather(u8),
}

/// How the mipmap level is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
pub enum Detail {
    #[strum(serialize = "base")]
    Base,
    /// By one source.
    #[strum(serialize = "level")]
    Given,
    /// By the two derivatives of the coordinates.
    #[strum(serialize = "grad")]
    Gradients,
}

/// What an access outside a surface does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Boundary {
    Trap,
    Clamp,
    /// A load gives zero, and a store is dropped.
    Zero,
}
