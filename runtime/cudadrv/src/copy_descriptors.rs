//! The structures that describe a 2D or 3D copy. CUDA arrays are left out.

use egpusim_capi::{Address, Handle, In, Process, entry};
use egpusim_cuda::{Code, Error, Extent, Result};

use crate::memory::{Pitched, Triple};
use crate::{Copy, Side, require};

const HOST: u32 = 1;
const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverPlace {
    kind: u32,
    host: Address,
    device: Address,
    _array: Handle,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverSide2D {
    x: u64,
    y: u64,
    place: DriverPlace,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct DriverCopy2D {
    from: DriverSide2D,
    to: DriverSide2D,
    width: u64,
    rows: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverSide3D {
    at: Triple,
    _level_of_detail: u64,
    place: DriverPlace,
    _context: Handle,
    pitch: u64,
    rows: u64,
}

/// `CUDA_MEMCPY3D`, or `CUDA_MEMCPY3D_PEER`, which is laid out alike.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DriverCopy3D {
    from: DriverSide3D,
    to: DriverSide3D,
    size: Triple,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct RuntimeSide {
    array: Handle,
    at: Triple,
    memory: Pitched,
}

/// `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RuntimeCopy3D {
    from: RuntimeSide,
    to: RuntimeSide,
    size: Triple,
    kind: u32,
}

/// `cudaMemcpy3DPeerParms`.
#[derive(Clone, Copy)]
#[repr(C)]
struct RuntimePeerCopy3D {
    from: RuntimeSide,
    from_device: i32,
    to: RuntimeSide,
    to_device: i32,
    size: Triple,
}

fn no_arrays() -> Error {
    Code::NotSupported.because("there are no CUDA arrays")
}

/// The side that starts at `at` in a volume with this pitch and this many rows in a slice.
fn side(origin: Address, at: Triple, pitch: u64, rows: u64, size: Triple) -> Result<Side> {
    // The Driver API takes no pitch to mean rows with no gaps.
    let pitch = if pitch == 0 { at.x.saturating_add(size.x) } else { pitch };
    let is_one_row = size.y <= 1 && size.z <= 1 && at.y == 0 && at.z == 0;
    require(is_one_row || at.x.saturating_add(size.x) <= pitch)?;
    require((size.z <= 1 && at.z == 0) || at.y.saturating_add(size.y) <= rows)?;
    let slice_pitch = pitch.saturating_mul(rows);
    let offsets = [at.x, at.y.saturating_mul(pitch), at.z.saturating_mul(slice_pitch)];
    let offset = offsets.into_iter().try_fold(0, u64::checked_add).ok_or(Code::InvalidValue)?;
    Ok(Side { start: origin + offset, pitch, slice_pitch })
}

fn volume(to: Side, from: Side, size: Triple) -> Copy {
    Copy { to, from, extent: Extent { width: size.x, rows: size.y }, depth: size.z }
}

impl DriverPlace {
    fn address(self) -> Result<Address> {
        match self.kind {
            HOST => Ok(self.host),
            DEVICE | UNIFIED => Ok(self.device),
            ARRAY => Err(no_arrays()),
            _ => Err(Code::InvalidValue.into()),
        }
    }
}

impl DriverCopy2D {
    fn copy(self) -> Result<Copy> {
        let size = Triple { x: self.width, y: self.rows, z: 1 };
        let side = |DriverSide2D { x, y, place, pitch }| {
            side(place.address()?, Triple { x, y, z: 0 }, pitch, 0, size)
        };
        Ok(volume(side(self.to)?, side(self.from)?, size))
    }
}

impl DriverCopy3D {
    /// The copy that it describes.
    pub fn copy(self) -> Result<Copy> {
        let side =
            |it: DriverSide3D| side(it.place.address()?, it.at, it.pitch, it.rows, self.size);
        Ok(volume(side(self.to)?, side(self.from)?, self.size))
    }
}

impl RuntimeSide {
    fn side(self, size: Triple) -> Result<Side> {
        let Self { array, at, memory } = self;
        if array != Handle::NULL {
            return Err(no_arrays());
        }
        let is_too_tall = size.z > 1 && size.y > memory.rows;
        if is_too_tall || (size.x > memory.pitch && (size.y > 1 || size.z > 1)) {
            return Err(Code::InvalidPitchValue.into());
        }
        side(memory.start, at, memory.pitch, memory.rows, size)
    }
}

impl RuntimeCopy3D {
    /// The copy that it describes.
    pub fn copy(self, process: &Process) -> Result<Copy> {
        let Self { from, to, size, kind } = self;
        volume(to.side(size)?, from.side(size)?, size).of_kind(process, kind)
    }
}

impl RuntimePeerCopy3D {
    fn copy(self, process: &Process) -> Result<Copy> {
        process.ordinal(self.from_device).and(process.ordinal(self.to_device))?;
        Ok(volume(self.to.side(self.size)?, self.from.side(self.size)?, self.size))
    }
}

#[entry(cuMemcpy2D_v2, cuMemcpy2D_v2_ptds, cuMemcpy2DUnaligned_v2, cuMemcpy2DUnaligned_v2_ptds)]
async fn copy_2d(process: &Process, copy: In<DriverCopy2D>) -> Result<()> {
    copy.get()?.copy()?.run(process).await
}

#[entry(cuMemcpy2DAsync_v2, cuMemcpy2DAsync_v2_ptsz)]
async fn copy_2d_on(process: &Process, copy: In<DriverCopy2D>, stream: Handle) -> Result<()> {
    copy.get()?.copy()?.run_on(process, stream).await
}

#[entry(cuMemcpy3D_v2, cuMemcpy3D_v2_ptds, cuMemcpy3DPeer, cuMemcpy3DPeer_ptds)]
async fn copy_3d(process: &Process, copy: In<DriverCopy3D>) -> Result<()> {
    copy.get()?.copy()?.run(process).await
}

#[entry(cuMemcpy3DAsync_v2, cuMemcpy3DAsync_v2_ptsz, cuMemcpy3DPeerAsync, cuMemcpy3DPeerAsync_ptsz)]
async fn copy_3d_on(process: &Process, copy: In<DriverCopy3D>, stream: Handle) -> Result<()> {
    copy.get()?.copy()?.run_on(process, stream).await
}

#[entry(cudaMemcpy3D, cudaMemcpy3D_ptds)]
async fn copy_volume(process: &Process, copy: In<RuntimeCopy3D>) -> Result<()> {
    copy.get()?.copy(process)?.run(process).await
}

#[entry(cudaMemcpy3DAsync, cudaMemcpy3DAsync_ptsz)]
async fn copy_volume_on(process: &Process, copy: In<RuntimeCopy3D>, stream: Handle) -> Result<()> {
    copy.get()?.copy(process)?.run_on(process, stream).await
}

#[entry(cudaMemcpy3DPeer, cudaMemcpy3DPeer_ptds)]
async fn copy_peer_volume(process: &Process, copy: In<RuntimePeerCopy3D>) -> Result<()> {
    copy.get()?.copy(process)?.run(process).await
}

#[entry(cudaMemcpy3DPeerAsync, cudaMemcpy3DPeerAsync_ptsz)]
async fn copy_peer_volume_on(
    process: &Process,
    copy: In<RuntimePeerCopy3D>,
    stream: Handle,
) -> Result<()> {
    copy.get()?.copy(process)?.run_on(process, stream).await
}
