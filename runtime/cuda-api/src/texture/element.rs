//! What one texel holds, and the three ways in which CUDA's interfaces say so.

use egpusim_cuda::{Code, Error, Result};
use egpusim_ffi::{Plain, c_struct, entry};
use egpusim_spec::texture::{Format, Geometry, Image};

use crate::nvidia::*;
use Format::{F16, F32, S8, S16, S32, U8, U16, U32};

const CHANNEL_COUNTS: [u8; 3] = [1, 2, 4];
/// Enumerations list these formats in this order, each with all its channel counts.
const NORMALIZED_FORMATS: [Format; 4] = [U8, U16, S8, S16];
const VIEW_FORMATS: [Format; 8] = [U8, S8, U16, S16, U32, S32, F16, F32];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Element {
    pub format: Format,
    pub channels: u8,
    /// Its integers can be read only as floats.
    pub is_normalized: bool,
}

/// `cudaChannelFormatDesc`.
#[c_struct]
#[derive(Default, PartialEq, Eq)]
pub struct Channels {
    bits: [i32; 4],
    kind: u32,
}

/// A `CUarray_format` and a count of channels.
#[c_struct]
#[derive(Default, PartialEq, Eq)]
pub struct DriverFormat {
    pub format: u32,
    pub channels: u32,
}

fn each_of(formats: &[Format], is_normalized: bool) -> impl Iterator<Item = Element> {
    let elements =
        move |&format| CHANNEL_COUNTS.map(|channels| Element { format, channels, is_normalized });
    formats.iter().flat_map(elements)
}

fn all() -> impl Iterator<Item = Element> {
    each_of(&VIEW_FORMATS, false).chain(each_of(&NORMALIZED_FORMATS, true))
}

fn exotic() -> Error {
    Code::NotSupported.because("block-compressed, packed and video formats are not supported")
}

impl Element {
    pub fn of_channels(channels: Channels) -> Result<Self> {
        all().find(|element| element.channels() == channels).ok_or_else(|| match channels.kind {
            cudaChannelFormatKindNV12
            | cudaChannelFormatKindUnsignedBlockCompressed1
                ..=cudaChannelFormatKindUnsignedNormalized1010102 => exotic(),
            _ => Code::InvalidChannelDescriptor.into(),
        })
    }

    pub fn of_driver(format: DriverFormat) -> Result<Self> {
        all().find(|element| element.driver() == format).ok_or_else(|| match format.format {
            CU_AD_FORMAT_UNORM_INT_101010_2
            | CU_AD_FORMAT_BC1_UNORM..=CU_AD_FORMAT_YUV444_16bit_SemiPlanar => exotic(),
            _ => Code::InvalidValue.because("there is no such format with so many channels"),
        })
    }

    /// From a `CUresourceViewFormat`.
    pub fn of_view(format: u32) -> Result<Self> {
        let element = format.checked_sub(1).and_then(|index| all().nth(index as usize));
        element.filter(|element| !element.is_normalized).ok_or_else(|| match format {
            CU_RES_VIEW_FORMAT_UNSIGNED_BC1..=CU_RES_VIEW_FORMAT_UNSIGNED_BC7 => exotic(),
            _ => Code::InvalidValue.because("the view has no valid format"),
        })
    }

    pub fn channels(self) -> Channels {
        let kind = match self.normalized_index() {
            Some(index) => cudaChannelFormatKindUnsignedNormalized8X1 + index,
            None if self.format.is_float() => cudaChannelFormatKindFloat,
            None if self.format.is_signed() => cudaChannelFormatKindSigned,
            None => cudaChannelFormatKindUnsigned,
        };
        let bits =
            |channel| if channel < self.channels { 8 * self.format.bytes() as i32 } else { 0 };
        Channels { bits: [0, 1, 2, 3].map(bits), kind }
    }

    pub fn driver(self) -> DriverFormat {
        let normalized = self.normalized_index().map(|index| CU_AD_FORMAT_UNORM_INT8X1 + index);
        let format = normalized.unwrap_or(self.format as u32);
        DriverFormat { format, channels: self.channels.into() }
    }

    fn normalized_index(self) -> Option<u32> {
        each_of(&NORMALIZED_FORMATS, true).position(|other| other == self).map(|index| index as u32)
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.format.bytes()) * u64::from(self.channels)
    }

    /// An image of these, with one level. Sizes and pitch must be within their limits.
    pub fn image(self, geometry: Geometry, size: [u64; 3], pitch: u64) -> Image {
        let (size, pitch) = (size.map(|size| (size as u32).into()), (pitch as u32).into());
        let Self { format, channels, .. } = self;
        Image { size, pitch, format, channels, geometry, levels: 1, ..Image::default() }
    }
}

impl Plain for Channels {}

#[entry(cudaCreateChannelDesc)]
fn describe(x: i32, y: i32, z: i32, w: i32, kind: u32) -> Channels {
    Channels { bits: [x, y, z, w], kind }
}
