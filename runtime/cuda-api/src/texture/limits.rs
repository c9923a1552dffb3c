//! The greatest sizes of textures and surfaces, as an H200 reports them.

use egpusim_cuda::Result;
use egpusim_ffi::{In, Out, Process, entry};
use egpusim_spec::texture::Geometry;

use super::element::{Channels, DriverFormat, Element};
use crate::nvidia::*;

/// Greatest sizes, and the first of the consecutive device attributes that report them.
pub struct Limit(u32, &'static [u64]);

const LINE: Limit = Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH, &[131_072]);
const PLANE: Limit = Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH, &[131_072, 65_536]);
const VOLUME: Limit = Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH, &[16_384; 3]);
const PLANES: Limit =
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH, &[32_768, 32_768, 2048]);
const LINES: Limit = Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH, &[32_768, 2048]);
pub const GATHERED: Limit = Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH, &[32_768; 2]);
const DEEP_VOLUME: Limit =
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE, &[8192, 8192, 32_768]);
const CUBE: Limit = Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH, &[32_768]);
const CUBES: Limit =
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH, &[32_768, 2046]);
pub const SURFACE_LINE: Limit = Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH, &[32_768]);
const BUFFER: Limit = Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH, &[1 << 28]);
/// Width, height and pitch.
pub const PITCHED: Limit =
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH, &[131_072, 65_000, 2_097_120]);
pub const MIPMAPPED: Limit =
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH, &[32_768; 2]);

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
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH, &[32_768]),
    // Other surfaces can be as large as textures.
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH, PLANE.1),
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_WIDTH, VOLUME.1),
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_LAYERED_WIDTH, LINES.1),
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_WIDTH, PLANES.1),
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_WIDTH, CUBE.1),
    Limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH, CUBES.1),
];

impl Limit {
    pub fn allows(&self, sizes: &[u64]) -> bool {
        sizes.iter().zip(self.1).all(|(size, most)| size <= most)
    }
}

/// A device attribute, if it is one of these.
pub fn limit(attribute: u32) -> Option<u32> {
    let value = |Limit(first, sizes): &Limit| sizes.get(attribute.checked_sub(*first)? as usize);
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
fn driver_width(process: &Process, width: Out<u64>, element: [u32; 2], device: i32) -> Result {
    let [format, channels] = element;
    process.ordinal(device)?;
    width.set(buffer_width(Element::of_driver(DriverFormat { format, channels })?))
}

#[entry(cudaDeviceGetTexture1DLinearMaxWidth)]
fn runtime_width(
    process: &Process,
    width: Out<u64>,
    channels: In<Channels>,
    device: i32,
) -> Result {
    process.ordinal(device)?;
    width.set(buffer_width(Element::of_channels(channels.get()?)?))
}
