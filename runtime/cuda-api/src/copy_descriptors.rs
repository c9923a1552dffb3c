//! The structures that describe a 2D or 3D copy.

use std::rc::Rc;

use egpusim_cuda::{Code, Extent, Result};
use egpusim_ffi::{Address, Handle, In, Process, entry};

use crate::image::Array;
use crate::memory::{Pitched, Triple};
use crate::{Copy, Side, require};

const HOST: u32 = 1;
const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;
const ORIGIN: Triple = Triple { x: 0, y: 0, z: 0 };

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverPlace {
    kind: u32,
    host: Address,
    device: Address,
    array: Handle,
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

fn size_of_copy(copy: Copy) -> Triple {
    Triple { x: copy.extent.width, y: copy.extent.rows, z: copy.depth }
}

fn rows_in_slice(side: Side, copy: Copy) -> u64 {
    side.slice_pitch.checked_div(side.pitch).unwrap_or(0).max(copy.extent.rows)
}

impl DriverPlace {
    /// An array has its own pitch and rows.
    fn side(
        self,
        process: &Process,
        at: Triple,
        [pitch, rows]: [u64; 2],
        size: Triple,
    ) -> Result<Side> {
        match self.kind {
            HOST => side(self.host, at, pitch, rows, size),
            DEVICE | UNIFIED => side(self.device, at, pitch, rows, size),
            ARRAY => Array::get_for_driver(process, self.array)?.side(at, size),
            _ => Err(Code::InvalidValue.into()),
        }
    }
}

impl DriverCopy2D {
    fn copy(self, process: &Process) -> Result<Copy> {
        let size = Triple { x: self.width, y: self.rows, z: 1 };
        let side = |DriverSide2D { x, y, place, pitch }| {
            place.side(process, Triple { x, y, z: 0 }, [pitch, 0], size)
        };
        Ok(volume(side(self.to)?, side(self.from)?, size))
    }
}

impl DriverCopy3D {
    /// Describes `copy`.
    pub fn of(copy: Copy) -> Self {
        let side = |side: Side| DriverSide3D {
            at: ORIGIN,
            _level_of_detail: 0,
            place: DriverPlace {
                kind: if side.start.is_cuda() { DEVICE } else { HOST },
                host: side.start,
                device: side.start,
                array: Handle::NULL,
            },
            _context: Handle::NULL,
            pitch: side.pitch,
            rows: rows_in_slice(side, copy),
        };
        Self { from: side(copy.from), to: side(copy.to), size: size_of_copy(copy) }
    }

    /// The copy that it describes.
    pub fn copy(self, process: &Process) -> Result<Copy> {
        let side = |it: DriverSide3D| it.place.side(process, it.at, [it.pitch, it.rows], self.size);
        Ok(volume(side(self.to)?, side(self.from)?, self.size))
    }
}

impl RuntimeSide {
    fn array(self, process: &Process) -> Result<Option<Rc<Array>>> {
        if self.array == Handle::NULL {
            return Ok(None);
        }
        require(self.memory.start.is_null())?;
        Array::get(process, self.array).map(Some)
    }

    fn check_pitch(self, size: Triple) -> Result<()> {
        let is_too_tall = size.z > 1 && size.y > self.memory.rows;
        if is_too_tall || (size.x > self.memory.pitch && (size.y > 1 || size.z > 1)) {
            return Err(Code::InvalidPitchValue.into());
        }
        Ok(())
    }
}

/// With an array at either end, widths and positions at both count its elements. The documentation
/// says that a position in memory counts bytes, but NVIDIA's runtime does this.
fn runtime_volume(
    process: &Process,
    to: RuntimeSide,
    from: RuntimeSide,
    size: Triple,
) -> Result<Copy> {
    let arrays = [to.array(process)?, from.array(process)?];
    let mut units = arrays.iter().flatten().map(|array| array.element_bytes());
    let unit = units.next().unwrap_or(1);
    require(units.all(|other| other == unit))?;
    let in_bytes = |triple: Triple| Triple { x: triple.x.saturating_mul(unit), ..triple };
    let end = |it: RuntimeSide, array: &Option<Rc<Array>>| match array {
        Some(array) => array.side(in_bytes(it.at), in_bytes(size)),
        None => {
            it.check_pitch(size)?;
            let row_end = in_bytes(it.at).x.saturating_add(in_bytes(size).x);
            require(unit == 1 || it.memory.pitch == 0 || row_end <= it.memory.pitch)?;
            side(it.memory.start, in_bytes(it.at), it.memory.pitch, it.memory.rows, in_bytes(size))
        }
    };
    Ok(volume(end(to, &arrays[0])?, end(from, &arrays[1])?, in_bytes(size)))
}

impl RuntimeCopy3D {
    /// Describes `copy`.
    pub fn of(copy: Copy, process: &Process) -> Self {
        let side = |side: Side| {
            let (width, rows) = (copy.extent.width, rows_in_slice(side, copy));
            let memory = Pitched { start: side.start, pitch: side.pitch, width, rows };
            RuntimeSide { array: Handle::NULL, at: ORIGIN, memory }
        };
        let (size, kind) = (size_of_copy(copy), copy.kind(process));
        Self { from: side(copy.from), to: side(copy.to), size, kind }
    }

    /// The copy that it describes.
    pub fn copy(self, process: &Process) -> Result<Copy> {
        runtime_volume(process, self.to, self.from, self.size)?.of_kind(process, self.kind)
    }
}

impl RuntimePeerCopy3D {
    fn copy(self, process: &Process) -> Result<Copy> {
        process.ordinal(self.from_device).and(process.ordinal(self.to_device))?;
        runtime_volume(process, self.to, self.from, self.size)
    }
}

macro_rules! described {
    ($description:ty: $blocking:tt, $queued:tt) => {
        crate::copy_calls!($blocking, $queued, |process, copy: In<$description>| {
            copy.get()?.copy(process)?
        });
    };
}

described!(DriverCopy2D:
    (cuMemcpy2D_v2, cuMemcpy2D_v2_ptds, cuMemcpy2DUnaligned_v2, cuMemcpy2DUnaligned_v2_ptds),
    (cuMemcpy2DAsync_v2, cuMemcpy2DAsync_v2_ptsz));
described!(DriverCopy3D:
    (cuMemcpy3D_v2, cuMemcpy3D_v2_ptds, cuMemcpy3DPeer, cuMemcpy3DPeer_ptds),
    (cuMemcpy3DAsync_v2, cuMemcpy3DAsync_v2_ptsz, cuMemcpy3DPeerAsync, cuMemcpy3DPeerAsync_ptsz));
described!(RuntimeCopy3D:
    (cudaMemcpy3D, cudaMemcpy3D_ptds), (cudaMemcpy3DAsync, cudaMemcpy3DAsync_ptsz));
described!(RuntimePeerCopy3D:
    (cudaMemcpy3DPeer, cudaMemcpy3DPeer_ptds), (cudaMemcpy3DPeerAsync, cudaMemcpy3DPeerAsync_ptsz));
