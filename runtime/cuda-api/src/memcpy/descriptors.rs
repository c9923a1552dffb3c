//! The structures that describe a 2D or 3D copy.

use std::rc::Rc;

use egpusim_cuda::{Code, Extent, Result, require};
use egpusim_ffi::{Handle, In, Process, Void, c_struct, entry};

use crate::memory::{Pitched, Triple};
use crate::nvidia::*;
use crate::texture::Array;
use crate::{Copy, Side};

const ORIGIN: Triple = Triple { x: 0, y: 0, z: 0 };

#[c_struct]
struct DriverPlace<'a> {
    kind: u32,
    host: Void<'a>,
    device: Void<'a>,
    array: Handle,
}

#[c_struct]
struct DriverSide2D<'a> {
    x: u64,
    y: u64,
    place: DriverPlace<'a>,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[c_struct]
struct DriverCopy2D<'a> {
    from: DriverSide2D<'a>,
    to: DriverSide2D<'a>,
    width: u64,
    rows: u64,
}

#[c_struct]
struct DriverSide3D<'a> {
    at: Triple,
    level_of_detail: u64,
    place: DriverPlace<'a>,
    _context: Handle,
    pitch: u64,
    rows: u64,
}

/// `CUDA_MEMCPY3D`, or `CUDA_MEMCPY3D_PEER`, which is laid out alike.
#[c_struct]
pub struct DriverCopy3D<'a> {
    from: DriverSide3D<'a>,
    to: DriverSide3D<'a>,
    size: Triple,
}

#[c_struct]
struct RuntimeSide<'a> {
    array: Handle,
    at: Triple,
    memory: Pitched<Void<'a>>,
}

/// `cudaMemcpy3DParms`.
#[c_struct]
pub struct RuntimeCopy3D<'a> {
    from: RuntimeSide<'a>,
    to: RuntimeSide<'a>,
    size: Triple,
    kind: u32,
}

/// `cudaMemcpy3DPeerParms`.
#[c_struct]
struct RuntimePeerCopy3D<'a> {
    from: RuntimeSide<'a>,
    from_device: i32,
    to: RuntimeSide<'a>,
    to_device: i32,
    size: Triple,
}

/// The side that starts at `at` in a volume with this pitch and this many rows in a slice.
fn side<'a>(origin: Void<'a>, at: Triple, pitch: u64, rows: u64, size: Triple) -> Result<Side<'a>> {
    // The Driver API takes no pitch to mean rows with no gaps.
    let pitch = if pitch == 0 { at.x.saturating_add(size.x) } else { pitch };
    let is_one_row = size.y <= 1 && size.z <= 1 && at.y == 0 && at.z == 0;
    require(is_one_row || at.x.saturating_add(size.x) <= pitch)?;
    require((size.z <= 1 && at.z == 0) || at.y.saturating_add(size.y) <= rows)?;
    let slice_pitch = pitch.saturating_mul(rows);
    let offsets = [at.x, at.y.saturating_mul(pitch), at.z.saturating_mul(slice_pitch)];
    let offset = offsets.into_iter().try_fold(0, u64::checked_add).ok_or(Code::InvalidValue)?;
    Ok(Side { start: origin.offset(offset), pitch, slice_pitch })
}

fn volume<'a>(to: Side<'a>, from: Side<'a>, size: Triple) -> Copy<'a> {
    Copy { to, from, extent: Extent { width: size.x, rows: size.y }, depth: size.z }
}

fn size_of_copy(copy: Copy) -> Triple {
    Triple { x: copy.extent.width, y: copy.extent.rows, z: copy.depth }
}

fn rows_in_slice(side: Side, copy: Copy) -> u64 {
    side.slice_pitch.checked_div(side.pitch).unwrap_or(0).max(copy.extent.rows)
}

impl<'a> DriverPlace<'a> {
    /// An array has its own pitch and rows.
    fn side(
        self,
        process: &Process,
        at: Triple,
        steps: [u64; 2],
        size: Triple,
    ) -> Result<Side<'a>> {
        let [pitch, rows] = steps;
        match self.kind {
            CU_MEMORYTYPE_HOST => side(self.host, at, pitch, rows, size),
            CU_MEMORYTYPE_DEVICE | CU_MEMORYTYPE_UNIFIED => {
                side(self.device, at, pitch, rows, size)
            }
            CU_MEMORYTYPE_ARRAY => Array::get_for_driver(process, self.array)?.side(at, size),
            _ => Err(Code::InvalidValue.into()),
        }
    }
}

impl<'a> DriverCopy3D<'a> {
    /// Describes `copy`.
    pub fn of(copy: Copy<'a>) -> Self {
        let side = |side: Side<'a>| DriverSide3D {
            at: ORIGIN,
            level_of_detail: 0,
            place: DriverPlace {
                kind: if side.start.is_cuda() { CU_MEMORYTYPE_DEVICE } else { CU_MEMORYTYPE_HOST },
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
    pub fn copy(self, process: &Process) -> Result<Copy<'a>> {
        require(self.from.level_of_detail == 0 && self.to.level_of_detail == 0)?;
        let side =
            |it: DriverSide3D<'a>| it.place.side(process, it.at, [it.pitch, it.rows], self.size);
        Ok(volume(side(self.to)?, side(self.from)?, self.size))
    }
}

impl<'a> RuntimeSide<'a> {
    fn array(self, process: &Process) -> Result<Option<Rc<Array>>> {
        if self.array == Handle::NULL {
            return Ok(None);
        }
        require(self.memory.start.is_null())?;
        Array::get(process, self.array).map(Some)
    }

    fn check_pitch(self, size: Triple) -> Result {
        let is_too_tall = size.z > 1 && size.y > self.memory.rows;
        if is_too_tall || (size.x > self.memory.pitch && (size.y > 1 || size.z > 1)) {
            return Err(Code::InvalidPitchValue.into());
        }
        Ok(())
    }
}

/// With an array at either end, widths and positions at both count its elements. The documentation
/// says that a position in memory counts bytes, but NVIDIA's runtime does this.
fn runtime_volume<'a>(
    process: &Process,
    to: RuntimeSide<'a>,
    from: RuntimeSide<'a>,
    size: Triple,
) -> Result<Copy<'a>> {
    let arrays = [to.array(process)?, from.array(process)?];
    let mut units = arrays.iter().flatten().map(|array| array.element_bytes());
    let unit = units.next().unwrap_or(1);
    require(units.all(|other| other == unit))?;
    let in_bytes = |triple: Triple| Triple { x: triple.x.saturating_mul(unit), ..triple };
    let end = |it: RuntimeSide<'a>, array: &Option<Rc<Array>>| match array {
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

impl<'a> RuntimeCopy3D<'a> {
    /// Describes `copy`.
    pub fn of(copy: Copy<'a>, process: &Process) -> Self {
        let side = |side: Side<'a>| {
            let (width, rows) = (copy.extent.width, rows_in_slice(side, copy));
            let memory = Pitched { start: side.start, pitch: side.pitch, width, rows };
            RuntimeSide { array: Handle::NULL, at: ORIGIN, memory }
        };
        let (size, kind) = (size_of_copy(copy), copy.kind(process));
        Self { from: side(copy.from), to: side(copy.to), size, kind }
    }

    /// The copy that it describes.
    pub fn copy(self, process: &Process) -> Result<Copy<'a>> {
        runtime_volume(process, self.to, self.from, self.size)?.of_kind(process, self.kind)
    }
}

#[entry(cuMemcpy2D_v2, cuMemcpy2DUnaligned_v2, _ptds; stream = None)]
#[entry(cuMemcpy2DAsync_v2, _ptsz)]
async fn flat(process: &Process, copy: In<DriverCopy2D<'_>>, stream: Option<Handle>) -> Result {
    let DriverCopy2D { from, to, width, rows } = copy.get()?;
    let size = Triple { x: width, y: rows, z: 1 };
    let side = |DriverSide2D { x, y, place, pitch }| {
        place.side(process, Triple { x, y, z: 0 }, [pitch, 0], size)
    };
    volume(side(to)?, side(from)?, size).run(process, stream).await
}

#[entry(cuMemcpy3D_v2, cuMemcpy3DPeer, _ptds; stream = None)]
#[entry(cuMemcpy3DAsync_v2, cuMemcpy3DPeerAsync, _ptsz)]
async fn driver(process: &Process, copy: In<DriverCopy3D<'_>>, stream: Option<Handle>) -> Result {
    copy.get()?.copy(process)?.run(process, stream).await
}

#[entry(cudaMemcpy3D, _ptds; stream = None)]
#[entry(cudaMemcpy3DAsync, _ptsz)]
async fn runtime(process: &Process, copy: In<RuntimeCopy3D<'_>>, stream: Option<Handle>) -> Result {
    copy.get()?.copy(process)?.run(process, stream).await
}

#[entry(cudaMemcpy3DPeer, _ptds; stream = None)]
#[entry(cudaMemcpy3DPeerAsync, _ptsz)]
async fn peer(process: &Process, it: In<RuntimePeerCopy3D<'_>>, stream: Option<Handle>) -> Result {
    let RuntimePeerCopy3D { from, from_device, to, to_device, size } = it.get()?;
    process.ordinal(from_device).and(process.ordinal(to_device))?;
    runtime_volume(process, to, from, size)?.run(process, stream).await
}
