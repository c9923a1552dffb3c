//! cuDNN 9's classic API. The graph API, recurrent networks and attention are left out.
#![allow(clippy::too_many_arguments, reason = "the signatures are cuDNN's")]

mod activation;
mod algorithm;
mod arithmetic;
mod batch;
mod convolution;
mod convolution_descriptor;
mod descriptor;
mod dropout;
mod filter;
mod pooling;
mod reduction;
mod rows;
mod status;
mod tensor;
mod unsupported;

use std::rc::Rc;

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Out, Process, Void, entry};
use egpusim_spec::routines::dnn::{Dnn, Output, Tensor};
use egpusim_spec::routines::{Routine, Type};
use status::{Result, Status, supported};
use tensor::Layout;

use crate::queue::Queue;

/// The release whose answers the tests hold: major, minor and patch level.
const VERSION: [i32; 3] = [9, 19, 0];

struct Session(Queue);

/// A call that came with a good handle.
struct Call<'a> {
    process: &'a Process,
    session: Rc<Session>,
}

impl<'a> Call<'a> {
    fn on(process: &'a Process, handle: Handle) -> Result<Self> {
        Ok(Self { process, session: process.handles.get(handle)? })
    }

    fn tensor(&self, descriptor: Handle, data: Address) -> Result<Tensor> {
        Layout::of(self.process, descriptor)?.holding(data)
    }

    /// The input and the result of a layer that keeps its input's shape.
    fn alike(&self, from: (Handle, Address), to: (Handle, Address)) -> Result<[Tensor; 2]> {
        let (from, to) = (self.tensor(from.0, from.1)?, self.tensor(to.0, to.1)?);
        require(are_alike(&from, &to) && from.axes.len() > 2)?;
        supported(from.axes.len() > 3, "a tensor of three dimensions")?;
        Ok([from, to])
    }

    async fn run(&self, routine: Dnn) -> Result {
        Ok(self.session.0.run(self.process, Routine::Dnn(Box::new(routine))).await?)
    }
}

fn are_alike(one: &Tensor, other: &Tensor) -> bool {
    one.kind == other.kind && one.shape() == other.shape()
}

/// The type of the factors and the parameters that go with elements of `kind`.
fn wide(kind: Type) -> Type {
    if kind == Type::F64 { Type::F64 } else { Type::F32 }
}

/// Reads an alpha or a beta for `tensor`.
fn factor(at: Void, tensor: &Tensor) -> Result<f64> {
    Ok(if tensor.kind == Type::F64 { at.input().get()? } else { at.input::<f32>().get()?.into() })
}

fn output(alpha: Void, beta: Void, tensor: Tensor) -> Result<Output> {
    Ok(Output { alpha: factor(alpha, &tensor)?, beta: factor(beta, &tensor)?, tensor })
}

#[entry(cudnnCreate)]
async fn create(process: &Process, handle: Out<Handle>) -> Result {
    Ok(handle.required()?.set(process.handles.insert(Session(Queue::open(process).await?)))?)
}

#[entry(cudnnDestroy)]
async fn destroy(process: &Process, handle: Handle) -> Result {
    descriptor::destroy::<Session>(process, handle)
}

#[entry(cudnnSetStream)]
async fn set_stream(process: &Process, handle: Handle, stream: Handle) -> Result {
    let call = Call::on(process, handle)?;
    process.stream(stream).await?;
    call.session.0.stream.set(stream);
    Ok(())
}

#[entry(cudnnGetStream)]
async fn get_stream(process: &Process, handle: Handle, stream: Out<Handle>) -> Result {
    Ok(stream.set(Call::on(process, handle)?.session.0.stream.get())?)
}

#[entry(cudnnGetVersion)]
fn version() -> usize {
    VERSION.iter().fold(0, |version, &part| version * 100 + part as usize)
}

#[entry(cudnnGetCudartVersion)]
fn runtime_version() -> usize {
    egpusim_cuda::CUDA_VERSION as usize
}

/// The newest compute capability that a simulated GPU reports, in hundredths.
#[entry(cudnnGetMaxDeviceVersion)]
fn max_device_version() -> usize {
    890
}

#[entry(cudnnGetProperty)]
fn property(which: u32, value: Out<i32>) -> Result {
    Ok(value.set(*VERSION.get(which as usize).ok_or(Status::BadParam)?)?)
}

/// The parts of cuDNN are one library here, so their versions always agree.
#[entry(cudnnGraphVersionCheck, cudnnOpsVersionCheck, cudnnCnnVersionCheck, cudnnAdvVersionCheck)]
fn version_check() -> Result {
    Ok(())
}
