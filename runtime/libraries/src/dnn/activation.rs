//! Activation functions.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Out, Process, Void, entry};
use egpusim_spec::routines::dnn::{Activation, Curve, Dnn, Nans};

use super::descriptor::{self, lifetime, tell};
use super::status::{Result, choice, supported};
use super::tensor::lie_alike;
use super::{Call, are_alike, output};

#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub curve: Curve,
    nans: Nans,
    coefficient: f64,
    swish_beta: f64,
}

impl Default for Setting {
    fn default() -> Self {
        Self { curve: Curve::Sigmoid, nans: Nans::Ignore, coefficient: 0.0, swish_beta: 1.0 }
    }
}

/// The identity serves only in a fused convolution.
fn activation(process: &Process, setting: Handle) -> Result<Activation> {
    let Setting { curve, nans, coefficient, swish_beta } = descriptor::get(process, setting)?;
    let coefficient = if curve == Curve::Swish { swish_beta } else { coefficient };
    Ok(require(curve != Curve::Identity)?).map(|()| Activation { curve, nans, coefficient })
}

lifetime!(Setting, cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);

#[entry(cudnnSetActivationDescriptor)]
async fn set(
    process: &Process,
    setting: Handle,
    curve: u32,
    nans: u32,
    coefficient: f64,
) -> Result {
    let curve = choice(Curve::from_repr(curve as usize))?;
    let nans = choice(Nans::from_repr(nans as usize))?;
    descriptor::change(process, setting, |old| *old = Setting { curve, nans, coefficient, ..*old })
}

#[entry(cudnnGetActivationDescriptor)]
async fn get(
    process: &Process,
    setting: Handle,
    curve: Out<i32>,
    nans: Out<i32>,
    coefficient: Out<f64>,
) -> Result {
    let setting: Setting = descriptor::get(process, setting)?;
    coefficient.set(setting.coefficient)?;
    tell(&[curve, nans], [setting.curve as i32, setting.nans as i32])
}

#[entry(cudnnSetActivationDescriptorSwishBeta)]
async fn set_swish_beta(process: &Process, setting: Handle, beta: f64) -> Result {
    descriptor::change(process, setting, |setting: &mut Setting| setting.swish_beta = beta)
}

#[entry(cudnnGetActivationDescriptorSwishBeta)]
async fn get_swish_beta(process: &Process, setting: Handle, beta: Out<f64>) -> Result {
    Ok(beta.set(descriptor::get::<Setting>(process, setting)?.swish_beta)?)
}

#[entry(cudnnActivationForward)]
async fn forward(
    process: &Process,
    handle: Handle,
    setting: Handle,
    alpha: Void,
    x: Handle,
    x_data: Address,
    beta: Void,
    y: Handle,
    y_data: Address,
) -> Result {
    let (call, how) = (Call::on(process, handle)?, activation(process, setting)?);
    let [x, y] = call.alike((x, x_data), (y, y_data))?;
    call.run(Dnn::Activation { how, x, y: output(alpha, beta, y)? }).await
}

#[entry(cudnnActivationBackward)]
async fn backward(
    process: &Process,
    handle: Handle,
    setting: Handle,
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
    let (call, how) = (Call::on(process, handle)?, activation(process, setting)?);
    let [y, dy] = call.alike((y, y_data), (dy, dy_data))?;
    let (x, dx) = (call.tensor(x, x_data)?, call.tensor(dx, dx_data)?);
    require(x.axes.len() == dx.axes.len())?;
    let agree = are_alike(&x, &y) && are_alike(&x, &dx) && lie_alike(&x, &dx);
    supported(agree, "a gradient that is not laid out like its tensor")?;
    call.run(Dnn::ActivationBackward { how, x, y, dy, dx: output(alpha, beta, dx)? }).await
}
