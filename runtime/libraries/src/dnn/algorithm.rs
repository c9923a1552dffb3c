//! Choosing a convolution's algorithm.
//!
//! One routine serves them all. Each is still refused where cuDNN 9.19 refused it on an H100, and
//! wants a workspace where that did, so that a program's handling of both is exercised.

use egpusim_cuda::{DevicePtr, Event, require};
use egpusim_ffi::{Address, Handle, Hint, Out, Process, entry};
use egpusim_spec::routines::dnn::Convolution;
use egpusim_spec::routines::{Pointer, Type};

use super::Call;
use super::convolution::{Direction, Problem};
use super::status::{Result, Status, choice, supported};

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
#[derive(Clone, Copy, Default)]
#[repr(C)]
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

    pub(super) fn check_workspace(&self, algorithm: i32, at: Address, bytes: usize) -> Result {
        let (method, given) = (self.method(algorithm)?, if at.is_null() { 0 } else { bytes });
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
    async fn measure(&self, call: &Call<'_>) -> Result<f32> {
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
    async fn find(&self, call: &Call<'_>, wanted: i32, most_bytes: usize) -> Result<Vec<Rating>> {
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
    async fn rehearse(&mut self, call: &Call<'_>, wanted: i32) -> Result<Vec<Rating>> {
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

fn list(mut ratings: Vec<Rating>, wanted: i32, count: Out<i32>, to: Out<Rating>) -> Result {
    ratings.truncate(choice(usize::try_from(wanted).ok())?);
    count.set(ratings.len() as i32)?;
    Ok(to.set_all(ratings)?)
}

macro_rules! queries {
    ($direction:ident, $most:literal, $count:ident, $size:ident, $guess:ident, $find:ident, $find_in:ident) => {
        const _: () = {
            fn problem(
                call: &Call<'_>,
                tensors: [Handle; 3],
                convolution: Handle,
            ) -> Result<Problem> {
                Problem::new(call, Direction::$direction, tensors, convolution)
            }

            #[entry($count)]
            async fn count(process: &Process, handle: Handle, count: Out<i32>) -> Result {
                Call::on(process, handle)?;
                Ok(count.set($most)?)
            }

            #[entry($size)]
            async fn size(
                process: &Process,
                handle: Handle,
                first: Handle,
                second: Handle,
                convolution: Handle,
                result: Handle,
                algorithm: i32,
                bytes: Out<usize>,
            ) -> Result {
                let problem =
                    problem(&Call::on(process, handle)?, [first, second, result], convolution)?;
                Ok(bytes.set(problem.workspace_bytes(problem.method(algorithm)?))?)
            }

            #[entry($guess)]
            async fn guess(
                process: &Process,
                handle: Handle,
                first: Handle,
                second: Handle,
                convolution: Handle,
                result: Handle,
                wanted: i32,
                count: Out<i32>,
                ratings: Out<Rating>,
            ) -> Result {
                let problem =
                    problem(&Call::on(process, handle)?, [first, second, result], convolution)?;
                list(problem.ratings(usize::MAX), wanted, count, ratings)
            }

            #[entry($find)]
            async fn find(
                process: &Process,
                handle: Handle,
                first: Handle,
                second: Handle,
                convolution: Handle,
                result: Handle,
                wanted: i32,
                count: Out<i32>,
                ratings: Out<Rating>,
            ) -> Result {
                let call = Call::on(process, handle)?;
                let mut problem = problem(&call, [first, second, result], convolution)?;
                require(wanted > 0)?;
                list(problem.rehearse(&call, wanted).await?, wanted, count, ratings)
            }

            #[entry($find_in)]
            async fn find_in(
                process: &Process,
                handle: Handle,
                first: Handle,
                first_data: Address,
                second: Handle,
                second_data: Address,
                convolution: Handle,
                result: Handle,
                result_data: Address,
                wanted: i32,
                count: Out<i32>,
                ratings: Out<Rating>,
                _workspace: Hint<Address>,
                workspace_bytes: usize,
            ) -> Result {
                let call = Call::on(process, handle)?;
                let mut problem = problem(&call, [first, second, result], convolution)?;
                require(wanted > 0)?;
                problem.place([first_data, second_data, result_data])?;
                list(problem.find(&call, wanted, workspace_bytes).await?, wanted, count, ratings)
            }
        };
    };
}

queries!(
    Forward,
    10,
    cudnnGetConvolutionForwardAlgorithmMaxCount,
    cudnnGetConvolutionForwardWorkspaceSize,
    cudnnGetConvolutionForwardAlgorithm_v7,
    cudnnFindConvolutionForwardAlgorithm,
    cudnnFindConvolutionForwardAlgorithmEx
);

queries!(
    BackwardData,
    8,
    cudnnGetConvolutionBackwardDataAlgorithmMaxCount,
    cudnnGetConvolutionBackwardDataWorkspaceSize,
    cudnnGetConvolutionBackwardDataAlgorithm_v7,
    cudnnFindConvolutionBackwardDataAlgorithm,
    cudnnFindConvolutionBackwardDataAlgorithmEx
);

queries!(
    BackwardFilter,
    9,
    cudnnGetConvolutionBackwardFilterAlgorithmMaxCount,
    cudnnGetConvolutionBackwardFilterWorkspaceSize,
    cudnnGetConvolutionBackwardFilterAlgorithm_v7,
    cudnnFindConvolutionBackwardFilterAlgorithm,
    cudnnFindConvolutionBackwardFilterAlgorithmEx
);
