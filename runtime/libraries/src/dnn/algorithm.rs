//! Choosing a convolution's algorithm.
//!
//! One routine serves them all. Each is still refused where cuDNN 9.19 refused it on an H100, and
//! wants a workspace where that did, so that a program's handling of both is exercised.

use egpusim_cuda::{DevicePtr, Event, require};
use egpusim_ffi::{Handle, Out, c_struct, entry};
use egpusim_spec::routines::dnn::Convolution;
use egpusim_spec::routines::{Pointer, Type};

use super::Call;
use super::convolution::Direction::{self, BackwardData, BackwardFilter, Forward};
use super::convolution::Problem;
use super::status::{Result, Status, choice, supported};
use crate::groups::{Convolved, Described, Ranking, Workspace};

/// What the forward direction's favourite asks for. It does without, as cuDNN's does.
const INDEX_TABLE_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Implicit,
    Indexed,
    Unrolled,
    Undilated,
    Fft,
    TiledFft,
    Winograd,
    Missing,
}

/// A `cudnnConvolutionFwdAlgoPerf_t`, or its like for another direction.
#[c_struct]
#[derive(Default)]
struct Rating {
    algorithm: i32,
    status: u32,
    milliseconds: f32,
    workspace_bytes: usize,
    is_deterministic: i32,
    math: i32,
    reserved: [i32; 3],
}

impl Direction {
    /// By the algorithms' numbers.
    fn methods(self) -> &'static [Method] {
        use Method::*;
        match self {
            Self::Forward => {
                &[Implicit, Indexed, Unrolled, Missing, Fft, TiledFft, Missing, Winograd]
            }
            Self::BackwardData => &[Implicit, Implicit, Fft, TiledFft, Missing, Winograd],
            Self::BackwardFilter => {
                &[Implicit, Implicit, Fft, Undilated, Missing, Winograd, Missing]
            }
        }
    }
}

impl Problem {
    fn method(&self, algorithm: i32) -> Result<Method> {
        let slides = &self.how.slides;
        let (is_flat, is_planar) = (slides.len() == 2, !self.has_channels_last);
        let is_undilated = slides.iter().all(|slide| slide.dilation == 1);
        let can_transform = |stride| {
            let has_stride = slides.iter().all(|slide| slide.stride == stride);
            has_stride && is_planar && is_undilated && self.how.x.kind != Type::F64
        };
        let is_square = |side| slides.iter().map(|slide| slide.size).eq([side; 2]);
        let suits = |method: &&Method| match method {
            Method::Implicit | Method::Indexed => true,
            Method::Unrolled => is_planar && is_flat,
            Method::Undilated => is_planar && (is_undilated || !is_flat),
            Method::Fft => can_transform(1) && is_flat,
            Method::TiledFft => can_transform(1) || (can_transform(2) && is_flat),
            Method::Winograd => can_transform(1) && (is_square(3) || is_square(5)),
            Method::Missing => false,
        };
        let method = self.direction.methods().get(algorithm as usize);
        Ok(*method.filter(suits).ok_or(Status::NotSupported)?)
    }

    fn workspace_bytes(&self, method: Method) -> usize {
        let Convolution { x, w, y, .. } = &self.how;
        match method {
            Method::Fft | Method::TiledFft | Method::Winograd => {
                (x.count() + w.count() + y.count()) * x.kind.bytes()
            }
            Method::Indexed => INDEX_TABLE_BYTES,
            _ => 0,
        }
    }

    pub(super) fn check_workspace(&self, algorithm: i32, lent: Workspace) -> Result {
        let method = self.method(algorithm)?;
        let given = if lent.at.is_null() { 0 } else { lent.bytes };
        Ok(require(method == Method::Indexed || given >= self.workspace_bytes(method))?)
    }

    /// Every algorithm, the best first, with no time.
    fn ratings(&self, most_bytes: usize) -> Vec<Rating> {
        let rate = |algorithm| {
            let rating = Rating {
                algorithm,
                milliseconds: -1.0,
                is_deterministic: 1,
                math: self.math,
                ..Rating::default()
            };
            match self.method(algorithm).map(|method| self.workspace_bytes(method)) {
                Ok(workspace_bytes) if workspace_bytes <= most_bytes => {
                    Rating { workspace_bytes, ..rating }
                }
                _ => Rating { status: Status::NotSupported as u32, ..rating },
            }
        };
        let mut ratings: Vec<_> = (0..self.direction.methods().len() as i32).map(rate).collect();
        ratings.sort_by_key(|rating| (rating.status, rating.algorithm != 1));
        ratings
    }

    /// Runs it, and gives the milliseconds that it took.
    async fn measure(&self, call: &Call) -> Result<f32> {
        let (context, stream) = call.process.stream(call.session.0.stream.get()).await?;
        supported(!stream.is_capturing(), "timing a convolution during a capture")?;
        let (start, end) = (Event::new(), Event::new());
        context.record(&stream, &start).await?;
        call.run(self.routine()).await?;
        context.record(&stream, &end).await?;
        context.synchronize_event(&end).await?;
        Ok(context.elapsed(&start, &end).await?.as_secs_f32() * 1e3)
    }

    /// The best `wanted` algorithms, the fastest first. Each that can run is timed in a run of its own.
    async fn find(&self, call: &Call, wanted: i32, most_bytes: usize) -> Result<Vec<Rating>> {
        let mut ratings = self.ratings(most_bytes);
        ratings.truncate(wanted as usize);
        let runnable = ratings.partition_point(|rating| rating.status == 0);
        for rating in &mut ratings[..runnable] {
            rating.milliseconds = self.measure(call).await?;
        }
        ratings[..runnable].sort_by(|one, other| one.milliseconds.total_cmp(&other.milliseconds));
        Ok(ratings)
    }

    /// As [`Self::find`], on memory of its own.
    async fn rehearse(&mut self, call: &Call, wanted: i32) -> Result<Vec<Rating>> {
        let (context, _) = call.process.stream(call.session.0.stream.get()).await?;
        let sizes = self.tensors().map(|tensor| (tensor.span() * tensor.kind.bytes()) as u64);
        let DevicePtr(start) = context.allocate(sizes.iter().sum()).await?;
        self.tensors().into_iter().zip(sizes).fold(start, |at, (tensor, bytes)| {
            tensor.at = Pointer(at);
            at + bytes
        });
        let measured = self.find(call, wanted, usize::MAX).await;
        context.free(DevicePtr(start)).await?;
        measured
    }
}

fn list(mut ratings: Vec<Rating>, to: Ranking<Rating>) -> Result {
    ratings.truncate(choice(usize::try_from(to.wanted).ok())?);
    to.count.set(ratings.len() as i32)?;
    Ok(to.list.set_all(ratings)?)
}

#[entry(cudnnGetConvolutionForwardAlgorithmMaxCount(10))]
#[entry(cudnnGetConvolutionBackwardDataAlgorithmMaxCount(8))]
#[entry(cudnnGetConvolutionBackwardFilterAlgorithmMaxCount(9))]
fn count(_: &Call, most: i32, count: Out<i32>) -> Result {
    Ok(count.set(most)?)
}

#[entry(cudnnGetConvolutionForwardWorkspaceSize(Forward))]
#[entry(cudnnGetConvolutionBackwardDataWorkspaceSize(BackwardData))]
#[entry(cudnnGetConvolutionBackwardFilterWorkspaceSize(BackwardFilter))]
fn size(call: &Call, way: Direction, it: Convolved<Handle>, which: i32, to: Out<usize>) -> Result {
    let problem = Problem::new(call, way, it)?;
    Ok(to.set(problem.workspace_bytes(problem.method(which)?))?)
}

#[entry(cudnnGetConvolutionForwardAlgorithm_v7(Forward))]
#[entry(cudnnGetConvolutionBackwardDataAlgorithm_v7(BackwardData))]
#[entry(cudnnGetConvolutionBackwardFilterAlgorithm_v7(BackwardFilter))]
fn guess(call: &Call, way: Direction, it: Convolved<Handle>, to: Ranking<Rating>) -> Result {
    list(Problem::new(call, way, it)?.ratings(usize::MAX), to)
}

#[entry(cudnnFindConvolutionForwardAlgorithm(Forward))]
#[entry(cudnnFindConvolutionBackwardDataAlgorithm(BackwardData))]
#[entry(cudnnFindConvolutionBackwardFilterAlgorithm(BackwardFilter))]
async fn find(call: &Call, way: Direction, it: Convolved<Handle>, to: Ranking<Rating>) -> Result {
    let mut problem = Problem::new(call, way, it)?;
    require(to.wanted > 0)?;
    list(problem.rehearse(call, to.wanted).await?, to)
}

#[entry(cudnnFindConvolutionForwardAlgorithmEx(Forward))]
#[entry(cudnnFindConvolutionBackwardDataAlgorithmEx(BackwardData))]
#[entry(cudnnFindConvolutionBackwardFilterAlgorithmEx(BackwardFilter))]
async fn find_in(
    call: &Call,
    way: Direction,
    operands: Convolved<Described>,
    to: Ranking<Rating>,
    workspace: Workspace,
) -> Result {
    let problem = Problem::placed(call, way, operands)?;
    require(to.wanted > 0)?;
    list(problem.find(call, to.wanted, workspace.bytes).await?, to)
}
