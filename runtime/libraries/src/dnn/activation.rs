//! Activation functions.

use egpusim_cuda::require;
use egpusim_ffi::{Handle, Out, entry};
use egpusim_spec::routines::dnn::{Activation, Curve, Dnn, Nans};

use super::descriptor::{Descriptor, lifetime, tell};
use super::status::{Result, choice, supported};
use super::tensor::lie_alike;
use super::{Call, are_alike, output};
use crate::groups::{Described, Scaled};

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
fn activation(call: &Call, setting: Handle) -> Result<Activation> {
    let Setting { curve, nans, coefficient, swish_beta } = call.get(setting)?;
    let coefficient = if curve == Curve::Swish { swish_beta } else { coefficient };
    Ok(require(curve != Curve::Identity)?).map(|()| Activation { curve, nans, coefficient })
}

lifetime!(Setting, cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);

#[entry(cudnnSetActivationDescriptor)]
fn set(setting: &Descriptor<Setting>, curve: u32, nans: u32, coefficient: f64) -> Result {
    let curve = choice(Curve::from_repr(curve as usize))?;
    let nans = choice(Nans::from_repr(nans as usize))?;
    setting.set(Setting { curve, nans, coefficient, ..setting.get() })
}

#[entry(cudnnGetActivationDescriptor)]
fn get(setting: &Descriptor<Setting>, choices: [Out<i32>; 2], coefficient: Out<f64>) -> Result {
    coefficient.set(setting.get().coefficient)?;
    tell(&choices, [setting.get().curve as i32, setting.get().nans as i32])
}

#[entry(cudnnSetActivationDescriptorSwishBeta)]
fn set_swish_beta(setting: &Descriptor<Setting>, swish_beta: f64) -> Result {
    setting.set(Setting { swish_beta, ..setting.get() })
}

#[entry(cudnnGetActivationDescriptorSwishBeta)]
fn get_swish_beta(setting: &Descriptor<Setting>, beta: Out<f64>) -> Result {
    Ok(beta.set(setting.get().swish_beta)?)
}

#[entry(cudnnActivationForward)]
async fn forward(call: &Call, setting: Handle, x: Scaled, y: Scaled) -> Result {
    let (how, factors) = (activation(call, setting)?, [x.factor, y.factor]);
    let [x, y] = call.alike(x.tensor, y.tensor)?;
    call.run(Dnn::Activation { how, x, y: output(factors, y)? }).await
}

#[entry(cudnnActivationBackward)]
async fn backward(
    call: &Call,
    how: Handle,
    y: Scaled,
    dy: Described,
    x: Described,
    dx: Scaled,
) -> Result {
    let (how, factors) = (activation(call, how)?, [y.factor, dx.factor]);
    let [y, dy] = call.alike(y.tensor, dy)?;
    let (x, dx) = (call.tensor(x)?, call.tensor(dx.tensor)?);
    require(x.axes.len() == dx.axes.len())?;
    let agree = are_alike(&x, &y) && are_alike(&x, &dx) && lie_alike(&x, &dx);
    supported(agree, "a gradient that is not laid out like its tensor")?;
    call.run(Dnn::ActivationBackward { how, x, y, dy, dx: output(factors, dx)? }).await
}
