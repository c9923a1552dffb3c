//! Copying, setting, scaling and combining tensors.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Out, Process, Void, entry};
use egpusim_spec::routines::dnn::{Dnn, Nans, Operation, Output, Tensor};

use super::descriptor::{self, lifetime, tell};
use super::status::{Result, choice, supported};
use super::tensor::{Element, spreads_over};
use super::{Call, factor, output};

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
async fn add(
    process: &Process,
    handle: Handle,
    alpha: Void,
    a: Handle,
    a_data: Address,
    beta: Void,
    c: Handle,
    c_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let (from, to) = (call.tensor(a, a_data)?, call.tensor(c, c_data)?);
    Ok(require(from.kind == to.kind)?).and_then(|()| check_term(&from, &to))?;
    call.run(Dnn::CopyTensor { from, to: output(alpha, beta, to)? }).await
}

#[entry(cudnnTransformTensor)]
async fn transform(
    process: &Process,
    handle: Handle,
    alpha: Void,
    x: Handle,
    x_data: Address,
    beta: Void,
    y: Handle,
    y_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let [from, to] = [call.tensor(x, x_data)?, call.tensor(y, y_data)?];
    require(from.shape() == to.shape())?;
    call.run(Dnn::CopyTensor { from, to: output(alpha, beta, to)? }).await
}

#[entry(cudnnSetTensor)]
async fn fill(process: &Process, handle: Handle, y: Handle, data: Address, value: Void) -> Result {
    let call = Call::on(process, handle)?;
    let to = call.tensor(y, data)?;
    call.run(Dnn::SetTensor { value: factor(value, &to)?, to }).await
}

#[entry(cudnnScaleTensor)]
async fn scale(process: &Process, handle: Handle, y: Handle, data: Address, alpha: Void) -> Result {
    let call = Call::on(process, handle)?;
    let from = call.tensor(y, data)?;
    let to = Output { tensor: from.clone(), alpha: factor(alpha, &from)?, beta: 0.0 };
    call.run(Dnn::CopyTensor { from, to }).await
}

lifetime!(Setting, cudnnCreateOpTensorDescriptor, cudnnDestroyOpTensorDescriptor);

#[entry(cudnnSetOpTensorDescriptor)]
async fn set(
    process: &Process,
    setting: Handle,
    operation: u32,
    compute: i32,
    nans: u32,
) -> Result {
    let operation = choice(Operation::from_repr(operation as usize))?;
    let (compute, nans) = (Element::of(compute)?, choice(Nans::from_repr(nans as usize))?);
    descriptor::set(process, setting, Setting { operation, compute, nans })
}

#[entry(cudnnGetOpTensorDescriptor)]
async fn get(
    process: &Process,
    setting: Handle,
    operation: Out<i32>,
    compute: Out<i32>,
    nans: Out<i32>,
) -> Result {
    let kept: Setting = descriptor::get(process, setting)?;
    tell(
        &[operation, compute, nans],
        [kept.operation as i32, kept.compute as i32, kept.nans as i32],
    )
}

#[entry(cudnnOpTensor)]
async fn operate(
    process: &Process,
    handle: Handle,
    setting: Handle,
    a_factor: Void,
    a: Handle,
    a_data: Address,
    b_factor: Void,
    b: Handle,
    b_data: Address,
    beta: Void,
    c: Handle,
    c_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let Setting { operation, nans, .. } = descriptor::get(process, setting)?;
    let tensor = call.tensor(c, c_data)?;
    let term = |scale, descriptor, data| -> Result<_> {
        let term = call.tensor(descriptor, data)?;
        check_term(&term, &tensor)?;
        Ok((factor(scale, &tensor)?, term))
    };
    let a = term(a_factor, a, a_data)?;
    let is_unary = matches!(operation, Operation::SquareRoot | Operation::Not);
    let b = if is_unary { a.clone() } else { term(b_factor, b, b_data)? };
    let to = Output { alpha: 1.0, beta: factor(beta, &tensor)?, tensor };
    call.run(Dnn::OpTensor { operation, nans, terms: [a, b], to }).await
}
