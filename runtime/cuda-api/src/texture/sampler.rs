//! How a texture is read, as each API describes it.

use egpusim_cuda::{Code, Result, require};
use egpusim_ffi::c_struct;
use egpusim_spec::texture::{AddressMode, Geometry, Header, Image, Sampling};

use super::element::Element;
use super::resource::{Kind, Resource};
use crate::check_flags;
use crate::nvidia::*;

const FLAGS: u32 = CU_TRSF_READ_AS_INTEGER
    | CU_TRSF_NORMALIZED_COORDINATES
    | CU_TRSF_SRGB
    | CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION
    | CU_TRSF_SEAMLESS_CUBEMAP;

/// What both structures say of mipmaps.
#[c_struct]
#[derive(Default)]
struct Levels {
    anisotropy: u32,
    filter: u32,
    bias: f32,
    range: [f32; 2],
}

/// `CUDA_TEXTURE_DESC`.
#[c_struct]
#[derive(Default)]
pub struct Sampler {
    address_modes: [u32; 3],
    filter: u32,
    flags: u32,
    levels: Levels,
    border: [u32; 4],
    _reserved: [u32; 12],
}

/// `cudaTextureDesc`.
#[c_struct]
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
        let is_integer = !element.format.is_float();
        let to_float = self.read_mode == cudaReadModeNormalizedFloat;
        let can_normalize = is_integer && element.format.bytes() < 4;
        if if to_float { !can_normalize } else { element.is_normalized } {
            return Err(Code::InvalidNormSetting.into());
        } else if is_integer && !to_float && self.filter == CU_TR_FILTER_MODE_LINEAR {
            return Err(Code::InvalidFilterSetting.into());
        }
        let switches = [
            (CU_TRSF_READ_AS_INTEGER, u32::from(is_integer && !to_float)),
            (CU_TRSF_NORMALIZED_COORDINATES, self.normalized_coordinates),
            (CU_TRSF_SRGB, self.srgb),
            (CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION, self.exact_trilinear),
            (CU_TRSF_SEAMLESS_CUBEMAP, self.seamless),
        ];
        let flags = switches.iter().filter(|(_, on)| *on != 0).map(|(flag, _)| flag).sum();
        let Self { address_modes, filter, levels, border, .. } = self;
        Ok(Sampler { address_modes, filter, flags, levels, border, _reserved: [0; 12] })
    }
}

impl Sampler {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn is_anisotropic(&self) -> bool {
        self.levels.anisotropy > 1
    }

    pub fn for_runtime(self, element: Element) -> RuntimeSampler {
        RuntimeSampler {
            address_modes: self.address_modes,
            filter: self.filter,
            read_mode: (!element.format.is_float() && !self.has(CU_TRSF_READ_AS_INTEGER)).into(),
            srgb: self.has(CU_TRSF_SRGB).into(),
            border: self.border,
            normalized_coordinates: self.has(CU_TRSF_NORMALIZED_COORDINATES).into(),
            levels: self.levels,
            exact_trilinear: self.has(CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION).into(),
            seamless: self.has(CU_TRSF_SEAMLESS_CUBEMAP).into(),
        }
    }

    /// The header for `image`, which is all or part of `resource`.
    pub fn header(&self, resource: &Resource, image: Image) -> Result<Header> {
        check_flags(self.flags, FLAGS)?;
        require(self.filter.max(self.levels.filter) <= CU_TR_FILTER_MODE_LINEAR)?;
        require(!self.has(CU_TRSF_SEAMLESS_CUBEMAP) || image.geometry == Geometry::Cube)?;
        let [x, y, z] = self.address_modes.map(|mode| {
            u8::try_from(mode).ok().and_then(AddressMode::from_repr).ok_or(Code::InvalidValue)
        });
        let is_mipmap = resource.kind == Kind::Mipmap;
        let is_normalized = resource.request.element.is_normalized;
        let switches = [
            (
                Sampling::NORMALIZED_COORDINATES,
                self.has(CU_TRSF_NORMALIZED_COORDINATES) || is_mipmap,
            ),
            (Sampling::NORMALIZED_READS, !self.has(CU_TRSF_READ_AS_INTEGER) || is_normalized),
            (Sampling::LINEAR, self.filter == CU_TR_FILTER_MODE_LINEAR),
            (Sampling::LINEAR_LEVELS, self.levels.filter == CU_TR_FILTER_MODE_LINEAR),
            (Sampling::SRGB, self.has(CU_TRSF_SRGB)),
            (Sampling::SEAMLESS, self.has(CU_TRSF_SEAMLESS_CUBEMAP)),
        ];
        Ok(Header {
            image,
            address_modes: [x?, y?, z?],
            sampling: switches.into_iter().filter_map(|(bit, on)| on.then_some(bit)).collect(),
            border: self.border.map(Into::into),
            level_bias: self.levels.bias.into(),
            level_range: self.levels.range.map(Into::into),
        })
    }
}
