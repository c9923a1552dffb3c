//! Tensor descriptors.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Failure, Handle, In, Out, Process, entry};
use egpusim_spec::routines::dnn::{Axis, Tensor};
use egpusim_spec::routines::{Pointer, Type};

use super::descriptor::{self, MOST_DIMENSIONS, lifetime, list, tell, tell_lists};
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
    /// What a descriptor has been set to.
    pub fn of(process: &Process, descriptor: Handle) -> Result<Self> {
        let layout: Self = descriptor::get(process, descriptor)?;
        Ok(require(!layout.lens.is_empty())?).map(|()| layout)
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
        Tensor {
            at: Pointer(0),
            kind,
            axes: self.lens.iter().zip(&self.strides).map(axis).collect(),
        }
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
async fn set_4d(
    process: &Process,
    tensor: Handle,
    format: i32,
    element: i32,
    n: i32,
    c: i32,
    h: i32,
    w: i32,
) -> Result {
    descriptor::set(process, tensor, Layout::packed(element, format, vec![n, c, h, w])?)
}

#[entry(cudnnSetTensor4dDescriptorEx)]
async fn set_4d_strided(
    process: &Process,
    tensor: Handle,
    element: i32,
    n: i32,
    c: i32,
    h: i32,
    w: i32,
    n_stride: i32,
    c_stride: i32,
    h_stride: i32,
    w_stride: i32,
) -> Result {
    let strides = vec![n_stride, c_stride, h_stride, w_stride];
    descriptor::set(process, tensor, Layout::strided(element, vec![n, c, h, w], strides)?)
}

#[entry(cudnnSetTensorNdDescriptor)]
async fn set_nd(
    process: &Process,
    tensor: Handle,
    element: i32,
    rank: i32,
    lens: In<i32>,
    strides: In<i32>,
) -> Result {
    let [lens, strides] = [lens, strides].map(|numbers| list(numbers, rank, 2, MOST_DIMENSIONS));
    descriptor::set(process, tensor, Layout::strided(element, lens?, strides?)?)
}

#[entry(cudnnSetTensorNdDescriptorEx)]
async fn set_nd_packed(
    process: &Process,
    tensor: Handle,
    format: i32,
    element: i32,
    rank: i32,
    lens: In<i32>,
) -> Result {
    let lens = list(lens, rank, 2, MOST_DIMENSIONS)?;
    descriptor::set(process, tensor, Layout::packed(element, format, lens)?)
}

#[entry(cudnnGetTensor4dDescriptor)]
async fn get_4d(
    process: &Process,
    tensor: Handle,
    element: Out<i32>,
    n: Out<i32>,
    c: Out<i32>,
    h: Out<i32>,
    w: Out<i32>,
    n_stride: Out<i32>,
    c_stride: Out<i32>,
    h_stride: Out<i32>,
    w_stride: Out<i32>,
) -> Result {
    let layout: Layout = descriptor::get(process, tensor)?;
    element.set(layout.element as i32)?;
    tell(&[n, c, h, w], layout.lens)?;
    tell(&[n_stride, c_stride, h_stride, w_stride], layout.strides)
}

#[entry(cudnnGetTensorNdDescriptor)]
async fn get_nd(
    process: &Process,
    tensor: Handle,
    room: i32,
    element: Out<i32>,
    rank: Out<i32>,
    lens: Out<i32>,
    strides: Out<i32>,
) -> Result {
    let layout: Layout = descriptor::get(process, tensor)?;
    tell(&[element, rank], [layout.element as i32, layout.lens.len() as i32])?;
    tell_lists(room, &[(lens, &layout.lens), (strides, &layout.strides)])
}

#[entry(cudnnGetTensorSizeInBytes)]
async fn size(process: &Process, tensor: Handle, bytes: Out<usize>) -> Result {
    Ok(bytes.set(descriptor::get::<Layout>(process, tensor)?.bytes())?)
}
