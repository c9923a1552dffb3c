//! Copying, setting, scaling and combining tensors.

use egpusim_cuda::require;
use egpusim_ffi::{Handle, Out, Void, entry};
use egpusim_spec::routines::dnn::{Dnn, Nans, Operation, Output, Tensor};

use super::descriptor::{Descriptor, lifetime, tell};
use super::status::{Result, choice, supported};
use super::tensor::{Element, spreads_over};
use super::{Call, factor, output};
use crate::groups::{Described, Scaled};

#[derive(Clone, Copy, Default)]
struct Setting {
    operation: Operation,
    compute: Element,
    nans: Nans,
}

fn check_term(term: &Tensor, result: &Tensor) -> Result {
    require(spreads_over(term, result) && result.axes.len() >= 4)?;
    supported(result.axes.len() <= 5, "arithmetic in more than 5 dimensions")
}

#[entry(cudnnAddTensor)]
async fn add(call: &Call, a: Scaled, c: Scaled) -> Result {
    let (from, to) = (call.tensor(a.tensor)?, call.tensor(c.tensor)?);
    require(from.kind == to.kind)?;
    check_term(&from, &to)?;
    call.run(Dnn::CopyTensor { from, to: output([a.factor, c.factor], to)? }).await
}

#[entry(cudnnTransformTensor)]
async fn transform(call: &Call, x: Scaled, y: Scaled) -> Result {
    let (from, to) = (call.tensor(x.tensor)?, call.tensor(y.tensor)?);
    require(from.shape() == to.shape())?;
    call.run(Dnn::CopyTensor { from, to: output([x.factor, y.factor], to)? }).await
}

#[entry(cudnnSetTensor)]
async fn fill(call: &Call, y: Described, value: Void) -> Result {
    let to = call.tensor(y)?;
    call.run(Dnn::SetTensor { value: factor(value, &to)?, to }).await
}

#[entry(cudnnScaleTensor)]
async fn scale(call: &Call, y: Described, alpha: Void) -> Result {
    let from = call.tensor(y)?;
    let to = Output { tensor: from.clone(), alpha: factor(alpha, &from)?, beta: 0.0 };
    call.run(Dnn::CopyTensor { from, to }).await
}

lifetime!(Setting, cudnnCreateOpTensorDescriptor, cudnnDestroyOpTensorDescriptor);

#[entry(cudnnSetOpTensorDescriptor)]
fn set(setting: &Descriptor<Setting>, operation: u32, compute: i32, nans: u32) -> Result {
    let operation = choice(Operation::from_repr(operation as usize))?;
    let (compute, nans) = (Element::of(compute)?, choice(Nans::from_repr(nans as usize))?);
    setting.set(Setting { operation, compute, nans })
}

#[entry(cudnnGetOpTensorDescriptor)]
fn get(setting: &Descriptor<Setting>, places: [Out<i32>; 3]) -> Result {
    let Setting { operation, compute, nans } = setting.get();
    tell(&places, [operation as i32, compute as i32, nans as i32])
}

#[entry(cudnnOpTensor)]
async fn operate(call: &Call, setting: Handle, a: Scaled, b: Scaled, c: Scaled) -> Result {
    let Setting { operation, nans, .. } = call.get(setting)?;
    let tensor = call.tensor(c.tensor)?;
    let term = |given: Scaled| -> Result<_> {
        let term = call.tensor(given.tensor)?;
        check_term(&term, &tensor)?;
        Ok((factor(given.factor, &tensor)?, term))
    };
    let is_unary = matches!(operation, Operation::SquareRoot | Operation::Not);
    let terms = [term(a)?, term(if is_unary { a } else { b })?];
    let to = Output { alpha: 1.0, beta: factor(c.factor, &tensor)?, tensor };
    call.run(Dnn::OpTensor { operation, nans, terms, to }).await
}
