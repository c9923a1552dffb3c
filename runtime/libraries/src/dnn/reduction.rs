//! Reducing a tensor along the axes where the result's length is one.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Hint, Out, Process, Void, entry};
use egpusim_spec::routines::dnn::{Dnn, Nans, Output, Reduction, Tensor};
use egpusim_spec::routines::{Pointer, Type};

use super::convolution::is_bias_of;
use super::descriptor::{self, lifetime, tell};
use super::status::{Result, choice, supported};
use super::tensor::{Element, Layout, in_rows, required, spreads_over};
use super::{Call, output};

/// A `cudnnIndicesType_t`, and the only one that cuDNN implements.
const INDICES_OF_32_BITS: i32 = 0;

#[derive(Clone, Copy, Default)]
struct Setting {
    how: Reduction,
    compute: Element,
    nans: Nans,
    wants_indices: bool,
}

impl Setting {
    fn index_bytes(self, results: usize) -> usize {
        if self.wants_indices { results * size_of::<u32>() } else { 0 }
    }

    fn routine(self, from: Tensor, to: Output, indices: Option<Pointer>) -> Dnn {
        let from = in_rows(from, |axis| to.tensor.axes[axis].len == 1);
        Dnn::ReduceTensor { how: self.how, nans: self.nans, from, to, indices }
    }
}

/// How many bytes of indices a reduction gives, if its descriptors are good.
fn plan(call: &Call<'_>, setting: Handle, a: Handle, c: Handle) -> Result<usize> {
    let setting: Setting = descriptor::get(call.process, setting)?;
    Layout::of(call.process, a)?;
    Ok(setting.index_bytes(Layout::of(call.process, c)?.count()))
}

lifetime!(Setting, cudnnCreateReduceTensorDescriptor, cudnnDestroyReduceTensorDescriptor);

#[entry(cudnnSetReduceTensorDescriptor)]
async fn set(
    process: &Process,
    setting: Handle,
    how: u32,
    compute: i32,
    nans: u32,
    wants_indices: u32,
    index_type: i32,
) -> Result {
    let how = choice(Reduction::from_repr(how as usize))?;
    let (compute, nans) = (Element::of(compute)?, choice(Nans::from_repr(nans as usize))?);
    require(wants_indices <= 1)?;
    let wants_indices = wants_indices == 1;
    supported(!wants_indices || index_type == INDICES_OF_32_BITS, "indices of other than 32 bits")?;
    descriptor::set(process, setting, Setting { how, compute, nans, wants_indices })
}

#[entry(cudnnGetReduceTensorDescriptor)]
async fn get(
    process: &Process,
    setting: Handle,
    how: Out<i32>,
    compute: Out<i32>,
    nans: Out<i32>,
    wants_indices: Out<i32>,
    index_type: Out<i32>,
) -> Result {
    let kept: Setting = descriptor::get(process, setting)?;
    tell(&[how, compute, nans], [kept.how as i32, kept.compute as i32, kept.nans as i32])?;
    tell(&[wants_indices, index_type], [kept.wants_indices.into(), INDICES_OF_32_BITS])
}

#[entry(cudnnGetReductionIndicesSize)]
async fn indices_size(
    process: &Process,
    handle: Handle,
    setting: Handle,
    a: Handle,
    c: Handle,
    bytes: Out<usize>,
) -> Result {
    Ok(bytes.set(plan(&Call::on(process, handle)?, setting, a, c)?)?)
}

#[entry(cudnnGetReductionWorkspaceSize)]
async fn workspace_size(
    process: &Process,
    handle: Handle,
    setting: Handle,
    a: Handle,
    c: Handle,
    bytes: Out<usize>,
) -> Result {
    plan(&Call::on(process, handle)?, setting, a, c)?;
    Ok(bytes.set(0)?)
}

#[entry(cudnnReduceTensor)]
async fn reduce(
    process: &Process,
    handle: Handle,
    setting: Handle,
    indices: Address,
    index_bytes: usize,
    _workspace: Hint<Address>,
    _workspace_bytes: Hint<usize>,
    alpha: Void,
    a: Handle,
    a_data: Address,
    beta: Void,
    c: Handle,
    c_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let setting: Setting = descriptor::get(process, setting)?;
    let (from, to) = (call.tensor(a, a_data)?, call.tensor(c, c_data)?);
    require(spreads_over(&to, &from))?;
    supported(from.kind != Type::Bf16, "bfloat16")?;
    let finds = matches!(setting.how, Reduction::Min | Reduction::Max | Reduction::MaxMagnitude);
    let indices = (finds && setting.wants_indices).then(|| required(indices)).transpose()?;
    require(indices.is_none() || index_bytes >= setting.index_bytes(to.count()))?;
    call.run(setting.routine(from, output(alpha, beta, to)?, indices)).await
}

#[entry(cudnnConvolutionBackwardBias)]
async fn backward_bias(
    process: &Process,
    handle: Handle,
    alpha: Void,
    dy: Handle,
    dy_data: Address,
    beta: Void,
    db: Handle,
    db_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let (dy, db) = (call.tensor(dy, dy_data)?, call.tensor(db, db_data)?);
    require(dy.kind == db.kind && is_bias_of(&db, &dy))?;
    let sum = Setting { how: Reduction::Sum, ..Setting::default() };
    call.run(sum.routine(dy, output(alpha, beta, db)?, None)).await
}
