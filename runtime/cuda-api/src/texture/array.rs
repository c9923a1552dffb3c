//! An array: device memory that only copies, textures and surfaces can reach. Its rows have no gaps.

use std::rc::Rc;

use egpusim_cuda::{Code, Context, DevicePtr, Result};
use egpusim_ffi::{Handle, Process, Void};
use egpusim_spec::texture::{FACES, Geometry, Image};

use super::element::Element;
use super::limits::{self, GATHERED, MIPMAPPED, SURFACE_LINE};
use crate::memory::Triple;
use crate::nvidia::*;
use crate::{Side, check_flags};

const FLAGS: u32 = CUDA_ARRAY3D_LAYERED
    | CUDA_ARRAY3D_SURFACE_LDST
    | CUDA_ARRAY3D_CUBEMAP
    | CUDA_ARRAY3D_TEXTURE_GATHER;
const UNSUPPORTED_FLAGS: u32 = CUDA_ARRAY3D_DEPTH_TEXTURE
    | CUDA_ARRAY3D_COLOR_ATTACHMENT
    | CUDA_ARRAY3D_SPARSE
    | CUDA_ARRAY3D_DEFERRED_MAPPING
    | CUDA_ARRAY3D_VIDEO_ENCODE_DECODE;

/// What a program asks for.
#[derive(Clone, Copy)]
pub struct Request {
    pub element: Element,
    /// In texels; 0 for an axis that it lacks.
    pub size: Triple,
    pub flags: u32,
}

/// What a `CUarray` stands for.
pub struct Array {
    pub context: Context,
    pub request: Request,
    pub image: Image,
    /// A level of a [`Mipmap`] has no memory of its own.
    pub is_level: bool,
}

impl egpusim_ffi::Object for Array {}

/// What a `CUmipmappedArray` stands for.
pub struct Mipmap {
    pub whole: Array,
    pub levels: Vec<Handle>,
}

impl Request {
    fn geometry(self) -> Option<Geometry> {
        let (Triple { x, y, z }, layered) = (self.size, self.flags & CUDA_ARRAY3D_LAYERED != 0);
        if x == 0 || layered && z == 0 {
            return None;
        } else if self.flags & CUDA_ARRAY3D_CUBEMAP != 0 {
            let has_faces =
                if layered { z.is_multiple_of(FACES.into()) } else { z == FACES.into() };
            return (x == y && has_faces).then_some(Geometry::Cube);
        }
        match (y > 0, z > 0 && !layered) {
            (false, false) => Some(Geometry::Line),
            (true, false) => Some(Geometry::Plane),
            (true, true) => Some(Geometry::Volume),
            (false, true) => None,
        }
    }

    /// Its texels, with no address yet. A count of levels is cut to what its size allows.
    fn image(self, levels: Option<u32>) -> Result<Image> {
        let Self { element, size: Triple { x, y, z }, flags } = self;
        check_flags(flags, FLAGS | UNSUPPORTED_FLAGS)?;
        if flags & UNSUPPORTED_FLAGS != 0 {
            return Err(Code::NotSupported
                .because("sparse, deferred, graphics and video arrays are not supported"));
        }
        let size = [x, y, z].map(|size| size.max(1));
        let layered = flags & CUDA_ARRAY3D_LAYERED != 0;
        let fits = |&geometry: &Geometry| {
            limits::allow_array(geometry, layered, size)
                && (flags & CUDA_ARRAY3D_TEXTURE_GATHER == 0
                    || y > 0 && z == 0 && GATHERED.allows(&size))
                && (flags & CUDA_ARRAY3D_SURFACE_LDST == 0 || y > 0 || SURFACE_LINE.allows(&size))
                && (levels.is_none() || MIPMAPPED.allows(&size))
        };
        let geometry = self.geometry().filter(fits).ok_or_else(|| {
            Code::InvalidValue
                .because(format!("no array with flags {flags:#x} can be {x} by {y} by {z}"))
        })?;
        let longest = x.max(y).max(if geometry == Geometry::Volume { z } else { 0 });
        let levels = levels.unwrap_or(1).clamp(1, longest.ilog2() + 1) as u8;
        Ok(Image { levels, layered, ..element.image(geometry, size, x * element.bytes()) })
    }
}

impl Array {
    pub async fn allocate(
        process: &Process,
        request: Request,
        levels: Option<u32>,
    ) -> Result<Self> {
        let (context, image) = (process.context().await?, request.image(levels)?);
        crate::stream::capture_mode::check_no_capture_forbids(process)?;
        let address = context.allocate(image.bytes()).await?.0.into();
        Ok(Self { context, request, image: Image { address, ..image }, is_level: false })
    }

    pub async fn free(&self) -> Result {
        self.context.free(DevicePtr(self.image.address.get())).await
    }

    pub fn level(&self, index: u8) -> Self {
        let (image, asked) = (self.image.level(index), self.request.size);
        let [x, y, z] = image.size.map(|size| u64::from(size.get()));
        let size = Triple { x, y: y.min(asked.y), z: z.min(asked.z) };
        let request = Request { size, ..self.request };
        Self { context: self.context.clone(), request, image, is_level: true }
    }

    pub fn get(process: &Process, handle: Handle) -> Result<Rc<Self>> {
        process.handles.get(handle)
    }

    /// The Driver API's copies call a bad handle a bad value.
    pub fn get_for_driver(process: &Process, handle: Handle) -> Result<Rc<Self>> {
        Self::get(process, handle).map_err(|_| Code::InvalidValue.because("there is no such array"))
    }

    pub fn element_bytes(&self) -> u64 {
        self.request.element.bytes()
    }

    /// One end of a copy of `size` at `at`, both in bytes, rows and slices.
    pub fn side(&self, at: Triple, size: Triple) -> Result<Side<'static>> {
        let [_, rows, slices] = self.image.size.map(|size| u64::from(size.get()));
        let pitch = u64::from(self.image.pitch.get());
        let spans = [(at.x, size.x, pitch), (at.y, size.y, rows), (at.z, size.z, slices)];
        if spans.iter().any(|&(_, size, _)| size == 0) {
            return Ok(Side::flat(Void::NULL, size.x));
        } else if spans.iter().any(|&(at, size, end)| at.saturating_add(size) > end) {
            return Err(Code::InvalidValue.because("the copy reaches outside the array"));
        }
        let start = self.image.texel_address([0, at.y as u32, at.z as u32]) + at.x;
        Ok(Side { start: Void::of_device(DevicePtr(start)), pitch, slice_pitch: pitch * rows })
    }

    /// The start of `bytes` that run on from row to row of the first slice.
    pub fn run(&self, x: u64, y: u64, bytes: u64) -> Result<Void<'static>> {
        let side = self.side(Triple { x, y, z: 0 }, Triple { x: bytes.min(1), y: 1, z: 1 })?;
        if bytes > 0 && bytes > side.slice_pitch - (y * side.pitch + x) {
            return Err(Code::InvalidValue.because("the copy runs past the end of the array"));
        }
        Ok(side.start)
    }
}
