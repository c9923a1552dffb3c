//! Batch normalisation. It needs no workspace and no reserve.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Hint, Out, Process, Void, entry};
use egpusim_spec::routines::dnn::{Batch, Curve, Dnn, Gate, Tensor};
use egpusim_spec::routines::{Pointer, Type};

use super::activation::Setting;
use super::status::{Result, choice, supported};
use super::tensor::{Element, Layout, NCHW, in_rows, optional, required};
use super::{Call, are_alike, descriptor, output, wide};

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
    call: Call<'a>,
    mode: Mode,
    batch: Batch,
}

impl<'a> Layer<'a> {
    fn new(
        call: Call<'a>,
        mode: u32,
        x: (Handle, Address),
        scale: (Handle, Address),
        epsilon: f64,
    ) -> Result<Self> {
        let mode = Mode::of(mode)?;
        let (x, scale) = (call.tensor(x.0, x.1)?, call.tensor(scale.0, scale.1)?);
        require(matches!(x.axes.len(), 4 | 5) && epsilon >= 0.0)?;
        require(scale.kind == wide(x.kind) && scale.shape() == mode.parameter_lens(&x.shape()))?;
        let x = in_rows(x, |axis| mode.gathers(axis));
        Ok(Self { call, mode, batch: Batch { x, scale, epsilon } })
    }

    /// Another tensor that must be like the input.
    fn tensor(&self, descriptor: Handle, data: Address) -> Result<Tensor> {
        let tensor = in_rows(self.call.tensor(descriptor, data)?, |axis| self.mode.gathers(axis));
        Ok(require(are_alike(&tensor, &self.batch.x))?).map(|()| tensor)
    }

    fn then(&self, number: u32, activation: Handle) -> Result<Then> {
        let then = choice(Then::from_repr(number))?;
        if then != Then::Nothing {
            let curve = descriptor::get::<Setting>(self.call.process, activation)?.curve;
            let is_narrow = matches!(self.batch.x.kind, Type::F16 | Type::Bf16);
            let can_fuse =
                is_narrow && self.mode == Mode::SpatialPersistent && curve == Curve::Relu;
            supported(can_fuse, "fusing other than a ReLU, in 16 bits and the persistent mode")?;
        }
        Ok(then)
    }
}

fn saved(mean: Address, inverse: Address) -> Result<Option<[Pointer; 2]>> {
    require(mean.is_null() == inverse.is_null())?;
    Ok(optional(mean).zip(optional(inverse)).map(Into::into))
}

fn no_bytes(process: &Process, handle: Handle, mode: u32, x: Handle, bytes: Out<usize>) -> Result {
    Call::on(process, handle)?;
    Mode::of(mode).and(Layout::of(process, x))?;
    Ok(bytes.set(0)?)
}

#[entry(cudnnDeriveBNTensorDescriptor)]
async fn derive(process: &Process, derived: Handle, x: Handle, mode: u32) -> Result {
    let x = Layout::of(process, x)?;
    let element = if x.element == Element::Double { Element::Double } else { Element::Float };
    let lens = Mode::of(mode)?.parameter_lens(&x.lens);
    descriptor::set(process, derived, Layout::packed(element as i32, NCHW, lens)?)
}

#[entry(cudnnBatchNormalizationForwardInference)]
async fn infer(
    process: &Process,
    handle: Handle,
    mode: u32,
    alpha: Void,
    beta: Void,
    x: Handle,
    x_data: Address,
    y: Handle,
    y_data: Address,
    parameters: Handle,
    scale: Address,
    bias: Address,
    mean: Address,
    variance: Address,
    epsilon: f64,
) -> Result {
    let call = Call::on(process, handle)?;
    let layer = Layer::new(call, mode, (x, x_data), (parameters, scale), epsilon)?;
    let y = output(alpha, beta, layer.tensor(y, y_data)?)?;
    let (bias, mean, variance) = (required(bias)?, required(mean)?, required(variance)?);
    layer.call.run(Dnn::BatchNormInference { batch: layer.batch, bias, mean, variance, y }).await
}

#[entry(cudnnBatchNormalizationForwardTraining)]
async fn train(
    process: &Process,
    handle: Handle,
    mode: u32,
    alpha: Void,
    beta: Void,
    x: Handle,
    x_data: Address,
    y: Handle,
    y_data: Address,
    parameters: Handle,
    scale: Address,
    bias: Address,
    weight: f64,
    mean: Address,
    variance: Address,
    epsilon: f64,
    saved_mean: Address,
    saved_inverse: Address,
) -> Result {
    let (then, none, nowhere) = (Then::Nothing as u32, Handle::NULL, Address::NULL);
    #[rustfmt::skip]
    let trained = train_fused(
        process, handle, mode, then, alpha, beta, x, x_data, none, nowhere, y, y_data, parameters,
        scale, bias, weight, mean, variance, epsilon, saved_mean, saved_inverse, none,
    );
    trained.await
}

/// The last arguments, a workspace and a reserve, are not needed.
#[entry(cudnnBatchNormalizationForwardTrainingEx)]
async fn train_fused(
    process: &Process,
    handle: Handle,
    mode: u32,
    then: u32,
    alpha: Void,
    beta: Void,
    x: Handle,
    x_data: Address,
    z: Handle,
    z_data: Address,
    y: Handle,
    y_data: Address,
    parameters: Handle,
    scale: Address,
    bias: Address,
    weight: f64,
    mean: Address,
    variance: Address,
    epsilon: f64,
    saved_mean: Address,
    saved_inverse: Address,
    activation: Handle,
) -> Result {
    let call = Call::on(process, handle)?;
    let layer = Layer::new(call, mode, (x, x_data), (parameters, scale), epsilon)?;
    let then = layer.then(then, activation)?;
    let routine = Dnn::BatchNorm {
        bias: required(bias)?,
        running: [mean, variance].map(optional),
        weight,
        saved: saved(saved_mean, saved_inverse)?,
        z: (then == Then::AddAndRelu).then(|| layer.tensor(z, z_data)).transpose()?,
        relu: then != Then::Nothing,
        y: output(alpha, beta, layer.tensor(y, y_data)?)?,
        batch: layer.batch,
    };
    layer.call.run(routine).await
}

#[entry(cudnnBatchNormalizationBackward)]
async fn backward(
    process: &Process,
    handle: Handle,
    mode: u32,
    alpha: Void,
    beta: Void,
    parameter_alpha: Void,
    parameter_beta: Void,
    x: Handle,
    x_data: Address,
    dy: Handle,
    dy_data: Address,
    dx: Handle,
    dx_data: Address,
    parameters: Handle,
    scale: Address,
    dscale: Address,
    dbias: Address,
    epsilon: f64,
    saved_mean: Address,
    saved_inverse: Address,
) -> Result {
    let (then, none, nowhere) = (Then::Nothing as u32, Handle::NULL, Address::NULL);
    #[rustfmt::skip]
    let passed = backward_fused(
        process, handle, mode, then, alpha, beta, parameter_alpha, parameter_beta, x, x_data,
        none, nowhere, dy, dy_data, none, nowhere, dx, dx_data, parameters, scale, nowhere,
        dscale, dbias, epsilon, saved_mean, saved_inverse, none,
    );
    passed.await
}

/// The last arguments, a workspace and a reserve, are not needed.
#[entry(cudnnBatchNormalizationBackwardEx)]
async fn backward_fused(
    process: &Process,
    handle: Handle,
    mode: u32,
    then: u32,
    alpha: Void,
    beta: Void,
    parameter_alpha: Void,
    parameter_beta: Void,
    x: Handle,
    x_data: Address,
    y: Handle,
    y_data: Address,
    dy: Handle,
    dy_data: Address,
    dz: Handle,
    dz_data: Address,
    dx: Handle,
    dx_data: Address,
    parameters: Handle,
    scale: Address,
    bias: Address,
    dscale: Address,
    dbias: Address,
    epsilon: f64,
    saved_mean: Address,
    saved_inverse: Address,
    activation: Handle,
) -> Result {
    let call = Call::on(process, handle)?;
    let layer = Layer::new(call, mode, (x, x_data), (parameters, scale), epsilon)?;
    let routine = Dnn::BatchNormBackward {
        saved: saved(saved_mean, saved_inverse)?,
        gate: match layer.then(then, activation)? {
            Then::Nothing => Gate::Open,
            Then::Relu => Gate::Bias(required(bias)?),
            Then::AddAndRelu => {
                Gate::Output { y: layer.tensor(y, y_data)?, dz: layer.tensor(dz, dz_data)? }
            }
        },
        dy: layer.tensor(dy, dy_data)?,
        dx: output(alpha, beta, layer.tensor(dx, dx_data)?)?,
        dscale: output(parameter_alpha, parameter_beta, layer.call.tensor(parameters, dscale)?)?,
        dbias: required(dbias)?,
        batch: layer.batch,
    };
    layer.call.run(routine).await
}

#[entry(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize)]
async fn forward_workspace(
    process: &Process,
    handle: Handle,
    mode: u32,
    _then: Hint<u32>,
    x: Handle,
    _z: Hint<Handle>,
    _y: Hint<Handle>,
    _parameters: Hint<Handle>,
    _activation: Hint<Handle>,
    bytes: Out<usize>,
) -> Result {
    no_bytes(process, handle, mode, x, bytes)
}

#[entry(cudnnGetBatchNormalizationBackwardExWorkspaceSize)]
async fn backward_workspace(
    process: &Process,
    handle: Handle,
    mode: u32,
    _then: Hint<u32>,
    x: Handle,
    _y: Hint<Handle>,
    _dy: Hint<Handle>,
    _dz: Hint<Handle>,
    _dx: Hint<Handle>,
    _parameters: Hint<Handle>,
    _activation: Hint<Handle>,
    bytes: Out<usize>,
) -> Result {
    no_bytes(process, handle, mode, x, bytes)
}

#[entry(cudnnGetBatchNormalizationTrainingExReserveSpaceSize)]
async fn reserve(
    process: &Process,
    handle: Handle,
    mode: u32,
    _then: Hint<u32>,
    _activation: Hint<Handle>,
    x: Handle,
    bytes: Out<usize>,
) -> Result {
    no_bytes(process, handle, mode, x, bytes)
}
