//! The greatest sizes of textures and surfaces, as an H200 reports them.

use egpusim_cuda::Result;
use egpusim_ffi::{In, Out, Process, entry};
use egpusim_spec::texture::Geometry;

use super::element::{Channels, DriverFormat, Element};

/// Greatest sizes, and the first of the consecutive device attributes that report them.
pub struct Limit(i32, &'static [u64]);

const LINE: Limit = Limit(21, &[131_072]);
const PLANE: Limit = Limit(22, &[131_072, 65_536]);
const VOLUME: Limit = Limit(24, &[16_384; 3]);
const PLANES: Limit = Limit(27, &[32_768, 32_768, 2048]);
const LINES: Limit = Limit(42, &[32_768, 2048]);
pub const GATHERED: Limit = Limit(45, &[32_768; 2]);
const DEEP_VOLUME: Limit = Limit(47, &[8192, 8192, 32_768]);
const CUBE: Limit = Limit(52, &[32_768]);
const CUBES: Limit = Limit(53, &[32_768, 2046]);
pub const SURFACE_LINE: Limit = Limit(55, &[32_768]);
const BUFFER: Limit = Limit(69, &[1 << 28]);
/// Width, height and pitch.
pub const PITCHED: Limit = Limit(70, &[131_072, 65_000, 2_097_120]);
pub const MIPMAPPED: Limit = Limit(73, &[32_768; 2]);

const ALL: [Limit; 20] = [
    LINE,
    PLANE,
    VOLUME,
    PLANES,
    LINES,
    GATHERED,
    DEEP_VOLUME,
    CUBE,
    CUBES,
    SURFACE_LINE,
    BUFFER,
    PITCHED,
    MIPMAPPED,
    Limit(77, &[32_768]), // a mipmapped line
    // Other surfaces can be as large as textures.
    Limit(56, PLANE.1),
    Limit(58, VOLUME.1),
    Limit(61, LINES.1),
    Limit(63, PLANES.1),
    Limit(66, CUBE.1),
    Limit(67, CUBES.1),
];

impl Limit {
    pub fn allows(&self, sizes: &[u64]) -> bool {
        sizes.iter().zip(self.1).all(|(size, most)| size <= most)
    }
}

/// A device attribute, if it is one of these.
pub fn limit(attribute: i32) -> Option<u32> {
    let value = |Limit(first, sizes): &Limit| {
        sizes.get(usize::try_from(attribute.checked_sub(*first)?).ok()?)
    };
    ALL.iter().find_map(value).map(|&size| size as u32)
}

/// Whether an array can be of this size.
pub fn allow_array(geometry: Geometry, layered: bool, size: [u64; 3]) -> bool {
    let [width, _, depth] = size;
    match (geometry, layered) {
        (Geometry::Volume, _) => VOLUME.allows(&size) || DEEP_VOLUME.allows(&size),
        (Geometry::Cube, _) => CUBES.allows(&[width, depth / 6]),
        (Geometry::Plane, true) => PLANES.allows(&size),
        (Geometry::Plane, false) => PLANE.allows(&size),
        (_, true) => LINES.allows(&[width, depth]),
        (_, false) => LINE.allows(&size),
    }
}

/// The most texels of a texture on linear memory. It is more than the device's attribute says.
pub fn buffer_width(element: Element) -> u64 {
    ((1 << 32) / element.bytes()).min(1 << 30)
}

#[entry(cuDeviceGetTexture1DLinearMaxWidth)]
async fn driver_buffer_width(
    process: &Process,
    width: Out<u64>,
    format: u32,
    channels: u32,
    device: i32,
) -> Result<()> {
    process.ordinal(device)?;
    width.set(buffer_width(Element::of_driver(DriverFormat { format, channels })?))
}

#[entry(cudaDeviceGetTexture1DLinearMaxWidth)]
async fn runtime_buffer_width(
    process: &Process,
    width: Out<u64>,
    channels: In<Channels>,
    device: i32,
) -> Result<()> {
    process.ordinal(device)?;
    width.set(buffer_width(Element::of_channels(channels.get()?)?))
}
