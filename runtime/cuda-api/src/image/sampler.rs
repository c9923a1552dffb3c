//! How a texture is read, as each API describes it.

use egpusim_cuda::{Code, Result};
use egpusim_spec::texture::{AddressMode, Geometry, Header, Image, Sampling};

use super::element::Element;
use super::resource::{Kind, Resource};
use crate::{check_flags, require};

const READ_AS_INTEGER: u32 = 0x1;
const NORMALIZED_COORDINATES: u32 = 0x2;
const SRGB: u32 = 0x10;
/// Allows no short cut between mipmap levels. None is taken anyway.
const EXACT_TRILINEAR: u32 = 0x20;
const SEAMLESS: u32 = 0x40;

const LINEAR: u32 = 1;
const READ_AS_FLOAT: u32 = 1;

/// What both structures say of mipmaps.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Levels {
    anisotropy: u32,
    filter: u32,
    bias: f32,
    range: [f32; 2],
}

/// `CUDA_TEXTURE_DESC`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Sampler {
    address_modes: [u32; 3],
    filter: u32,
    flags: u32,
    levels: Levels,
    border: [u32; 4],
    reserved: [u32; 12],
}

/// `cudaTextureDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RuntimeSampler {
    address_modes: [u32; 3],
    filter: u32,
    read_mode: u32,
    srgb: u32,
    border: [u32; 4],
    normalized_coordinates: u32,
    levels: Levels,
    exact_trilinear: u32,
    seamless: u32,
}

impl RuntimeSampler {
    /// The Runtime API refuses more than the Driver API does.
    pub fn for_driver(self, element: Element) -> Result<Sampler> {
        let (is_integer, to_float) = (!element.format.is_float(), self.read_mode == READ_AS_FLOAT);
        let can_normalize = is_integer && element.format.bytes() < 4;
        if if to_float { !can_normalize } else { element.is_normalized } {
            return Err(Code::InvalidNormSetting.into());
        } else if is_integer && !to_float && self.filter == LINEAR {
            return Err(Code::InvalidFilterSetting.into());
        }
        let switches = [
            (READ_AS_INTEGER, u32::from(is_integer && !to_float)),
            (NORMALIZED_COORDINATES, self.normalized_coordinates),
            (SRGB, self.srgb),
            (EXACT_TRILINEAR, self.exact_trilinear),
            (SEAMLESS, self.seamless),
        ];
        let flags = switches.iter().filter(|(_, on)| *on != 0).map(|(flag, _)| flag).sum();
        let Self { address_modes, filter, levels, border, .. } = self;
        Ok(Sampler { address_modes, filter, flags, levels, border, reserved: [0; 12] })
    }
}

impl Sampler {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn for_runtime(self, element: Element) -> RuntimeSampler {
        RuntimeSampler {
            address_modes: self.address_modes,
            filter: self.filter,
            read_mode: (!element.format.is_float() && !self.has(READ_AS_INTEGER)).into(),
            srgb: self.has(SRGB).into(),
            border: self.border,
            normalized_coordinates: self.has(NORMALIZED_COORDINATES).into(),
            levels: self.levels,
            exact_trilinear: self.has(EXACT_TRILINEAR).into(),
            seamless: self.has(SEAMLESS).into(),
        }
    }

    /// The header for `image`, which is all or part of `resource`.
    pub fn header(&self, resource: &Resource, image: Image) -> Result<Header> {
        check_flags(
            self.flags,
            READ_AS_INTEGER | NORMALIZED_COORDINATES | SRGB | EXACT_TRILINEAR | SEAMLESS,
        )?;
        require(self.filter <= LINEAR && self.levels.filter <= LINEAR)?;
        require(!self.has(SEAMLESS) || image.geometry == Geometry::Cube)?;
        let [x, y, z] = self.address_modes.map(|mode| {
            u8::try_from(mode).ok().and_then(AddressMode::from_repr).ok_or(Code::InvalidValue)
        });
        let switches = [
            (
                Sampling::NORMALIZED_COORDINATES,
                self.has(NORMALIZED_COORDINATES) || resource.kind == Kind::Mipmap,
            ),
            (
                Sampling::NORMALIZED_READS,
                !self.has(READ_AS_INTEGER) || resource.request.element.is_normalized,
            ),
            (Sampling::LINEAR, self.filter == LINEAR),
            (Sampling::LINEAR_LEVELS, self.levels.filter == LINEAR),
            (Sampling::SRGB, self.has(SRGB)),
            (Sampling::SEAMLESS, self.has(SEAMLESS)),
        ];
        Ok(Header {
            image,
            address_modes: [x?, y?, z?],
            sampling: switches
                .into_iter()
                .filter_map(|(switch, on)| on.then_some(switch))
                .collect(),
            border: self.border.map(Into::into),
            level_bias: self.levels.bias.into(),
            level_range: self.levels.range.map(Into::into),
        })
    }
}
