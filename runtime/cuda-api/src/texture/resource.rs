//! The memory behind a texture or surface, and views of it.

use egpusim_cuda::{Code, Result, require};
use egpusim_ffi::{Handle, Process, c_struct};
use egpusim_spec::texture::{FACES, Geometry, Image};

use super::array::{Array, Mipmap, Request};
use super::element::{Channels, DriverFormat, Element};
use super::limits::{PITCHED, buffer_width};
use crate::device::attributes::{PITCH_ALIGNMENT, TEXTURE_PITCH_ALIGNMENT};
use crate::memory::Triple;

/// `CUresourceType`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Array,
    Mipmap,
    Linear,
    Pitched,
}

/// `cudaResourceDesc` or `CUDA_RESOURCE_DESC`, without the reserved space that CUDA 12's runtime
/// lacks.
#[c_struct]
pub struct Description<F> {
    kind: u32,
    /// A handle or an address.
    at: u64,
    format: F,
    /// Bytes; or width, height and pitch.
    sizes: [u64; 3],
}

/// All of `CUDA_RESOURCE_DESC`.
#[c_struct]
pub struct DriverDescription {
    known: Description<DriverFormat>,
    _reserved: [u64; 11],
    flags: u32,
}

/// `cudaResourceViewDesc` or `CUDA_RESOURCE_VIEW_DESC`, again without reserved space.
#[c_struct]
#[derive(Default)]
pub struct View {
    format: u32,
    _padding: u32,
    size: [u64; 3],
    levels: [u32; 2],
    layers: [u32; 2],
}

/// A description that has been checked.
#[derive(Clone, Copy)]
pub struct Resource {
    pub kind: Kind,
    pub request: Request,
    pub image: Image,
    given: Description<()>,
}

impl Description<Channels> {
    pub fn resource(self, process: &Process) -> Result<Resource> {
        self.with(()).resolve(process, || Element::of_channels(self.format))
    }
}

impl DriverDescription {
    pub fn resource(self, process: &Process) -> Result<Resource> {
        require(self.flags == 0)?;
        self.known.with(()).resolve(process, || Element::of_driver(self.known.format))
    }
}

impl<F> Description<F> {
    fn with<G>(self, format: G) -> Description<G> {
        Description { kind: self.kind, at: self.at, format, sizes: self.sizes }
    }
}

impl Description<()> {
    fn resolve(self, process: &Process, element: impl Fn() -> Result<Element>) -> Result<Resource> {
        let kinds = [Kind::Array, Kind::Mipmap, Kind::Linear, Kind::Pitched];
        let kind = *kinds.get(self.kind as usize).ok_or(Code::InvalidValue)?;
        let of = |array: &Array| (array.request, array.image);
        let (request, image) = match kind {
            Kind::Array => of(&*Array::get(process, Handle(self.at))?),
            Kind::Mipmap => of(&process.handles.get::<Mipmap>(Handle(self.at))?.whole),
            Kind::Linear | Kind::Pitched => {
                let request =
                    Request { element: element()?, size: Triple { x: 0, y: 0, z: 0 }, flags: 0 };
                (request, self.in_memory(kind, request.element)?)
            }
        };
        Ok(Resource { kind, request, image, given: self })
    }

    /// As on a real GPU, nothing checks that the memory is there until a kernel reads it.
    fn in_memory(self, kind: Kind, element: Element) -> Result<Image> {
        let refuse = |why: &str| Err(Code::InvalidValue.because(why));
        let [first, height, pitch] = self.sizes;
        let image = match kind {
            _ if self.at == 0 || !self.at.is_multiple_of(PITCH_ALIGNMENT) => {
                return refuse("a texture's memory must start on a multiple of 512 bytes");
            }
            Kind::Linear if first / element.bytes() <= buffer_width(element) => {
                element.image(Geometry::Buffer, [first / element.bytes(), 1, 1], 0)
            }
            Kind::Pitched if !pitch.is_multiple_of(TEXTURE_PITCH_ALIGNMENT) => {
                return refuse("a texture's pitch must be a multiple of 32 bytes");
            }
            Kind::Pitched if PITCHED.allows(&self.sizes) => {
                element.image(Geometry::Plane, [first, height, 1], pitch)
            }
            _ => return refuse("the texture is too large"),
        };
        Ok(Image { address: self.at.into(), ..image })
    }
}

impl Resource {
    pub fn for_runtime(&self) -> Description<Channels> {
        self.given.with(self.request.element.channels())
    }

    pub fn for_driver(&self) -> DriverDescription {
        let known = self.given.with(self.request.element.driver());
        DriverDescription { known, _reserved: [0; 11], flags: 0 }
    }

    /// The texels that a view shows. Linear memory ignores it.
    pub fn seen_through(&self, view: View) -> Result<Image> {
        if matches!(self.kind, Kind::Linear | Kind::Pitched) {
            return Ok(self.image);
        }
        let (element, Triple { x, y, z }) = (Element::of_view(view.format)?, self.request.size);
        let ([first, last], [first_layer, last_layer]) = (view.levels, view.layers);
        let is_alike = element.bytes() == self.request.element.bytes() && view.size == [x, y, z];
        if !is_alike || first > last || last >= self.image.levels.into() || first_layer > last_layer
        {
            return Err(Code::InvalidValue.because("the view does not fit the array"));
        }
        let Element { format, channels, .. } = element;
        let levels = (last - first + 1) as u8;
        let image = Image { format, channels, levels, ..self.image.level(first as u8) };
        if image.layered { select_layers(image, first_layer, last_layer) } else { Ok(image) }
    }
}

fn select_layers(mut image: Image, first: u32, last: u32) -> Result<Image> {
    let slices = if image.geometry == Geometry::Cube { FACES } else { 1 };
    let all = image.size[2].get() / slices;
    require(first < all)?;
    let count = last.min(all - 1) - first + 1;
    if count < all && image.levels > 1 {
        return Err(Code::NotSupported.because("a view of several levels must show every layer"));
    }
    image.address = image.texel_address([0, 0, first * slices]).into();
    image.size[2] = (count * slices).into();
    Ok(image)
}
