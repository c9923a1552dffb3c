//! cuRAND's host API, for XORWOW and Philox.

mod generator;

use egpusim_ffi::{Failure, Handle, Out, Process, Void, entry};
use egpusim_spec::routines::rand::Distribution::{self, Bits, Normal, Uniform};
use egpusim_spec::routines::rand::Engine;
use generator::Generator;
pub use generator::generate_on_host_with;

use crate::status::statuses;
use crate::version::Version;

const VERSION: Version = Version([10, 4, 0]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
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
fn create_on_host(process: &Process, handle: Out<Handle>, kind: u32) -> Result {
    Ok(handle.required()?.set(process.handles.insert(Generator::on_host(engine(kind)?)))?)
}

#[entry(curandDestroyGenerator)]
async fn destroy(process: &Process, handle: Handle) -> Result {
    process.handles.remove::<Generator>(handle)?.free().await;
    Ok(())
}

#[entry(curandSetStream)]
fn set_stream(generator: &Generator, stream: Handle) -> Result {
    generator.queue.stream.set(stream);
    Ok(())
}

#[entry(curandSetPseudoRandomGeneratorSeed)]
fn set_seed(generator: &Generator, seed: u64) -> Result {
    generator.set_seed(seed);
    Ok(())
}

#[entry(curandSetGeneratorOffset)]
fn set_offset(generator: &Generator, offset: u64) -> Result {
    generator.set_offset(offset);
    Ok(())
}

#[entry(curandSetGeneratorOrdering)]
fn set_ordering(generator: &Generator, ordering: u32) -> Result {
    generator.set_ordering(ordering)
}

#[entry(curandGenerateSeeds)]
async fn generate_seeds(process: &Process, generator: &Generator) -> Result {
    generator.start(process).await
}

/// These are for quasirandom generators.
#[entry(curandSetQuasiRandomGeneratorDimensions, curandGenerateLongLong)]
fn wrong_type(_: &Generator) -> Result {
    Err(Status::TypeError.into())
}

#[entry(curandGenerate(Bits, false))]
#[entry(curandGenerateUniform(Uniform, false), curandGenerateUniformDouble(Uniform, true))]
async fn generate(
    process: &Process,
    generator: &Generator,
    distribution: Distribution,
    is_double: bool,
    (out, count): (Void, u64),
) -> Result {
    generator.generate(process, distribution, is_double, out, count).await
}

#[entry(curandGenerateNormal(false), curandGenerateLogNormal(true))]
async fn normal(
    process: &Process,
    generator: &Generator,
    is_logarithm: bool,
    (out, count): (Void, u64),
    [mean, deviation]: [f32; 2],
) -> Result {
    let normal = Normal { mean: mean.into(), deviation: deviation.into(), is_logarithm };
    generator.generate(process, normal, false, out, count).await
}

#[entry(curandGenerateNormalDouble(false), curandGenerateLogNormalDouble(true))]
async fn normal_double(
    process: &Process,
    generator: &Generator,
    is_logarithm: bool,
    (out, count): (Void, u64),
    [mean, deviation]: [f64; 2],
) -> Result {
    generator.generate(process, Normal { mean, deviation, is_logarithm }, true, out, count).await
}
