//! cuRAND's host API, for XORWOW and Philox.

mod generator;

use egpusim_ffi::{Failure, Handle, Out, Process, Void, entry};
use egpusim_spec::routines::rand::{Distribution, Engine};
use generator::Generator;
pub use generator::generate_on_host_with;

use crate::status::statuses;
use crate::version::Version;

const VERSION: Version = Version([10, 4, 0]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    NotInitialized = 101,
    AllocationFailed = 102,
    TypeError = 103,
    OutOfRange = 104,
    LengthNotMultiple = 105,
    LaunchFailure = 201,
    InitializationFailed = 203,
}

type Result<T = ()> = std::result::Result<T, Failure<Status>>;

statuses! {
    // cuRAND has no status of that name. This is its answer to an unknown kind of generator.
    not_supported: TypeError;
    InvalidValue | InvalidResourceHandle => NotInitialized,
    MemoryAllocation => AllocationFailed,
    NoDevice => InitializationFailed;
    otherwise: LaunchFailure;
}

const CURAND_RNG_PSEUDO_DEFAULT: u32 = 100;
const CURAND_RNG_PSEUDO_XORWOW: u32 = 101;
const CURAND_RNG_PSEUDO_MRG32K3A: u32 = 121;
const CURAND_RNG_PSEUDO_MTGP32: u32 = 141;
const CURAND_RNG_PSEUDO_MT19937: u32 = 142;
const CURAND_RNG_PSEUDO_PHILOX4_32_10: u32 = 161;
const CURAND_RNG_QUASI_DEFAULT: u32 = 200;
const CURAND_RNG_QUASI_SCRAMBLED_SOBOL64: u32 = 204;

fn engine(kind: u32) -> Result<Engine> {
    match kind {
        CURAND_RNG_PSEUDO_DEFAULT | CURAND_RNG_PSEUDO_XORWOW => Ok(Engine::Xorwow),
        CURAND_RNG_PSEUDO_MT19937 => Err(Failure::unsupported("the MT19937 generator")),
        CURAND_RNG_PSEUDO_PHILOX4_32_10 => Ok(Engine::Philox),
        CURAND_RNG_PSEUDO_MRG32K3A => Err(Failure::unsupported("the MRG32k3a generator")),
        CURAND_RNG_PSEUDO_MTGP32 => Err(Failure::unsupported("the MTGP32 generator")),
        CURAND_RNG_QUASI_DEFAULT..=CURAND_RNG_QUASI_SCRAMBLED_SOBOL64 => {
            Err(Failure::unsupported("a Sobol generator"))
        }
        _ => Err(Status::TypeError.into()),
    }
}

#[entry(curandGetVersion)]
fn version(version: Out<i32>) -> Result {
    Ok(version.set(VERSION.number())?)
}

#[entry(curandGetProperty)]
fn property(property: u32, value: Out<i32>) -> Result {
    Ok(value.set(VERSION.property(property).ok_or(Status::OutOfRange)?)?)
}

#[entry(curandCreateGenerator)]
async fn create(process: &Process, handle: Out<Handle>, kind: u32) -> Result {
    let handle = handle.required()?;
    Ok(handle.set(process.handles.insert(Generator::on_device(process, engine(kind)?).await?))?)
}

#[entry(curandCreateGeneratorHost)]
async fn create_on_host(process: &Process, handle: Out<Handle>, kind: u32) -> Result {
    Ok(handle.required()?.set(process.handles.insert(Generator::on_host(engine(kind)?)))?)
}

#[entry(curandDestroyGenerator)]
async fn destroy(process: &Process, handle: Handle) -> Result {
    process.handles.remove::<Generator>(handle)?.free().await;
    Ok(())
}

#[entry(curandSetStream)]
async fn set_stream(process: &Process, handle: Handle, stream: Handle) -> Result {
    process.handles.get::<Generator>(handle)?.queue.stream.set(stream);
    Ok(())
}

#[entry(curandSetPseudoRandomGeneratorSeed)]
async fn set_seed(process: &Process, handle: Handle, seed: u64) -> Result {
    process.handles.get::<Generator>(handle)?.set_seed(seed);
    Ok(())
}

#[entry(curandSetGeneratorOffset)]
async fn set_offset(process: &Process, handle: Handle, offset: u64) -> Result {
    process.handles.get::<Generator>(handle)?.set_offset(offset);
    Ok(())
}

#[entry(curandSetGeneratorOrdering)]
async fn set_ordering(process: &Process, handle: Handle, ordering: u32) -> Result {
    process.handles.get::<Generator>(handle)?.set_ordering(ordering)
}

#[entry(curandGenerateSeeds)]
async fn generate_seeds(process: &Process, handle: Handle) -> Result {
    process.handles.get::<Generator>(handle)?.start(process).await
}

/// These are for quasirandom generators.
#[entry(curandSetQuasiRandomGeneratorDimensions, curandGenerateLongLong)]
async fn wrong_type(process: &Process, handle: Handle) -> Result {
    process.handles.get::<Generator>(handle)?;
    Err(Status::TypeError.into())
}

fn normal(mean: impl Into<f64>, deviation: impl Into<f64>, is_logarithm: bool) -> Distribution {
    Distribution::Normal { mean: mean.into(), deviation: deviation.into(), is_logarithm }
}

macro_rules! generate {
    ($($export:ident($($name:ident),*: $real:ty) => $distribution:expr;)*) => {$(
        const _: () = {
            #[entry($export)]
            async fn export(
                process: &Process, handle: Handle, out: Void, count: u64, $($name: $real),*
            ) -> Result {
                let generator = process.handles.get::<Generator>(handle)?;
                let is_double = size_of::<$real>() == 8;
                generator.generate(process, $distribution, is_double, out, count).await
            }
        };
    )*};
}

generate! {
    curandGenerate(: u32) => Distribution::Bits;
    curandGenerateUniform(: f32) => Distribution::Uniform;
    curandGenerateUniformDouble(: f64) => Distribution::Uniform;
    curandGenerateNormal(mean, deviation: f32) => normal(mean, deviation, false);
    curandGenerateNormalDouble(mean, deviation: f64) => normal(mean, deviation, false);
    curandGenerateLogNormal(mean, deviation: f32) => normal(mean, deviation, true);
    curandGenerateLogNormalDouble(mean, deviation: f64) => normal(mean, deviation, true);
}

egpusim_ffi::unsupported! {
    Status::TypeError;
    curandCreatePoissonDistribution curandDestroyDistribution curandGenerateBinomial
    curandGenerateBinomialMethod curandGeneratePoisson curandGeneratePoissonMethod
    curandGetDirectionVectors32 curandGetDirectionVectors64 curandGetScrambleConstants32
    curandGetScrambleConstants64
}
