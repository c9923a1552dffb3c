//! A CUDA context of the package's own. It is current only during a call, so any thread can use it,
//! and other CUDA code in the process keeps its own.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::c::{C, output};

/// How long a wait goes without looking for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);

/// The keys of a launch's `extra` list.
const BUFFER: usize = 1;
const BUFFER_BYTES: usize = 2;
const END: usize = 0;

const DEFAULT_STREAM: u64 = 0;
const DEFAULT_ALGORITHM: i32 = -1;

#[pyclass(frozen, module = "cudabridge._native")]
pub struct Context(Arc<Shared>);

struct Shared {
    c: Arc<C>,
    handle: u64,
    /// Once it is set, the handles and addresses may be another's.
    has_ended: AtomicBool,
}

/// Something that a context holds until this is dropped. A finaliser in Python would swallow a
/// KeyboardInterrupt that arrived while it ran.
#[pyclass(frozen, module = "cudabridge._native")]
pub struct Resource {
    #[pyo3(get)]
    handle: u64,
    context: Arc<Shared>,
    release: fn(&C, u64) -> PyResult<()>,
    /// What must outlive it.
    _keeps: Option<Py<PyAny>>,
}

/// A matrix for cuBLAS: its address, type, leading dimension and the stride between batches.
type Matrix = (u64, u32, i32, i64);

impl Shared {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        calls: impl FnOnce(&C) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| {
            self.c.cuCtxPushCurrent_v2(self.handle)?;
            let result = calls(&self.c);
            let popped = self.c.cuCtxPopCurrent_v2(&mut 0);
            result.and_then(|value| popped.map(|()| value))
        })
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        if !self.context.has_ended.load(Ordering::Acquire) {
            // It fails only if the context has, which the next call reports.
            Python::try_attach(|py| _ = self.context.call(py, |c| (self.release)(c, self.handle)));
        }
    }
}

impl Context {
    pub fn new(c: Arc<C>, handle: u64) -> Self {
        Self(Arc::new(Shared { c, handle, has_ended: AtomicBool::new(false) }))
    }

    fn make(
        &self,
        py: Python<'_>,
        create: impl FnOnce(&C, &mut u64) -> PyResult<()> + Send,
        release: fn(&C, u64) -> PyResult<()>,
    ) -> PyResult<Resource> {
        let handle = self.0.call(py, |c| output(|handle| create(c, handle)))?;
        Ok(Resource { handle, context: self.0.clone(), release, _keeps: None })
    }

    /// Polls, since a blocking call could not be interrupted. Each query moves time on.
    fn wait(&self, py: Python<'_>, is_done: impl Fn(&C) -> PyResult<bool> + Sync) -> PyResult<()> {
        let poll_for_a_while = |c: &C| {
            let start = Instant::now();
            while start.elapsed() < SIGNAL_INTERVAL {
                if is_done(c)? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        while !self.0.call(py, poll_for_a_while)? {
            py.check_signals()?;
        }
        Ok(())
    }
}

/// cuBLAS's status hides a failure of the context, which is the better thing to report.
fn explained(c: &C, result: PyResult<()>) -> PyResult<()> {
    result.or_else(|error| c.cuCtxSynchronize().and(Err(error)))
}

#[pymethods]
impl Context {
    /// Stops its work and frees all that it holds.
    fn destroy(&self, py: Python<'_>) {
        if !self.0.has_ended.swap(true, Ordering::AcqRel) {
            // It fails only if the machine is gone, and the context with it.
            _ = py.detach(|| self.0.c.cuCtxDestroy_v2(self.0.handle));
        }
    }

    /// Forgets it without a call, as a forked child must.
    fn abandon(&self) {
        self.0.has_ended.store(true, Ordering::Release);
    }

    fn push(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.c.cuCtxPushCurrent_v2(self.0.handle))
    }

    fn pop(&self, py: Python<'_>) {
        _ = py.detach(|| self.0.c.cuCtxPopCurrent_v2(&mut 0));
    }

    fn memory(&self, py: Python<'_>) -> PyResult<(u64, u64)> {
        self.0.call(py, |c| output(|(free, total): &mut (u64, u64)| c.cuMemGetInfo_v2(free, total)))
    }

    fn allocate(&self, py: Python<'_>, bytes: u64) -> PyResult<Resource> {
        let free = |c: &C, address| c.cuMemFreeAsync(address, DEFAULT_STREAM);
        self.make(py, |c, address| c.cuMemAlloc_v2(address, bytes), free)
    }

    fn pin(&self, py: Python<'_>, start: u64, bytes: u64, owner: Py<PyAny>) -> PyResult<Resource> {
        self.0.call(py, |c| c.cuMemHostRegister_v2(start, bytes, 0))?;
        let (context, release) = (self.0.clone(), C::cuMemHostUnregister);
        Ok(Resource { handle: start, context, release, _keeps: Some(owner) })
    }

    fn copy(
        &self,
        py: Python<'_>,
        ends: [u64; 2],
        bytes: u64,
        stream: Option<u64>,
    ) -> PyResult<()> {
        let [to, from] = ends;
        self.0.call(py, |c| match stream {
            Some(stream) => c.cuMemcpyAsync(to, from, bytes, stream),
            None => c.cuMemcpy(to, from, bytes),
        })
    }

    fn clear(&self, py: Python<'_>, address: u64, bytes: u64, stream: u64) -> PyResult<()> {
        self.0.call(py, |c| c.cuMemsetD8Async(address, 0, bytes, stream))
    }

    fn create_stream(&self, py: Python<'_>) -> PyResult<Resource> {
        self.make(py, |c, stream| c.cuStreamCreate(stream, 0), C::cuStreamDestroy_v2)
    }

    fn record(&self, py: Python<'_>, stream: u64) -> PyResult<Resource> {
        let event = self.make(py, |c, event| c.cuEventCreate(event, 0), C::cuEventDestroy_v2)?;
        self.0.call(py, |c| c.cuEventRecord(event.handle, stream))?;
        Ok(event)
    }

    fn order_after(&self, py: Python<'_>, stream: u64, event: u64) -> PyResult<()> {
        self.0.call(py, |c| c.cuStreamWaitEvent(stream, event, 0))
    }

    fn elapsed_ms(&self, py: Python<'_>, start: u64, end: u64) -> PyResult<f32> {
        self.0.call(py, |c| output(|millis| c.cuEventElapsedTime(millis, start, end)))
    }

    fn wait_for_stream(&self, py: Python<'_>, stream: u64) -> PyResult<()> {
        self.wait(py, |c| c.cuStreamQuery(stream))
    }

    fn wait_for_event(&self, py: Python<'_>, event: u64) -> PyResult<()> {
        self.wait(py, |c| c.cuEventQuery(event))
    }

    fn load(&self, py: Python<'_>, ptx: &str) -> PyResult<u64> {
        let ptx = CString::new(ptx)?;
        self.0.call(py, |c| output(|module| c.cuModuleLoadData(module, ptx.as_ptr())))
    }

    fn function(&self, py: Python<'_>, module: u64, name: &str) -> PyResult<u64> {
        let name = CString::new(name)?;
        self.0.call(py, |c| output(|it| c.cuModuleGetFunction(it, module, name.as_ptr())))
    }

    fn launch(
        &self,
        py: Python<'_>,
        function: u64,
        shape: ([u32; 3], [u32; 3], u32),
        arguments: &[u8],
        stream: u64,
    ) -> PyResult<()> {
        let ([gx, gy, gz], [bx, by, bz], shared_bytes) = shape;
        self.0.call(py, |c| {
            let (start, len) = (arguments.as_ptr(), arguments.len());
            let extra = [BUFFER, start as usize, BUFFER_BYTES, &raw const len as usize, END];
            c.cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, 0, &extra)
        })
    }

    fn create_blas(&self, py: Python<'_>, stream: u64) -> PyResult<Resource> {
        let blas =
            self.make(py, |c, it| explained(c, c.cublasCreate_v2(it)), C::cublasDestroy_v2)?;
        self.0.call(py, |c| explained(c, c.cublasSetStream_v2(blas.handle, stream)))?;
        Ok(blas)
    }

    /// Column-major. `factors` are alpha and beta, as bytes of the compute type.
    fn gemm(
        &self,
        py: Python<'_>,
        blas: u64,
        sizes: [i32; 4],
        modes: [u32; 3],
        factors: [[u8; 8]; 2],
        matrices: [Matrix; 3],
    ) -> PyResult<()> {
        let ([m, n, k, batches], [flip_a, flip_b, compute], [a, b, out]) = (sizes, modes, matrices);
        self.0.call(py, |c| {
            let [alpha, beta] = factors.each_ref().map(|bytes| bytes.as_ptr());
            #[rustfmt::skip]
            let result = c.cublasGemmStridedBatchedEx(
                blas, flip_a, flip_b, m, n, k, alpha, a.0, a.1, a.2, a.3, b.0, b.1, b.2, b.3,
                beta, out.0, out.1, out.2, out.3, batches, compute, DEFAULT_ALGORITHM,
            );
            explained(c, result)
        })
    }
}
