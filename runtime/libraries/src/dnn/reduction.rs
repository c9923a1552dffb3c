//! Reducing a tensor along the axes where the result's length is one.

use egpusim_cuda::require;
use egpusim_ffi::{Handle, Hint, Out, entry};
use egpusim_spec::routines::dnn::{Dnn, Nans, Output, Reduction, Tensor};
use egpusim_spec::routines::{Pointer, Type};

use super::convolution::is_bias_of;
use super::descriptor::{Descriptor, lifetime, tell};
use super::status::{Result, choice, supported};
use super::tensor::{Element, Layout, in_rows, required, spreads_over};
use super::{Call, output};
use crate::groups::{Scaled, Workspace};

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
fn plan(call: &Call, [setting, a, c]: [Handle; 3]) -> Result<usize> {
    let setting: Setting = call.get(setting)?;
    call.get::<Layout>(a)?.if_set()?;
    Ok(setting.index_bytes(call.get::<Layout>(c)?.if_set()?.count()))
}

lifetime!(Setting, cudnnCreateReduceTensorDescriptor, cudnnDestroyReduceTensorDescriptor);

#[entry(cudnnSetReduceTensorDescriptor)]
fn set(
    setting: &Descriptor<Setting>,
    how: u32,
    compute: i32,
    nans: u32,
    (wants_indices, index_type): (u32, i32),
) -> Result {
    let how = choice(Reduction::from_repr(how as usize))?;
    let (compute, nans) = (Element::of(compute)?, choice(Nans::from_repr(nans as usize))?);
    require(wants_indices <= 1)?;
    let wants_indices = wants_indices == 1;
    supported(!wants_indices || index_type == INDICES_OF_32_BITS, "indices of other than 32 bits")?;
    setting.set(Setting { how, compute, nans, wants_indices })
}

#[entry(cudnnGetReduceTensorDescriptor)]
fn get(setting: &Descriptor<Setting>, choices: [Out<i32>; 3], indices: [Out<i32>; 2]) -> Result {
    let Setting { how, compute, nans, wants_indices } = setting.get();
    tell(&choices, [how as i32, compute as i32, nans as i32])?;
    tell(&indices, [wants_indices.into(), INDICES_OF_32_BITS])
}

#[entry(cudnnGetReductionIndicesSize)]
fn indices_size(call: &Call, descriptors: [Handle; 3], bytes: Out<usize>) -> Result {
    Ok(bytes.set(plan(call, descriptors)?)?)
}

#[entry(cudnnGetReductionWorkspaceSize)]
fn workspace_size(call: &Call, descriptors: [Handle; 3], bytes: Out<usize>) -> Result {
    plan(call, descriptors)?;
    Ok(bytes.set(0)?)
}

#[entry(cudnnReduceTensor)]
async fn reduce(
    call: &Call,
    setting: Handle,
    room: Workspace,
    _: Hint<Workspace>,
    [a, c]: [Scaled; 2],
) -> Result {
    let setting: Setting = call.get(setting)?;
    let (from, to) = (call.tensor(a.tensor)?, call.tensor(c.tensor)?);
    require(spreads_over(&to, &from))?;
    supported(from.kind != Type::Bf16, "bfloat16")?;
    let finds = matches!(setting.how, Reduction::Min | Reduction::Max | Reduction::MaxMagnitude);
    let indices = (finds && setting.wants_indices).then(|| required(room.at)).transpose()?;
    require(indices.is_none() || room.bytes >= setting.index_bytes(to.count()))?;
    call.run(setting.routine(from, output([a.factor, c.factor], to)?, indices)).await
}

#[entry(cudnnConvolutionBackwardBias)]
async fn backward_bias(call: &Call, dy: Scaled, db: Scaled) -> Result {
    let (from, to) = (call.tensor(dy.tensor)?, call.tensor(db.tensor)?);
    require(from.kind == to.kind && is_bias_of(&to, &from))?;
    let sum = Setting { how: Reduction::Sum, ..Setting::default() };
    call.run(sum.routine(from, output([dy.factor, db.factor], to)?, None)).await
}
