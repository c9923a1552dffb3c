//! A cuBLAS handle, its modes, and what every call on one does.

use std::cell::Cell;
use std::rc::Rc;

use egpusim_cuda::require;
use egpusim_cuda_api::Copy;
use egpusim_ffi::{Address, Handle, Hint, Out, Process, Void, entry};
use egpusim_spec::routines::blas::Blas;
use egpusim_spec::routines::{Pointer, Routine, Scalar, Type};

use super::{Result, Status};
use crate::queue::{Queue, host_scalar, pointer};

/// Room for one of a routine's small operands, the largest of which is five doubles.
const SLOT_BYTES: u64 = 64;

#[derive(Default)]
struct Session {
    queue: Queue,
    pointer_mode: Cell<u32>,
    math_mode: Cell<u32>,
    atomics_mode: Cell<u32>,
    sm_count_target: Cell<u32>,
}

/// A call whose handle has been checked.
pub(super) struct Call<'a> {
    process: &'a Process,
    session: Rc<Session>,
    /// Whether its integers are 64 bits wide.
    pub is_wide: bool,
}

/// A small operand that lies where the pointer mode says.
#[derive(Clone, Copy)]
pub(super) struct Small<'a> {
    pub at: Void<'a>,
    pub bytes: usize,
    pub is_read: bool,
    pub is_written: bool,
}

impl<'a> Small<'a> {
    pub fn result(at: Void<'a>, bytes: usize) -> Self {
        Self { at, bytes, is_read: false, is_written: true }
    }

    pub fn updated(at: Void<'a>, bytes: usize) -> Self {
        Self { is_read: true, ..Self::result(at, bytes) }
    }
}

/// A factor that lies on the GPU, or else in the caller's memory.
pub(super) fn scalar(at: Void<'_>, kind: Type, is_on_gpu: bool) -> Result<Scalar> {
    require(!at.is_null())?;
    Ok(if is_on_gpu { Scalar::At(pointer(*at), kind) } else { host_scalar(at, kind)? })
}

impl<'a> Call<'a> {
    pub fn new(process: &'a Process, handle: Handle, is_wide: bool) -> Result<Self> {
        Ok(Self { process, session: session(process, handle)?, is_wide })
    }

    fn scalars_are_on_gpu(&self) -> bool {
        self.session.pointer_mode.get() == 1
    }

    /// Whether the math mode lets single precision use the tensor cores.
    pub fn allows_tf32(&self) -> bool {
        matches!(self.session.math_mode.get() & 0xf, 1 | 3)
    }

    pub fn scalar(&self, at: Void<'_>, kind: Type) -> Result<Scalar> {
        scalar(at, kind, self.scalars_are_on_gpu())
    }

    pub async fn run(&self, routine: impl Into<Blas>) -> Result {
        Ok(self.session.queue.run(self.process, Routine::Blas(routine.into())).await?)
    }

    /// Runs a routine on small operands. In the host pointer mode they cross the link, and the call
    /// waits for them.
    pub async fn run_with<const N: usize>(
        &self,
        operands: [Small<'_>; N],
        routine: impl FnOnce([Pointer; N]) -> Blas,
    ) -> Result {
        require(operands.iter().all(|operand| !operand.at.is_null()))?;
        if self.scalars_are_on_gpu() {
            return self.run(routine(operands.map(|operand| pointer(*operand.at)))).await;
        }
        let handle = self.session.queue.stream.get();
        let (context, stream) = self.process.stream(handle).await?;
        let scratch = context.allocate(N as u64 * SLOT_BYTES).await?;
        let slots: [_; N] = std::array::from_fn(|index| scratch + index as u64 * SLOT_BYTES);
        let outcome = async {
            for (operand, slot) in operands.iter().zip(slots).filter(|(it, _)| it.is_read) {
                Copy::line(Void::of_device(slot), operand.at, operand.bytes as u64)
                    .run_on(self.process, handle)
                    .await?;
            }
            self.run(routine(slots.map(|slot| Pointer(slot.0)))).await?;
            for (operand, slot) in operands.iter().zip(slots).filter(|(it, _)| it.is_written) {
                Copy::line(operand.at, Void::of_device(slot), operand.bytes as u64)
                    .run_on(self.process, handle)
                    .await?;
            }
            Result::Ok(context.synchronize_stream(&stream).await?)
        };
        let outcome = outcome.await;
        let freed = context.free_in_order(&stream, scratch).await;
        outcome.and(freed.map_err(Into::into))
    }
}

fn session(process: &Process, handle: Handle) -> Result<Rc<Session>> {
    Ok(process.handles.get(handle).map_err(|_| Status::NotInitialized)?)
}

#[entry(cublasCreate_v2, cublasLtCreate)]
async fn create(process: &Process, handle: Out<Handle>) -> Result {
    let handle = handle.required()?;
    let session = Session { queue: Queue::open(process).await?, ..Session::default() };
    Ok(handle.set(process.handles.insert(session))?)
}

#[entry(cublasDestroy_v2, cublasLtDestroy)]
async fn destroy(process: &Process, handle: Handle) -> Result {
    process.handles.remove::<Session>(handle).map_err(|_| Status::NotInitialized)?;
    Ok(())
}

#[entry(cublasSetStream_v2)]
async fn set_stream(process: &Process, handle: Handle, stream: Handle) -> Result {
    session(process, handle)?.queue.stream.set(stream);
    Ok(())
}

#[entry(cublasGetStream_v2)]
async fn stream(process: &Process, handle: Handle, to: Out<Handle>) -> Result {
    Ok(to.set(session(process, handle)?.queue.stream.get())?)
}

/// Routines need no workspace.
#[entry(cublasSetWorkspace_v2)]
async fn set_workspace(
    process: &Process,
    handle: Handle,
    _: Hint<Address>,
    _: Hint<usize>,
) -> Result {
    session(process, handle).map(drop)
}

macro_rules! modes {
    ($($field:ident below $count:expr, $set:ident, $get:ident;)*) => {$(
        const _: () = {
            #[entry($set)]
            async fn set(process: &Process, handle: Handle, mode: u32) -> Result {
                let session = session(process, handle)?;
                Ok(require(mode < $count)?).map(|()| session.$field.set(mode))
            }

            #[entry($get)]
            async fn get(process: &Process, handle: Handle, to: Out<u32>) -> Result {
                Ok(to.set(session(process, handle)?.$field.get())?)
            }
        };
    )*};
}

modes! {
    pointer_mode below 2, cublasSetPointerMode_v2, cublasGetPointerMode_v2;
    math_mode below 32, cublasSetMathMode, cublasGetMathMode;
    atomics_mode below 2, cublasSetAtomicsMode, cublasGetAtomicsMode;
    sm_count_target below 1 << 31, cublasSetSmCountTarget, cublasGetSmCountTarget;
}
