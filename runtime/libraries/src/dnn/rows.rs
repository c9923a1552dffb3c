//! The layers that work across channels: softmax and local response normalisation.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Hint, Out, Process, Void, entry};
use egpusim_spec::routines::Type;
use egpusim_spec::routines::dnn::{Dnn, Response, Softmax, Tensor};

use super::descriptor::{self, lifetime};
use super::status::{Result, supported};
use super::tensor::in_rows;
use super::{Call, are_alike, output};

/// The last `cudnnSoftmaxAlgorithm_t`. The fast one is computed as the accurate one is.
const LOG_SOFTMAX: u32 = 2;
/// The last `cudnnSoftmaxMode_t`. In the other, a row is a whole image.
const PER_CHANNEL: u32 = 1;

fn channels_last(tensor: Tensor) -> Tensor {
    in_rows(tensor, |axis| axis == 1)
}

fn softmax<const N: usize>(
    algorithm: u32,
    mode: u32,
    tensors: [Tensor; N],
) -> Result<(Softmax, [Tensor; N])> {
    require(algorithm <= LOG_SOFTMAX && mode <= PER_CHANNEL)?;
    let (axes, is_log) = (&tensors[0].axes, algorithm == LOG_SOFTMAX);
    Ok(match mode {
        PER_CHANNEL => (Softmax { row: axes[1].len, is_log }, tensors.map(channels_last)),
        _ => (Softmax { row: axes[1..].iter().map(|axis| axis.len).product(), is_log }, tensors),
    })
}

#[entry(cudnnSoftmaxForward)]
async fn softmax_forward(
    process: &Process,
    handle: Handle,
    algorithm: u32,
    mode: u32,
    alpha: Void,
    x: Handle,
    x_data: Address,
    beta: Void,
    y: Handle,
    y_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let (how, [x, y]) = softmax(algorithm, mode, call.alike((x, x_data), (y, y_data))?)?;
    call.run(Dnn::Softmax { how, x, y: output(alpha, beta, y)? }).await
}

#[entry(cudnnSoftmaxBackward)]
async fn softmax_backward(
    process: &Process,
    handle: Handle,
    algorithm: u32,
    mode: u32,
    alpha: Void,
    y: Handle,
    y_data: Address,
    dy: Handle,
    dy_data: Address,
    beta: Void,
    dx: Handle,
    dx_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let [y, _] = call.alike((y, y_data), (dy, dy_data))?;
    let [dy, dx] = call.alike((dy, dy_data), (dx, dx_data))?;
    let (how, [y, dy, dx]) = softmax(algorithm, mode, [y, dy, dx])?;
    call.run(Dnn::SoftmaxBackward { how, y, dy, dx: output(alpha, beta, dx)? }).await
}

#[derive(Clone, Copy)]
struct Setting(Response);

impl Default for Setting {
    fn default() -> Self {
        Self(Response { window: 5, alpha: 1e-4, beta: 0.75, k: 2.0 })
    }
}

fn response(process: &Process, setting: Handle, x: &Tensor) -> Result<Response> {
    require(x.axes.len() == 4)?;
    supported(x.kind != Type::Bf16, "bfloat16")?;
    Ok(descriptor::get::<Setting>(process, setting)?.0)
}

lifetime!(Setting, cudnnCreateLRNDescriptor, cudnnDestroyLRNDescriptor);

/// The limits are `CUDNN_LRN_MAX_N` and its neighbours.
#[entry(cudnnSetLRNDescriptor)]
async fn set(
    process: &Process,
    setting: Handle,
    window: u32,
    alpha: f64,
    beta: f64,
    k: f64,
) -> Result {
    require((1..=16).contains(&window) && beta >= 0.01 && k >= 1e-5)?;
    descriptor::set(process, setting, Setting(Response { window, alpha, beta, k }))
}

#[entry(cudnnGetLRNDescriptor)]
async fn get(
    process: &Process,
    setting: Handle,
    window: Out<u32>,
    alpha: Out<f64>,
    beta: Out<f64>,
    k: Out<f64>,
) -> Result {
    let Setting(kept) = descriptor::get(process, setting)?;
    window.set_if_wanted(kept.window);
    alpha.set_if_wanted(kept.alpha);
    beta.set_if_wanted(kept.beta);
    k.set_if_wanted(kept.k);
    Ok(())
}

/// There is one mode, and cuDNN 9.19 takes any number for it.
#[entry(cudnnLRNCrossChannelForward)]
async fn response_forward(
    process: &Process,
    handle: Handle,
    setting: Handle,
    _mode: Hint<u32>,
    alpha: Void,
    x: Handle,
    x_data: Address,
    beta: Void,
    y: Handle,
    y_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let [x, y] = call.alike((x, x_data), (y, y_data))?.map(channels_last);
    let how = response(process, setting, &x)?;
    call.run(Dnn::Lrn { how, x, y: output(alpha, beta, y)? }).await
}

#[entry(cudnnLRNCrossChannelBackward)]
async fn response_backward(
    process: &Process,
    handle: Handle,
    setting: Handle,
    _mode: Hint<u32>,
    alpha: Void,
    y: Handle,
    y_data: Address,
    dy: Handle,
    dy_data: Address,
    x: Handle,
    x_data: Address,
    beta: Void,
    dx: Handle,
    dx_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let [x, _] = call.alike((x, x_data), (y, y_data))?.map(channels_last);
    let [dy, dx] = call.alike((dy, dy_data), (dx, dx_data))?.map(channels_last);
    require(are_alike(&x, &dx))?;
    let how = response(process, setting, &x)?;
    call.run(Dnn::LrnBackward { how, x, dy, dx: output(alpha, beta, dx)? }).await
}
