//! Tensor descriptors.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Failure, In, Out, entry};
use egpusim_spec::routines::dnn::{Axis, Tensor};
use egpusim_spec::routines::{Pointer, Type};

use super::descriptor::{Descriptor, MOST_DIMENSIONS, lifetime, list, tell, tell_lists};
use super::status::{Result, choice, supported};
use crate::queue::pointer;

pub(super) const NCHW: i32 = 0;
pub(super) const NHWC: i32 = 1;

/// A `cudnnDataType_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub(super) enum Element {
    #[default]
    Float = 0,
    Double = 1,
    Half = 2,
    Int8 = 3,
    Int32 = 4,
    Uint8 = 6,
    Bfloat16 = 9,
}

impl Element {
    pub fn of(number: i32) -> Result<Self> {
        choice(Self::from_repr(number))
    }

    pub fn kind(self) -> Result<Type> {
        match self {
            Self::Float => Ok(Type::F32),
            Self::Double => Ok(Type::F64),
            Self::Half => Ok(Type::F16),
            Self::Bfloat16 => Ok(Type::Bf16),
            _ => Err(Failure::unsupported("arithmetic on integers")),
        }
    }

    fn bytes(self) -> usize {
        self.kind().map_or(if self == Self::Int32 { 4 } else { 1 }, Type::bytes)
    }
}

/// What a tensor descriptor holds. It has no dimensions until it is set.
#[derive(Clone, Default)]
pub(super) struct Layout {
    pub element: Element,
    pub lens: Vec<i32>,
    strides: Vec<i32>,
}

impl Layout {
    /// Refuses a descriptor that has not been set.
    pub fn if_set(self) -> Result<Self> {
        Ok(require(!self.lens.is_empty())?).map(|()| self)
    }

    fn strided(element: i32, lens: Vec<i32>, strides: Vec<i32>) -> Result<Self> {
        require(lens.iter().all(|&len| len > 0) && !strides.contains(&0))?;
        let layout = Self { element: Element::of(element)?, lens, strides };
        supported(layout.count() <= Tensor::MOST_ELEMENTS, "a tensor of over 2^31 elements")?;
        Ok(layout)
    }

    /// One with no gaps, for two dimensions or more.
    pub fn packed(element: i32, format: i32, lens: Vec<i32>) -> Result<Self> {
        require(matches!(format, NCHW | NHWC))?;
        let mut outermost_first: Vec<_> = (0..lens.len()).collect();
        if format == NHWC {
            outermost_first[1..].rotate_left(1);
        }
        let (mut strides, mut next) = (vec![0; lens.len()], Some(1_i32));
        for axis in outermost_first.into_iter().rev() {
            strides[axis] = choice(next)?;
            next = strides[axis].checked_mul(lens[axis]);
        }
        Self::strided(element, lens, strides)
    }

    pub fn count(&self) -> usize {
        self.shaped(Type::F32).count()
    }

    pub fn bytes(&self) -> usize {
        if self.lens.is_empty() { 0 } else { self.shaped(Type::F32).span() * self.element.bytes() }
    }

    fn shaped(&self, kind: Type) -> Tensor {
        let axis =
            |(len, stride): (&i32, &i32)| Axis { len: *len as u32, stride: stride.unsigned_abs() };
        let axes = self.lens.iter().zip(&self.strides).map(axis).collect();
        Tensor { at: Pointer(0), kind, axes }
    }

    /// A tensor that is nowhere yet.
    pub fn tensor(&self) -> Result<Tensor> {
        let tensor = self.shaped(self.element.kind()?);
        supported(self.strides.iter().all(|&stride| stride > 0), "a negative stride")?;
        supported(tensor.count() <= tensor.span(), "a tensor that overlaps itself")?;
        Ok(tensor)
    }

    pub fn holding(&self, data: Address) -> Result<Tensor> {
        Ok(Tensor { at: required(data)?, ..self.tensor()? })
    }
}

pub(super) fn optional(data: Address) -> Option<Pointer> {
    (!data.is_null()).then(|| pointer(data))
}

pub(super) fn required(data: Address) -> Result<Pointer> {
    choice(optional(data))
}

/// The same tensor with the axes that `is_last` picks moved to the end, to be a routine's rows.
pub(super) fn in_rows(tensor: Tensor, is_last: impl Fn(usize) -> bool) -> Tensor {
    let mut axes: Vec<_> = tensor.axes.into_iter().enumerate().collect();
    axes.sort_by_key(|&(index, _)| is_last(index));
    Tensor { axes: axes.into_iter().map(|(_, axis)| axis).collect(), ..tensor }
}

/// Whether `part`, repeated along its axes of length one, has the shape of `whole`.
pub(super) fn spreads_over(part: &Tensor, whole: &Tensor) -> bool {
    let fits = |(part, whole): (&Axis, &Axis)| part.len == 1 || part.len == whole.len;
    part.axes.len() == whole.axes.len() && part.axes.iter().zip(&whole.axes).all(fits)
}

/// Whether two tensors' elements lie in the same places.
pub(super) fn lie_alike(one: &Tensor, other: &Tensor) -> bool {
    one.axes.iter().zip(&other.axes).all(|(one, other)| one.len == 1 || one.stride == other.stride)
}

lifetime!(Layout, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);

#[entry(cudnnSetTensor4dDescriptor)]
fn set_4d(tensor: &Descriptor<Layout>, format: i32, element: i32, nchw: [i32; 4]) -> Result {
    tensor.set(Layout::packed(element, format, nchw.into())?)
}

#[entry(cudnnSetTensor4dDescriptorEx)]
fn set_4d_ex(it: &Descriptor<Layout>, element: i32, nchw: [i32; 4], strides: [i32; 4]) -> Result {
    it.set(Layout::strided(element, nchw.into(), strides.into())?)
}

#[entry(cudnnSetTensorNdDescriptor)]
fn set_nd(tensor: &Descriptor<Layout>, element: i32, rank: i32, lists: [In<i32>; 2]) -> Result {
    let [lens, strides] = lists.map(|numbers| list(numbers, rank, 2, MOST_DIMENSIONS));
    tensor.set(Layout::strided(element, lens?, strides?)?)
}

#[entry(cudnnSetTensorNdDescriptorEx)]
fn set_nd_ex(it: &Descriptor<Layout>, [format, element, rank]: [i32; 3], lens: In<i32>) -> Result {
    it.set(Layout::packed(element, format, list(lens, rank, 2, MOST_DIMENSIONS)?)?)
}

#[entry(cudnnGetTensor4dDescriptor)]
fn get_4d(tensor: &Descriptor<Layout>, element: Out<i32>, lists: [[Out<i32>; 4]; 2]) -> Result {
    let layout = tensor.get();
    element.set(layout.element as i32)?;
    tell(&lists[0], layout.lens)?;
    tell(&lists[1], layout.strides)
}

#[entry(cudnnGetTensorNdDescriptor)]
fn get_nd(tensor: &Descriptor<Layout>, room: i32, places: [Out<i32>; 4]) -> Result {
    let (layout, [element, rank, lens, strides]) = (tensor.get(), places);
    tell(&[element, rank], [layout.element as i32, layout.lens.len() as i32])?;
    tell_lists(room, &[(lens, &layout.lens), (strides, &layout.strides)])
}

#[entry(cudnnGetTensorSizeInBytes)]
fn size(tensor: &Descriptor<Layout>, bytes: Out<usize>) -> Result {
    Ok(bytes.set(tensor.get().bytes())?)
}
