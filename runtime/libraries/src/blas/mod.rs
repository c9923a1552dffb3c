//! cuBLAS.

use std::ffi::CStr;

use egpusim_capi::{Address, Handle, Out, Process, entry};
use egpusim_cuda::Code;
use egpusim_routines::blas::Blas;
use egpusim_routines::{Routine, Type};

use crate::queue::{Queue, host_scalar, pointer};
use crate::status::{Failure, Statuses, name_of, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    NotInitialized = 1,
    InvalidValue = 7,
    ExecutionFailed = 13,
    NotSupported = 15,
}

type Result<T = ()> = std::result::Result<T, Failure<Status>>;

impl Statuses for Status {
    const NOT_SUPPORTED: Self = Self::NotSupported;

    fn of(code: Code) -> Self {
        if code == Code::InvalidValue { Self::InvalidValue } else { Self::ExecutionFailed }
    }

    fn number(self) -> u32 {
        self as u32
    }
}

struct Session(Queue);

#[entry(cublasCreate_v2)]
async fn create(process: &Process, handle: Out<Handle>) -> Result {
    Ok(handle.required()?.set(process.handles.insert(Session(Queue::open(process).await?)))?)
}

#[entry(cublasGetStatusName)]
fn status_name(status: u32) -> &'static CStr {
    name_of(status, &[(0, c"CUBLAS_STATUS_SUCCESS")]).unwrap_or(c"<unknown>")
}

#[entry(cublasSscal_v2)]
async fn scal(
    process: &Process,
    handle: Handle,
    len: i32,
    alpha: Address,
    x: Address,
    step: i32,
) -> Result {
    let session = process.handles.get::<Session>(handle).map_err(|_| Status::NotInitialized)?;
    require(len >= 0, Status::InvalidValue)?;
    if step != 1 {
        return Err(Failure::unsupported("a stride"));
    }
    let (kind, len, x) = (Type::F32, len as u32, pointer(x));
    let routine = Blas::Scal { kind, len, alpha: host_scalar(alpha, kind)?, x };
    Ok(session.0.run(process, Routine::Blas(routine)).await?)
}

egpusim_capi::unsupported! {
    Status::NotSupported;
    cublasSgbmv_v2
}
