//! NCCL, among the GPUs of one process. Ranks in other processes are left out.
//!
//! No call waits for another rank. It queues this rank's part of the work, whose sends and receives
//! meet the others' in an [`egpusim_cuda::Exchange`].

mod calls;
mod communicator;
mod group;
mod schedule;
mod unsupported;

use std::ffi::CStr;

use egpusim_ffi::{Address, Failure, Out, Process, Status as _, entry, log};

use crate::status::{name_of, statuses};

/// The release whose answers the tests hold.
const VERSION: i32 = 22809;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    UnhandledCudaError = 1,
    InvalidArgument = 4,
    InvalidUsage = 5,
    RemoteError = 6,
}

type Result<T = ()> = std::result::Result<T, Failure<Status>>;

statuses! {
    // NCCL has no status for this.
    not_supported: InvalidUsage;
    InvalidValue | InvalidResourceHandle | InvalidDevice => InvalidArgument;
    otherwise: UnhandledCudaError;
}

/// Fails with `status` unless all is well, and logs what was wrong.
fn insist(is_well: bool, status: Status, otherwise: &str) -> Result {
    status.unless(is_well).inspect_err(|_| log::once(otherwise, &format!("NCCL: {otherwise}")))
}

#[entry(ncclGetVersion)]
fn version(version: Out<i32>) -> Result {
    Ok(version.set(VERSION)?)
}

#[entry(ncclGetErrorString)]
fn error_string(status: u32) -> &'static CStr {
    const TEXTS: &[(u32, &CStr)] = &[
        (0, c"no error"),
        (1, c"unhandled cuda error (run with NCCL_DEBUG=INFO for details)"),
        (2, c"unhandled system error (run with NCCL_DEBUG=INFO for details)"),
        (3, c"internal error - please report this issue to the NCCL developers"),
        (4, c"invalid argument (run with NCCL_DEBUG=WARN for details)"),
        (5, c"invalid usage (run with NCCL_DEBUG=WARN for details)"),
        (6, c"remote process exited or there was a network error"),
        (7, c"NCCL operation in progress"),
    ];
    name_of(status, TEXTS).unwrap_or(c"unknown result code")
}

#[entry(ncclGetLastError)]
fn last_error() -> &'static CStr {
    c"egpusim writes the particulars of errors to standard error"
}

#[entry(ncclMemAlloc)]
async fn allocate(process: &Process, address: Out<u64>, bytes: u64) -> Result {
    Ok(address.required()?.set(process.context().await?.allocate(bytes).await?.0)?)
}

#[entry(ncclMemFree)]
async fn free(process: &Process, address: Address) -> Result {
    Ok(process.context().await?.free(address.on_device()).await?)
}
