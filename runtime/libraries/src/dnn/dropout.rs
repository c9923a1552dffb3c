//! Dropout. The masks are as random as cuDNN's, but not the same.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Out, Process, entry};
use egpusim_spec::routines::Pointer;
use egpusim_spec::routines::dnn::{Dnn, Tensor};

use super::Call;
use super::descriptor::{self, lifetime};
use super::status::Result;
use super::tensor::{Layout, required};
use crate::queue::pointer;

/// Only the first eight are used. The rest lets a program's check for a short buffer fail.
const STATE_BYTES: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Setting {
    rate: f32,
    state: Address,
    seed: u64,
}

/// A bit for each element, in whole words.
fn mask_bytes(elements: usize) -> usize {
    elements.div_ceil(32) * 4
}

/// Checks a pass in either direction, and gives its mask and its tensors.
fn pass(
    call: &Call<'_>,
    from: (Handle, Address),
    to: (Handle, Address),
    (mask, bytes): (Address, usize),
) -> Result<(Pointer, Tensor, Tensor)> {
    let (from, to) = (call.tensor(from.0, from.1)?, call.tensor(to.0, to.1)?);
    require(from.kind == to.kind && from.count() == to.count() && bytes >= mask_bytes(to.count()))?;
    Ok((required(mask)?, from, to))
}

lifetime!(Setting, cudnnCreateDropoutDescriptor, cudnnDestroyDropoutDescriptor);

#[entry(cudnnDropoutGetStatesSize)]
async fn state_size(process: &Process, handle: Handle, bytes: Out<usize>) -> Result {
    Call::on(process, handle)?;
    Ok(bytes.set(STATE_BYTES)?)
}

#[entry(cudnnDropoutGetReserveSpaceSize)]
async fn mask_size(process: &Process, x: Handle, bytes: Out<usize>) -> Result {
    Ok(bytes.set(mask_bytes(Layout::of(process, x)?.count()))?)
}

/// With no state given, the descriptor keeps the one that it has.
#[entry(cudnnRestoreDropoutDescriptor)]
async fn restore(
    process: &Process,
    setting: Handle,
    handle: Handle,
    rate: f32,
    state: Address,
    state_bytes: usize,
    seed: u64,
) -> Result {
    Call::on(process, handle)?;
    require(state.is_null() || state_bytes >= STATE_BYTES)?;
    descriptor::change(process, setting, |old: &mut Setting| {
        *old = Setting { rate, state: if state.is_null() { old.state } else { state }, seed };
    })
}

#[entry(cudnnSetDropoutDescriptor)]
async fn set(
    process: &Process,
    setting: Handle,
    handle: Handle,
    rate: f32,
    state: Address,
    state_bytes: usize,
    seed: u64,
) -> Result {
    restore(process, setting, handle, rate, state, state_bytes, seed).await?;
    if state.is_null() {
        return Ok(());
    }
    let call = Call::on(process, handle)?;
    call.run(Dnn::DropoutSeed { state: pointer(state), seed }).await
}

#[entry(cudnnGetDropoutDescriptor)]
async fn get(
    process: &Process,
    setting: Handle,
    handle: Handle,
    rate: Out<f32>,
    state: Out<Address>,
    seed: Out<u64>,
) -> Result {
    Call::on(process, handle)?;
    let kept: Setting = descriptor::get(process, setting)?;
    rate.set_if_wanted(kept.rate);
    state.set_if_wanted(kept.state);
    seed.set_if_wanted(kept.seed);
    Ok(())
}

#[entry(cudnnDropoutForward)]
async fn forward(
    process: &Process,
    handle: Handle,
    setting: Handle,
    x: Handle,
    x_data: Address,
    y: Handle,
    y_data: Address,
    mask: Address,
    mask_bytes: usize,
) -> Result {
    let call = Call::on(process, handle)?;
    let Setting { rate, state, .. } = descriptor::get(process, setting)?;
    let (mask, x, y) = pass(&call, (x, x_data), (y, y_data), (mask, mask_bytes))?;
    call.run(Dnn::Dropout { rate, state: required(state)?, mask, x, y }).await
}

#[entry(cudnnDropoutBackward)]
async fn backward(
    process: &Process,
    handle: Handle,
    setting: Handle,
    dy: Handle,
    dy_data: Address,
    dx: Handle,
    dx_data: Address,
    mask: Address,
    mask_bytes: usize,
) -> Result {
    let call = Call::on(process, handle)?;
    let rate = descriptor::get::<Setting>(process, setting)?.rate;
    let (mask, dy, dx) = pass(&call, (dy, dy_data), (dx, dx_data), (mask, mask_bytes))?;
    call.run(Dnn::DropoutBackward { rate, mask, dy, dx }).await
}
