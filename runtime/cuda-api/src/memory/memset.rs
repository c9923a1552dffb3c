//! Memsets. Even those without `Async` in their name return early, unless they fill host memory.

use egpusim_cuda::{Code, Context, DevicePtr, Extent, Op, Result, require};
use egpusim_ffi::{Address, Handle, Process, c_struct, entry};

use crate::memcpy::Mode;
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

/// `rows` rows, each of `elements` copies of `pattern`.
async fn fill(
    process: &Process,
    (to, pitch): (Address, u64),
    pattern: &[u8],
    (elements, rows): (u64, u64),
    mode: Mode,
) -> Result<()> {
    let (context, stream) = process.stream(mode.stream()).await?;
    let value = pattern.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
    let fill = Fill { to, pitch, value, element_bytes: pattern.len() as u32, elements, rows };
    let done = context.enqueue(&stream, fill.op(process, &context)?).await?;
    if mode == Mode::Blocking && process.is_host_memory(fill.target(process)) {
        context.wait(&done).await?;
    }
    Ok(())
}

/// The four forms of a memset for one size of element, each with its C names.
macro_rules! memsets {
    ($module:ident: $value:ty as $element:ty, $line:tt, $line_on:tt, $rows:tt, $rows_on:tt) => {
        mod $module {
            use super::*;

            #[allow(clippy::unnecessary_cast, reason = "only the Runtime API passes a wider type")]
            fn pattern(value: $value) -> [u8; size_of::<$element>()] {
                (value as $element).to_le_bytes()
            }

            #[entry $line]
            async fn line(process: &Process, to: Address, value: $value, count: u64) -> Result<()> {
                fill(process, (to, 0), &pattern(value), (count, 1), Mode::Blocking).await
            }

            #[entry $line_on]
            async fn line_on(
                process: &Process,
                to: Address,
                value: $value,
                count: u64,
                stream: Handle,
            ) -> Result<()> {
                fill(process, (to, 0), &pattern(value), (count, 1), Mode::Async(stream)).await
            }

            #[entry $rows]
            async fn rows(
                process: &Process,
                to: Address,
                pitch: u64,
                value: $value,
                count: u64,
                rows: u64,
            ) -> Result<()> {
                fill(process, (to, pitch), &pattern(value), (count, rows), Mode::Blocking).await
            }

            #[entry $rows_on]
            async fn rows_on(
                process: &Process,
                to: Address,
                pitch: u64,
                value: $value,
                count: u64,
                rows: u64,
                stream: Handle,
            ) -> Result<()> {
                fill(process, (to, pitch), &pattern(value), (count, rows), Mode::Async(stream)).await
            }
        }
    };
}

memsets!(runtime: i32 as u8,
    (cudaMemset, _ptds), (cudaMemsetAsync, _ptsz),
    (cudaMemset2D, _ptds), (cudaMemset2DAsync, _ptsz));
memsets!(bytes: u8 as u8,
    (cuMemsetD8_v2, _ptds), (cuMemsetD8Async, _ptsz),
    (cuMemsetD2D8_v2, _ptds), (cuMemsetD2D8Async, _ptsz));
memsets!(halves: u16 as u16,
    (cuMemsetD16_v2, _ptds), (cuMemsetD16Async, _ptsz),
    (cuMemsetD2D16_v2, _ptds), (cuMemsetD2D16Async, _ptsz));
memsets!(words: u32 as u32,
    (cuMemsetD32_v2, _ptds), (cuMemsetD32Async, _ptsz),
    (cuMemsetD2D32_v2, _ptds), (cuMemsetD2D32Async, _ptsz));

async fn fill_slices(
    process: &Process,
    to: Pitched,
    value: u8,
    size: Triple,
    mode: Mode,
) -> Result<()> {
    require(size.z <= 1 || size.y <= to.rows)?;
    let slices = if size.x == 0 || size.y == 0 { 0 } else { size.z };
    for slice in 0..slices {
        let start = to.start + to.pitch.saturating_mul(to.rows).saturating_mul(slice);
        fill(process, (start, to.pitch), &[value], (size.x, size.y), mode).await?;
    }
    Ok(())
}

#[entry(cudaMemset3D, _ptds)]
async fn fill_volume(process: &Process, to: Pitched, value: i32, size: Triple) -> Result<()> {
    fill_slices(process, to, value as u8, size, Mode::Blocking).await
}

#[entry(cudaMemset3DAsync, _ptsz)]
async fn fill_volume_on(
    process: &Process,
    to: Pitched,
    value: i32,
    size: Triple,
    stream: Handle,
) -> Result<()> {
    fill_slices(process, to, value as u8, size, Mode::Async(stream)).await
}
