//! The header that a texture or surface object points at, and how texels lie in memory.
//!
//! Invented. A real handle indexes two tables of headers, and real arrays are tiled. Here the handle
//! is the GPU virtual address of one header, and texels lie in rows.

use zerocopy::little_endian::{F32, U32, U64};
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The size and alignment of a [`Header`].
pub const HEADER_BYTES: usize = 64;
/// Mipmap levels start a multiple of this apart.
const LEVEL_ALIGNMENT: u64 = 512;
/// The faces of a cubemap, in the order +x, -x, +y, -y, +z, -z.
pub const FACES: u32 = 6;

/// Declares byte-sized enumerations that can lie in a [`Header`].
macro_rules! codes {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
        #[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(u8)]
        $item
    )*};
}

codes! {
    /// One channel of a texel. The numbers are `CUarray_format`'s.
    pub enum Format {
        /// Unsigned, 8 bits.
        #[default]
        U8 = 0x01,
        /// Unsigned, 16 bits.
        U16 = 0x02,
        /// Unsigned, 32 bits.
        U32 = 0x03,
        /// Signed, 8 bits.
        S8 = 0x08,
        /// Signed, 16 bits.
        S16 = 0x09,
        /// Signed, 32 bits.
        S32 = 0x0a,
        /// Half precision.
        F16 = 0x10,
        /// Single precision.
        F32 = 0x20,
    }

    /// How texels are arranged. Zero is none, so cleared memory is no header.
    pub enum Geometry {
        /// A row that is fetched by index and never filtered.
        #[default]
        Buffer = 1,
        /// One dimension.
        Line,
        /// Two dimensions.
        Plane,
        /// Three dimensions.
        Volume,
        /// [`FACES`] square planes.
        Cube,
    }

    /// What a coordinate outside the texture reads. The numbers are `CUaddress_mode`'s.
    pub enum AddressMode {
        /// The texture repeats.
        Wrap,
        /// The nearest edge.
        #[default]
        Clamp,
        /// The texture repeats, reversed every other time.
        Mirror,
        /// [`Header::border`].
        Border,
    }
}

impl Format {
    /// The size of one channel.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::U8 | Self::S8 => 1,
            Self::U16 | Self::S16 | Self::F16 => 2,
            Self::U32 | Self::S32 | Self::F32 => 4,
        }
    }

    /// Whether it holds floating-point numbers.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32)
    }

    /// Whether it holds signed integers.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32)
    }
}

/// The switches of a sampler.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Sampling(u8);

bitflags::bitflags! {
    impl Sampling: u8 {
        /// Coordinates run from 0 to 1, not from 0 to the size.
        const NORMALIZED_COORDINATES = 1;
        /// Integers of 8 and 16 bits are read as floats from 0, or -1, to 1.
        const NORMALIZED_READS = 2;
        /// Neighbouring texels are blended.
        const LINEAR = 4;
        /// Neighbouring mipmap levels are blended.
        const LINEAR_LEVELS = 8;
        /// Colour channels of 8 bits are converted from sRGB.
        const SRGB = 16;
        /// Filtering reaches across the edges of a cubemap's faces.
        const SEAMLESS = 32;
    }
}

/// Where texels are and what they hold.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Image {
    /// The GPU virtual address of the first texel.
    pub address: U64,
    /// Width, height and depth in texels; 1 for an axis that it lacks. Except in a
    /// [`Geometry::Volume`], the depth counts layers, times [`FACES`] for a cubemap.
    pub size: [U32; 3],
    /// From one row to the next in the first level. Rows of the other levels have no gaps.
    pub pitch: U32,
    /// Of each channel.
    pub format: Format,
    /// One, two or four.
    pub channels: u8,
    /// Which axes are filtered and shrink from level to level.
    pub geometry: Geometry,
    /// Mipmap levels, at least 1.
    pub levels: u8,
    /// Whether it was made as layers, however few. Only queries of its size can tell.
    pub layered: bool,
    /// Zeros.
    pub reserved: [u8; 3],
}

/// An image and how to sample it. Surface instructions use only the image.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, TryFromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Header {
    /// The texels.
    pub image: Image,
    /// For each axis.
    pub address_modes: [AddressMode; 3],
    /// The switches.
    pub sampling: Sampling,
    /// Each channel of the border: a float, or an integer if that is how texels are read.
    pub border: [U32; 4],
    /// Added to the level of detail.
    pub level_bias: F32,
    /// The least and the greatest level of detail.
    pub level_range: [F32; 2],
}

const _: () = assert!(size_of::<Header>() == HEADER_BYTES);

impl Image {
    /// The size of one texel.
    pub const fn texel_bytes(&self) -> u32 {
        self.format.bytes() * self.channels as u32
    }

    /// Whether a GPU can use it. No offset within a valid image overflows.
    pub fn is_valid(&self) -> bool {
        let ([width, height, depth], bytes) = (self.size.map(U32::get), self.texel_bytes());
        matches!(self.channels, 1 | 2 | 4)
            && (1..=32).contains(&self.levels)
            && (self.address.get() | u64::from(self.pitch.get())).is_multiple_of(bytes.into())
            && width <= if self.geometry == Geometry::Buffer { 1 << 30 } else { 1 << 17 }
            && height <= 1 << 16
            && depth <= 1 << 15
            && self.pitch.get() < 1 << 24
            && (self.geometry != Geometry::Buffer || self.levels == 1)
            && (self.geometry != Geometry::Cube || depth.is_multiple_of(FACES))
    }

    /// Whether it has no texels.
    pub fn is_empty(&self) -> bool {
        self.size.contains(&U32::ZERO)
    }

    /// The address of the texel at a column, row and slice.
    #[inline]
    pub fn texel_address(&self, at: [u32; 3]) -> u64 {
        let [x, y, z] = at.map(u64::from);
        let row = y + z * u64::from(self.size[1].get());
        let offset = row * u64::from(self.pitch.get()) + x * u64::from(self.texel_bytes());
        self.address.get().wrapping_add(offset)
    }

    /// One mipmap level, as an image of its own.
    pub fn level(&self, index: u8) -> Self {
        (0..index).fold(Self { levels: 1, ..*self }, |level, _| level.next_level())
    }

    /// The memory that all its levels take.
    pub fn bytes(&self) -> u64 {
        let last = self.level(self.levels.saturating_sub(1));
        last.texel_address([0, 0, last.size[2].get()]).wrapping_sub(self.address.get())
    }

    fn next_level(self) -> Self {
        let shrinking_axes = if self.geometry == Geometry::Volume { 3 } else { 2 };
        let mut size = self.size;
        for size in &mut size[..shrinking_axes] {
            size.set((size.get() / 2).max(1));
        }
        let offset = self.level(0).bytes().next_multiple_of(LEVEL_ALIGNMENT);
        let address = self.address.get().wrapping_add(offset).into();
        Self { address, size, pitch: (size[0].get() * self.texel_bytes()).into(), ..self }
    }
}

impl Header {
    /// Reads a header, if the bytes are one that a GPU can use.
    pub fn decode(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        Self::try_read_from_bytes(bytes).ok().filter(|header| header.image.is_valid())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layered_mipmap() -> Image {
        Image {
            address: 0x1000.into(),
            size: [20, 6, 3].map(U32::new),
            pitch: 160.into(),
            format: Format::F32,
            channels: 2,
            geometry: Geometry::Plane,
            levels: 4,
            ..Image::default()
        }
    }

    #[test]
    fn levels_halve_but_keep_their_layers() {
        let last = layered_mipmap().level(3);
        assert_eq!((last.size.map(U32::get), last.pitch.get()), ([2, 1, 3], 16));
        assert_eq!(last.address.get(), 0x1000 + 3072 + 1024 + 512);
        assert_eq!(layered_mipmap().bytes(), 3072 + 1024 + 512 + 48);
    }

    #[test]
    fn a_header_reads_back_and_cleared_memory_is_none() {
        let header = Header { image: layered_mipmap(), ..Header::default() };
        assert_eq!(Header::decode(&zerocopy::transmute!(header)), Some(header));
        assert_eq!(Header::decode(&[0; HEADER_BYTES]), None);
    }
}
