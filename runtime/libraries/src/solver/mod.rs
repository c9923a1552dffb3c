//! cuSOLVER's dense API: LU, QR, Cholesky, singular values and Hermitian eigenvalues.

/// Exports calls that take a handle. Four names are for the types S, D, C and Z in that order.
macro_rules! calls {
    ($([$($export:ident)+] $parameters:tt => $body:expr;)*) => {$(
        calls!(@each [$($export)+] [F32 F64 ComplexF32 ComplexF64] $parameters $body);
    )*};
    (@each [] $kinds:tt $parameters:tt $body:expr) => {};
    (@each [$export:ident $($exports:ident)*] [$kind:ident $($kinds:ident)*]
        ($call:ident $(, $name:tt: $type:ty)*) $body:expr
    ) => {
        #[allow(clippy::too_many_arguments, reason = "the signatures are cuSOLVER's")]
        const _: () = {
            #[egpusim_ffi::entry($export)]
            async fn export(
                process: &egpusim_ffi::Process, handle: Handle, $($name: $type),*
            ) -> super::Result {
                let $call = super::call::Call::new(process, handle, egpusim_spec::routines::Type::$kind)?;
                $body
            }
        };
        calls!(@each [$($exports)*] [$($kinds)*] ($call $(, $name: $type)*) $body);
    };
}

mod call;
mod generic;
mod options;
mod tasks;
mod typed;
mod unsupported;
mod workspace;

use std::cell::Cell;
use std::rc::Rc;

use egpusim_ffi::{Failure, Handle, Out, Process, Status as _, entry};

use crate::queue::Queue;
use crate::status::statuses;
use crate::version::Version;

const VERSION: Version = Version([12, 0, 4]);
const DETERMINISTIC: u32 = 1;
const NOT_DETERMINISTIC: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    NotInitialized = 1,
    AllocFailed = 2,
    InvalidValue = 3,
    ExecutionFailed = 6,
    InternalError = 7,
    NotSupported = 9,
}

type Result<T = ()> = std::result::Result<T, Failure<Status>>;

statuses! {
    not_supported: NotSupported;
    InvalidValue => InvalidValue,
    InvalidResourceHandle | NoDevice => NotInitialized,
    MemoryAllocation => AllocFailed;
    otherwise: ExecutionFailed;
}

struct Session {
    queue: Queue,
    /// Results are the same from run to run in either mode.
    mode: Cell<u32>,
}

fn session(process: &Process, handle: Handle) -> Result<Rc<Session>> {
    Ok(process.handles.get(handle)?)
}

#[entry(cusolverGetVersion)]
fn version(version: Out<i32>) -> Result {
    Ok(version.set(VERSION.number())?)
}

#[entry(cusolverGetProperty)]
fn property(property: u32, value: Out<i32>) -> Result {
    Ok(value.set(VERSION.property(property).ok_or(Status::InvalidValue)?)?)
}

#[entry(cusolverDnCreate)]
async fn create(process: &Process, handle: Out<Handle>) -> Result {
    let session = Session { queue: Queue::open(process).await?, mode: Cell::new(DETERMINISTIC) };
    Ok(handle.required()?.set(process.handles.insert(session))?)
}

#[entry(cusolverDnDestroy)]
async fn destroy(process: &Process, handle: Handle) -> Result {
    Ok(process.handles.remove::<Session>(handle).map(drop)?)
}

#[entry(cusolverDnSetStream)]
async fn set_stream(process: &Process, handle: Handle, stream: Handle) -> Result {
    session(process, handle).map(|session| session.queue.stream.set(stream))
}

#[entry(cusolverDnGetStream)]
async fn stream(process: &Process, handle: Handle, stream: Out<Handle>) -> Result {
    Ok(stream.set(session(process, handle)?.queue.stream.get())?)
}

#[entry(cusolverDnSetDeterministicMode)]
async fn set_mode(process: &Process, handle: Handle, mode: u32) -> Result {
    let session = session(process, handle)?;
    Status::InternalError.unless(matches!(mode, DETERMINISTIC | NOT_DETERMINISTIC))?;
    session.mode.set(mode);
    Ok(())
}

#[entry(cusolverDnGetDeterministicMode)]
async fn mode(process: &Process, handle: Handle, mode: Out<u32>) -> Result {
    Ok(mode.set(session(process, handle)?.mode.get())?)
}
