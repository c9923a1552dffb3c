//! Memsets. Even those without `Async` in their name return early, unless they fill host memory.

use egpusim_cuda::{Code, Context, DevicePtr, Extent, Op, Result, require};
use egpusim_ffi::{Address, Handle, Process, c_struct, entry};

use crate::memory::{Pitched, Triple};

/// A memset, as `cudaMemsetParams` and `CUDA_MEMSET_NODE_PARAMS` give one.
#[c_struct]
#[derive(Debug)]
pub struct Fill {
    to: Address,
    pitch: u64,
    value: u32,
    element_bytes: u32,
    elements: u64,
    rows: u64,
}

impl Fill {
    /// The work, with this as its note.
    pub fn op(self, process: &Process, context: &Context) -> Result<Op> {
        let Self { pitch, value, element_bytes, elements, rows, .. } = self;
        let width = elements.checked_mul(element_bytes.into()).ok_or(Code::InvalidValue)?;
        require(matches!(element_bytes, 1 | 2 | 4) && (rows <= 1 || width <= pitch))?;
        let (pattern, pitch) = (value.to_le_bytes(), if rows > 1 { pitch } else { 0 });
        let (pattern, extent) = (&pattern[..element_bytes as usize], Extent { width, rows });
        Ok(Op::fill(context, self.target(process), pitch, pattern, extent)?.with_note(self))
    }

    fn target(self, process: &Process) -> DevicePtr {
        process.alias_of(self.to, 0).unwrap_or(self.to.on_device())
    }
}

/// `rows` rows, each of `elements` copies of the low bytes of `value`.
#[entry(cudaMemset2D(1), cuMemsetD2D32_v2(4), _ptds; stream = None)]
#[entry(cudaMemset2DAsync(1), cuMemsetD2D32Async(4), _ptsz)]
#[entry(cudaMemset(1), cuMemsetD32_v2(4), _ptds; pitch = 0, rows = 1, stream = None)]
#[entry(cudaMemsetAsync(1), cuMemsetD32Async(4), _ptsz; pitch = 0, rows = 1)]
async fn fill(
    process: &Process,
    element_bytes: u32,
    to: Address,
    pitch: u64,
    value: u32,
    elements: u64,
    rows: u64,
    stream: Option<Handle>,
) -> Result {
    let (context, queue) = process.stream(stream.unwrap_or_default()).await?;
    let value = value & u32::MAX >> (32 - 8 * element_bytes);
    let fill = Fill { to, pitch, value, element_bytes, elements, rows };
    let done = context.enqueue(&queue, fill.op(process, &context)?).await?;
    if stream.is_none() && process.is_host_memory(fill.target(process)) {
        context.wait(&done).await?;
    }
    Ok(())
}

#[entry(cuMemsetD2D8_v2, _ptds; stream = None)]
#[entry(cuMemsetD2D8Async, _ptsz)]
#[entry(cuMemsetD8_v2, _ptds; pitch = 0, rows = 1, stream = None)]
#[entry(cuMemsetD8Async, _ptsz; pitch = 0, rows = 1)]
async fn fill_bytes(
    process: &Process,
    to: Address,
    pitch: u64,
    (value, elements): (u8, u64),
    rows: u64,
    stream: Option<Handle>,
) -> Result {
    fill(process, 1, to, pitch, value.into(), elements, rows, stream).await
}

#[entry(cuMemsetD2D16_v2, _ptds; stream = None)]
#[entry(cuMemsetD2D16Async, _ptsz)]
#[entry(cuMemsetD16_v2, _ptds; pitch = 0, rows = 1, stream = None)]
#[entry(cuMemsetD16Async, _ptsz; pitch = 0, rows = 1)]
async fn fill_halves(
    process: &Process,
    to: Address,
    pitch: u64,
    (value, elements): (u16, u64),
    rows: u64,
    stream: Option<Handle>,
) -> Result {
    fill(process, 2, to, pitch, value.into(), elements, rows, stream).await
}

#[entry(cudaMemset3D, _ptds; on = None)]
#[entry(cudaMemset3DAsync, _ptsz)]
async fn fill_3d(
    process: &Process,
    to: Pitched,
    value: u32,
    size: Triple,
    on: Option<Handle>,
) -> Result {
    require(size.z <= 1 || size.y <= to.rows)?;
    let slices = if size.x == 0 || size.y == 0 { 0 } else { size.z };
    for slice in 0..slices {
        let start = to.start + to.pitch.saturating_mul(to.rows).saturating_mul(slice);
        fill(process, 1, start, to.pitch, value, size.x, size.y, on).await?;
    }
    Ok(())
}
