//! Batch normalisation. It needs no workspace and no reserve.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Hint, Out, Void, entry};
use egpusim_spec::routines::dnn::{Batch, Curve, Dnn, Gate, Tensor};
use egpusim_spec::routines::{Pointer, Type};

use super::activation::Setting;
use super::descriptor::Descriptor;
use super::status::{Result, choice, supported};
use super::tensor::{Element, Layout, NCHW, in_rows, optional, required};
use super::{Call, are_alike, output, wide};
use crate::groups::Described;

/// A `cudnnBatchNormMode_t`.
#[derive(Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
enum Mode {
    PerActivation,
    Spatial,
    SpatialPersistent,
}

/// A `cudnnBatchNormOps_t`: what follows the normalisation.
#[derive(Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
enum Then {
    Nothing,
    Relu,
    AddAndRelu,
}

impl Mode {
    fn of(number: u32) -> Result<Self> {
        choice(Self::from_repr(number))
    }

    /// Whether the statistics are taken along an axis.
    fn gathers(self, axis: usize) -> bool {
        axis == 0 || (axis > 1 && self != Self::PerActivation)
    }

    fn parameter_lens<T: Copy + From<u8>>(self, x: &[T]) -> Vec<T> {
        (0..x.len()).map(|axis| if self.gathers(axis) { 1.into() } else { x[axis] }).collect()
    }
}

/// A call whose input and scale agree.
struct Layer<'a> {
    call: &'a Call,
    mode: Mode,
    batch: Batch,
}

impl<'a> Layer<'a> {
    fn new(
        call: &'a Call,
        mode: u32,
        x: Described,
        scale: Described,
        epsilon: f64,
    ) -> Result<Self> {
        let mode = Mode::of(mode)?;
        let (x, scale) = (call.tensor(x)?, call.tensor(scale)?);
        require(matches!(x.axes.len(), 4 | 5) && epsilon >= 0.0)?;
        require(scale.kind == wide(x.kind) && scale.shape() == mode.parameter_lens(&x.shape()))?;
        let x = in_rows(x, |axis| mode.gathers(axis));
        Ok(Self { call, mode, batch: Batch { x, scale, epsilon } })
    }

    /// Another tensor that must be like the input.
    fn tensor(&self, given: Described) -> Result<Tensor> {
        let tensor = in_rows(self.call.tensor(given)?, |axis| self.mode.gathers(axis));
        Ok(require(are_alike(&tensor, &self.batch.x))?).map(|()| tensor)
    }

    fn then(&self, number: u32, activation: Handle) -> Result<Then> {
        let then = choice(Then::from_repr(number))?;
        if then != Then::Nothing {
            let curve = self.call.get::<Setting>(activation)?.curve;
            let is_narrow = matches!(self.batch.x.kind, Type::F16 | Type::Bf16);
            let can_fuse =
                is_narrow && self.mode == Mode::SpatialPersistent && curve == Curve::Relu;
            supported(can_fuse, "fusing other than a ReLU, in 16 bits and the persistent mode")?;
        }
        Ok(then)
    }
}

fn saved([mean, inverse]: [Address; 2]) -> Result<Option<[Pointer; 2]>> {
    require(mean.is_null() == inverse.is_null())?;
    Ok(optional(mean).zip(optional(inverse)).map(Into::into))
}

#[entry(cudnnDeriveBNTensorDescriptor)]
fn derive(derived: &Descriptor<Layout>, x: &Descriptor<Layout>, mode: u32) -> Result {
    let x = x.get().if_set()?;
    let element = if x.element == Element::Double { Element::Double } else { Element::Float };
    derived.set(Layout::packed(element as i32, NCHW, Mode::of(mode)?.parameter_lens(&x.lens))?)
}

#[entry(cudnnBatchNormalizationForwardInference)]
async fn infer(
    call: &Call,
    mode: u32,
    factors: [Void; 2],
    [x, y, scale]: [Described; 3],
    [bias, mean, variance]: [Address; 3],
    epsilon: f64,
) -> Result {
    let layer = Layer::new(call, mode, x, scale, epsilon)?;
    let y = output(factors, layer.tensor(y)?)?;
    let (bias, mean, variance) = (required(bias)?, required(mean)?, required(variance)?);
    call.run(Dnn::BatchNormInference { batch: layer.batch, bias, mean, variance, y }).await
}

/// The fused form's last arguments, a workspace and a reserve, are not needed.
#[entry(cudnnBatchNormalizationForwardTrainingEx)]
#[entry(cudnnBatchNormalizationForwardTraining;
    then = Then::Nothing as u32, z = Described::default(), activation = Handle::NULL)]
async fn train(
    call: &Call,
    mode: u32,
    then: u32,
    factors: [Void; 2],
    x: Described,
    z: Described,
    [y, scale]: [Described; 2],
    bias: Address,
    (weight, running): (f64, [Address; 2]),
    epsilon: f64,
    statistics: [Address; 2],
    activation: Handle,
) -> Result {
    let layer = Layer::new(call, mode, x, scale, epsilon)?;
    let then = layer.then(then, activation)?;
    let routine = Dnn::BatchNorm {
        bias: required(bias)?,
        running: running.map(optional),
        weight,
        saved: saved(statistics)?,
        z: (then == Then::AddAndRelu).then(|| layer.tensor(z)).transpose()?,
        relu: then != Then::Nothing,
        y: output(factors, layer.tensor(y)?)?,
        batch: layer.batch,
    };
    call.run(routine).await
}

/// The fused form's last arguments, a workspace and a reserve, are not needed.
#[entry(cudnnBatchNormalizationBackwardEx)]
#[entry(cudnnBatchNormalizationBackward; then = Then::Nothing as u32, y = Described::default(),
    dz = Described::default(), bias = Address::NULL, activation = Handle::NULL)]
async fn backward(
    call: &Call,
    mode: u32,
    then: u32,
    [factors, parameter_factors]: [[Void; 2]; 2],
    x: Described,
    y: Described,
    dy: Described,
    dz: Described,
    [dx, scale]: [Described; 2],
    bias: Address,
    [dscale, dbias]: [Address; 2],
    epsilon: f64,
    statistics: [Address; 2],
    activation: Handle,
) -> Result {
    let layer = Layer::new(call, mode, x, scale, epsilon)?;
    let routine = Dnn::BatchNormBackward {
        saved: saved(statistics)?,
        gate: match layer.then(then, activation)? {
            Then::Nothing => Gate::Open,
            Then::Relu => Gate::Bias(required(bias)?),
            Then::AddAndRelu => Gate::Output { y: layer.tensor(y)?, dz: layer.tensor(dz)? },
        },
        dy: layer.tensor(dy)?,
        dx: output(factors, layer.tensor(dx)?)?,
        dscale: output(parameter_factors, call.tensor(Described { data: dscale, ..scale })?)?,
        dbias: required(dbias)?,
        batch: layer.batch,
    };
    call.run(routine).await
}

/// The hints are what follows the normalisation, and the descriptors of the other operands.
#[entry(cudnnGetBatchNormalizationBackwardExWorkspaceSize; _activation = Hint::default())]
#[entry(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize;
    _activation = Hint::default(), _gradients = Hint::default())]
#[entry(cudnnGetBatchNormalizationTrainingExReserveSpaceSize;
    _others = Hint::default(), _gradients = Hint::default())]
fn no_bytes(
    _: &Call,
    mode: u32,
    _then: Hint<u32>,
    _activation: Hint<Handle>,
    x: &Descriptor<Layout>,
    _others: Hint<[Handle; 4]>,
    _gradients: Hint<[Handle; 2]>,
    bytes: Out<usize>,
) -> Result {
    Mode::of(mode).and(x.get().if_set())?;
    Ok(bytes.set(0)?)
}
