//! The shared library's functions. It is loaded at run time, and not linked in, so that everything
//! in a process that uses the GPU sees one machine.
#![allow(unsafe_code, reason = "this is the C boundary")]
#![allow(non_snake_case, clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]

use std::ffi::{CStr, c_char};
use std::path::Path;

use pyo3::exceptions::{PyException, PyOSError, PyValueError};
use pyo3::prelude::*;

pub const NOT_READY: u32 = 600;
pub const TEXT_BYTES: usize = 2048;

/// Room for a string that the library writes.
pub type Text = [u8; TEXT_BYTES];

pyo3::create_exception!(
    cudabridge._native,
    CallError,
    PyException,
    "A C call failed. The arguments are its status, the root cause or nothing, and a message."
);

pub struct C(libloading::Library);

pub fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// What a function wrote to its one output.
pub fn output<T: Default>(call: impl FnOnce(&mut T) -> PyResult<()>) -> PyResult<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// Declares functions, each with what it returns in C and how that becomes a result.
macro_rules! functions {
    ($($c:ty => $rust:ty, by $convert:ident { $($name:ident($($argument:ident: $ty:ty),*);)* })*) => {
        impl C {$($(
            pub fn $name(&self, $($argument: $ty),*) -> PyResult<$rust> {
                let name = stringify!($name);
                // SAFETY: the signature is the library's own. Handles are checked there, and the
                // package's private layer passes only addresses of memory that it holds.
                let answer = unsafe {
                    let function = self.0.get::<unsafe extern "C" fn($($ty),*) -> $c>(name);
                    function.map_err(unusable)?($($argument),*)
                };
                self.$convert(name, answer)
            }
        )*)*}
    };
}

functions! {
    u32 => (), by check_status {
        cuInit(flags: u32);
        cuDeviceGetCount(count: &mut u32);
        cuDeviceGetName(name: &mut Text, capacity: u32, device: i32);
        cuDeviceGetAttribute(value: &mut i32, which: u32, device: i32);
        cuDeviceGetPCIBusId(id: &mut Text, capacity: u32, device: i32);
        cuCtxCreate_v2(context: &mut u64, flags: u32, device: i32);
        cuCtxDestroy_v2(context: u64);
        cuCtxPushCurrent_v2(context: u64);
        cuCtxPopCurrent_v2(context: &mut u64);
        cuCtxSynchronize();
        cuMemGetInfo_v2(free: &mut u64, total: &mut u64);
        cuMemAlloc_v2(address: &mut u64, bytes: u64);
        cuMemFreeAsync(address: u64, stream: u64);
        cuMemHostRegister_v2(address: u64, bytes: u64, flags: u32);
        cuMemHostUnregister(address: u64);
        cuMemcpy(to: u64, from: u64, bytes: u64);
        cuMemcpyAsync(to: u64, from: u64, bytes: u64, stream: u64);
        cuMemsetD8Async(address: u64, value: u8, bytes: u64, stream: u64);
        cuStreamCreate(stream: &mut u64, flags: u32);
        cuStreamDestroy_v2(stream: u64);
        cuStreamWaitEvent(stream: u64, event: u64, flags: u32);
        cuEventCreate(event: &mut u64, flags: u32);
        cuEventDestroy_v2(event: u64);
        cuEventRecord(event: u64, stream: u64);
        cuEventElapsedTime(millis: &mut f32, start: u64, end: u64);
        cuModuleLoadData(module: &mut u64, image: *const c_char);
        cuModuleGetFunction(function: &mut u64, module: u64, name: *const c_char);
        cuLaunchKernel(
            function: u64, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
            block_z: u32, shared_bytes: u32, stream: u64, each: usize, extra: &[usize; 5]
        );
        cublasCreate_v2(handle: &mut u64);
        cublasDestroy_v2(handle: u64);
        cublasSetStream_v2(handle: u64, stream: u64);
        cublasGemmStridedBatchedEx(
            handle: u64, transpose_a: u32, transpose_b: u32, m: i32, n: i32, k: i32, alpha: *const u8,
            a: u64, a_type: u32, lda: i32, a_stride: i64, b: u64, b_type: u32, ldb: i32, b_stride: i64,
            beta: *const u8, c: u64, c_type: u32, ldc: i32, c_stride: i64, batches: i32,
            compute_type: u32, algorithm: i32
        );
        nvmlInit_v2();
        nvmlShutdown();
        nvmlDeviceGetHandleByPciBusId_v2(id: &Text, device: &mut u64);
        nvmlDeviceGetUtilizationRates(device: u64, percentages: &mut [u32; 2]);
        nvmlDeviceGetTemperature(device: u64, sensor: u32, celsius: &mut u32);
    }
    u32 => bool, by check_readiness {
        cuStreamQuery(stream: u64);
        cuEventQuery(event: u64);
    }
    u32 => u32, by pass_on {
        egpusimIsAttached();
        egpusimTakeFailure(cause: &mut Text, message: &mut Text, capacity: usize);
    }
    f64 => f64, by pass_on {
        egpusimTime();
    }
    *const c_char => (), by check_refusal {
        egpusimReplaceMachine(scenario: *const c_char);
        egpusimInject(gpu: u32, kind: *const c_char, keys: *const *const c_char, count: usize);
        egpusimSleep(seconds: f64);
    }
}

fn unusable(error: libloading::Error) -> PyErr {
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
    PyOSError::new_err(format!("{error}{}", cause.unwrap_or_default()))
}

impl C {
    pub fn load(path: &Path) -> PyResult<Self> {
        // SAFETY: our library's constructor only registers handlers, and it is never unloaded.
        unsafe { libloading::Library::new(path) }.map(Self).map_err(unusable)
    }

    fn check_status(&self, call: &str, status: u32) -> PyResult<()> {
        if status == 0 {
            return Ok(());
        }
        let (mut cause, mut message) = ([0; TEXT_BYTES], [0; TEXT_BYTES]);
        let is_explained = self.egpusimTakeFailure(&mut cause, &mut message, TEXT_BYTES)? == status;
        if is_explained {
            return Err(CallError::new_err((status, text(&cause), text(&message))));
        }
        Err(CallError::new_err((0, String::new(), format!("{call} failed with status {status}"))))
    }

    fn check_readiness(&self, call: &str, status: u32) -> PyResult<bool> {
        if status == NOT_READY { Ok(false) } else { self.check_status(call, status).map(|()| true) }
    }

    fn check_refusal(&self, _: &str, why: *const c_char) -> PyResult<()> {
        if why.is_null() {
            return Ok(());
        }
        // SAFETY: the library keeps the string until this thread's next call.
        Err(PyValueError::new_err(unsafe { CStr::from_ptr(why) }.to_string_lossy().into_owned()))
    }

    fn pass_on<T>(&self, _: &str, answer: T) -> PyResult<T> {
        Ok(answer)
    }
}
