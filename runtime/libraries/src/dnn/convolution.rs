//! Convolutions, in their three directions.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Process, Void, entry};
use egpusim_spec::routines::Type;
use egpusim_spec::routines::dnn::{Convolution, Curve, Dnn, Epilogue, Tensor};

use super::activation::Setting;
use super::convolution_descriptor::{ConvolutionDescriptor, FLIPPING, FMA_MATH};
use super::filter::Filter;
use super::status::{Result, supported};
use super::tensor::{Layout, NHWC, required};
use super::{Call, are_alike, descriptor, factor, wide};

/// Which tensor is the result. Calls take the other two first, and it last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Forward,
    BackwardData,
    BackwardFilter,
}

impl Direction {
    /// From the order of a call's arguments to `x`, `w`, `y`.
    fn sorted<T>(self, [first, second, result]: [T; 3]) -> [T; 3] {
        match self {
            Self::Forward => [first, second, result],
            Self::BackwardData => [result, first, second],
            Self::BackwardFilter => [first, result, second],
        }
    }
}

/// A convolution whose descriptors agree.
pub(super) struct Problem {
    pub direction: Direction,
    pub how: Convolution,
    pub has_channels_last: bool,
    pub math: i32,
}

impl Problem {
    pub fn new(
        call: &Call<'_>,
        direction: Direction,
        tensors: [Handle; 3],
        convolution: Handle,
    ) -> Result<Self> {
        let (process, [x, w, y]) = (call.process, direction.sorted(tensors));
        let (x, y) = (Layout::of(process, x)?, Layout::of(process, y)?);
        let Filter { layout: w, format } = descriptor::get(process, w)?;
        let convolution: ConvolutionDescriptor = descriptor::get(process, convolution)?;
        require(
            convolution.output(&x.lens, &w.lens)? == y.lens && w.lens[0] % convolution.groups == 0,
        )?;
        supported(matches!(x.lens.len(), 4 | 5), "a convolution in other than 2 or 3 dimensions")?;
        let how = Convolution {
            x: x.tensor()?,
            w: w.tensor()?,
            y: y.tensor()?,
            slides: convolution.slides(&w.lens)?,
            flips: convolution.mode == FLIPPING,
            uses_tensor_cores: convolution.math != FMA_MATH,
            alpha: 1.0,
            beta: 0.0,
        };
        let (kind, compute) = (how.x.kind, convolution.compute.kind()?);
        let can_compute = compute == wide(kind) || [compute, kind] == [Type::F16; 2];
        supported(can_compute && [how.w.kind, how.y.kind] == [kind; 2], "this mix of types")?;
        Ok(Self { direction, how, has_channels_last: format == NHWC, math: convolution.math })
    }

    /// The tensors, in the order of a call's arguments.
    pub fn tensors(&mut self) -> [&mut Tensor; 3] {
        let Convolution { x, w, y, .. } = &mut self.how;
        match self.direction {
            Direction::Forward => [x, w, y],
            Direction::BackwardData => [w, y, x],
            Direction::BackwardFilter => [x, y, w],
        }
    }

    pub fn place(&mut self, data: [Address; 3]) -> Result {
        for (tensor, data) in self.tensors().into_iter().zip(data) {
            tensor.at = required(data)?;
        }
        Ok(())
    }

    fn scale(&mut self, alpha: Void, beta: Void) -> Result {
        (self.how.alpha, self.how.beta) = (factor(alpha, &self.how.x)?, factor(beta, &self.how.x)?);
        Ok(())
    }

    pub fn routine(&self) -> Dnn {
        let how = self.how.clone();
        match self.direction {
            Direction::Forward => Dnn::Convolution(how, None),
            Direction::BackwardData => Dnn::ConvolutionBackwardData(how),
            Direction::BackwardFilter => Dnn::ConvolutionBackwardFilter(how),
        }
    }
}

macro_rules! convolve {
    ($function:ident, $direction:ident, $name:ident) => {
        #[entry($name)]
        async fn $function(
            process: &Process,
            handle: Handle,
            alpha: Void,
            first: Handle,
            first_data: Address,
            second: Handle,
            second_data: Address,
            convolution: Handle,
            algorithm: i32,
            workspace: Address,
            workspace_bytes: usize,
            beta: Void,
            result: Handle,
            result_data: Address,
        ) -> Result {
            let (call, tensors) = (Call::on(process, handle)?, [first, second, result]);
            let mut problem = Problem::new(&call, Direction::$direction, tensors, convolution)?;
            problem.place([first_data, second_data, result_data])?;
            problem.scale(alpha, beta)?;
            problem.check_workspace(algorithm, workspace, workspace_bytes)?;
            call.run(problem.routine()).await
        }
    };
}

convolve!(forward, Forward, cudnnConvolutionForward);
convolve!(backward_data, BackwardData, cudnnConvolutionBackwardData);
convolve!(backward_filter, BackwardFilter, cudnnConvolutionBackwardFilter);

#[entry(cudnnConvolutionBiasActivationForward)]
async fn fused(
    process: &Process,
    handle: Handle,
    alpha: Void,
    x: Handle,
    x_data: Address,
    w: Handle,
    w_data: Address,
    convolution: Handle,
    algorithm: i32,
    workspace: Address,
    workspace_bytes: usize,
    z_factor: Void,
    z: Handle,
    z_data: Address,
    bias: Handle,
    bias_data: Address,
    activation: Handle,
    y: Handle,
    y_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let mut problem = Problem::new(&call, Direction::Forward, [x, w, y], convolution)?;
    problem.place([x_data, w_data, y_data])?;
    problem.scale(alpha, z_factor)?;
    let (z, bias) = (call.tensor(z, z_data)?, call.tensor(bias, bias_data)?);
    require(are_alike(&z, &problem.how.y) && is_bias_of(&bias, &z))?;
    let curve = descriptor::get::<Setting>(process, activation)?.curve;
    supported(matches!(curve, Curve::Relu | Curve::Identity), "fusing this activation")?;
    problem.check_workspace(algorithm, workspace, workspace_bytes)?;
    let epilogue = Epilogue { z, bias, relu: curve == Curve::Relu };
    call.run(Dnn::Convolution(problem.how, Some(epilogue))).await
}

/// Whether it has one value for each of the channels of `y`.
pub(super) fn is_bias_of(bias: &Tensor, y: &Tensor) -> bool {
    let channels = y.axes[1].len;
    let has_one_each = bias.axes[1].len == channels && bias.count() == channels as usize;
    has_one_each && bias.axes.len() == y.axes.len()
}
