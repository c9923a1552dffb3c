//! Virtual memory management: reserved addresses, and VRAM that is mapped at them.
//!
//! The driver has no VRAM without an address, so an allocation that is not open at a mapping lives
//! at one of its own, and its bytes move with it. It can be open at only one mapping at a time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use egpusim_cuda::{Code, Context, DevicePtr, Lease, Result};
use egpusim_driver::gpu::{LARGE_PAGE_BYTES, PAGE_BYTES};
use egpusim_ffi::{Address, Handle, In, Out, Process, entry};

use crate::memory::Location;
use crate::pool::{Access, READ_WRITE, device_for};
use crate::{check_flags, context_on, pool_memory, require};

/// `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    kind: u32,
    export_kinds: u32,
    place: Location,
    _hints: [u64; 2],
}

/// What a `CUmemGenericAllocationHandle` stands for.
struct Physical {
    context: Context,
    bytes: u64,
    properties: Properties,
    /// The program's, and one for each mapping.
    references: Cell<u64>,
    /// Where it lives, unless that is at a mapping.
    home: Cell<Option<DevicePtr>>,
    has_contents: Cell<bool>,
}

struct Mapping {
    handle: Handle,
    physical: Rc<Physical>,
    address: DevicePtr,
    is_open: Cell<bool>,
}

#[derive(Default)]
struct Layout {
    /// By the address that the program was given, with its size.
    reservations: RefCell<BTreeMap<u64, (u64, Lease)>>,
    mappings: RefCell<BTreeMap<u64, Rc<Mapping>>>,
}

impl Layout {
    fn overlapping(&self, range: Range<u64>) -> Vec<Rc<Mapping>> {
        let mappings = self.mappings.borrow();
        let before_end = mappings.range(..range.end).map(|(_, mapping)| mapping.clone());
        before_end.rev().take_while(|it| it.address.0 + it.physical.bytes > range.start).collect()
    }

    /// The mappings that make up just these bytes.
    fn tiling(&self, start: u64, bytes: u64) -> Result<Vec<Rc<Mapping>>> {
        let mappings = self.overlapping(start..start.saturating_add(bytes));
        let total: u64 = mappings.iter().map(|it| it.physical.bytes).sum();
        let first = mappings.last().filter(|it| it.address.0 == start);
        let last = mappings.first().filter(|it| it.address.0 + it.physical.bytes - start == bytes);
        require(first.and(last).is_some() && total == bytes).map(|()| mappings)
    }

    fn at(&self, address: u64) -> Result<Rc<Mapping>> {
        self.overlapping(address..address.saturating_add(1)).pop().ok_or(Code::InvalidValue.into())
    }
}

impl Physical {
    async fn move_contents(&self, to: DevicePtr, from: DevicePtr) -> Result<()> {
        let stream = self.context.create_stream().await?;
        self.context.copy(&stream, to, from, self.bytes).await?;
        self.context.wait(&stream.tail()).await
    }
}

impl Mapping {
    async fn open(&self) -> Result<()> {
        let physical = &self.physical;
        let home = physical.home.get().ok_or_else(|| {
            Code::NotSupported.because("an allocation can be open at only one mapping at a time")
        })?;
        let moves = physical.has_contents.get();
        if moves {
            physical.context.map(self.address, physical.bytes).await?;
            physical.move_contents(self.address, home).await?;
        }
        physical.home.take();
        physical.context.free_unused(home).await;
        if !moves {
            physical.context.map(self.address, physical.bytes).await?;
        }
        physical.has_contents.set(true);
        self.is_open.set(true);
        Ok(())
    }

    async fn close(&self, process: &Process, keeps_contents: bool) -> Result<()> {
        let physical = &self.physical;
        if keeps_contents {
            physical.context.synchronize().await?;
            let home =
                pool_memory::allocate_anew(process, &physical.context, physical.bytes).await?;
            physical.move_contents(home, self.address).await?;
            physical.home.set(Some(home));
        }
        self.is_open.set(false);
        physical.context.unmap(self.address).await
    }
}

fn physical(process: &Process, handle: Handle) -> Result<Rc<Physical>> {
    process.handles.get(handle).map_err(|_| Code::InvalidValue.into())
}

#[entry(cuMemGetAllocationGranularity)]
async fn granularity(
    process: &Process,
    bytes: Out<u64>,
    properties: In<Properties>,
    which: u32,
) -> Result<()> {
    properties.get()?.place.device(process)?;
    check_flags(which, 1)?;
    bytes.set(LARGE_PAGE_BYTES)
}

/// The address that the program would like is only a hint, and is not followed.
#[entry(cuMemAddressReserve)]
async fn reserve(
    process: &Process,
    out: Out<u64>,
    bytes: u64,
    alignment: u64,
    _wanted: u64,
    flags: u64,
) -> Result<()> {
    require(
        bytes > 0 && bytes.is_multiple_of(PAGE_BYTES) && alignment.count_ones() <= 1 && flags == 0,
    )?;
    let (out, alignment) = (out.required()?, alignment.max(LARGE_PAGE_BYTES));
    let lease = process.runtime().reserve(bytes.saturating_add(alignment))?;
    let start = lease.range().start.next_multiple_of(alignment);
    process.extension::<Layout>().reservations.borrow_mut().insert(start, (bytes, lease));
    out.set(start)
}

#[entry(cuMemAddressFree)]
async fn give_back(process: &Process, start: u64, bytes: u64) -> Result<()> {
    let layout = process.extension::<Layout>();
    require(layout.reservations.borrow().get(&start).is_some_and(|it| it.0 == bytes))?;
    require(layout.overlapping(start..start + bytes).is_empty())?;
    layout.reservations.borrow_mut().remove(&start);
    Ok(())
}

#[entry(cuMemCreate)]
async fn create(
    process: &Process,
    out: Out<Handle>,
    bytes: u64,
    properties: In<Properties>,
    flags: u64,
) -> Result<()> {
    let (out, properties) = (out.required()?, properties.get()?);
    require(bytes > 0 && bytes.is_multiple_of(LARGE_PAGE_BYTES) && flags == 0)?;
    let device = device_for(process, properties.kind, properties.export_kinds, properties.place)?;
    let context = context_on(process, device).await?;
    let home = Some(pool_memory::allocate_anew(process, &context, bytes).await?).into();
    let (references, has_contents) = (1.into(), false.into());
    out.set(process.handles.insert(Physical {
        context,
        bytes,
        properties,
        references,
        home,
        has_contents,
    }))
}

#[entry(cuMemRelease)]
async fn release(process: &Process, handle: Handle) -> Result<()> {
    let physical = physical(process, handle)?;
    physical.references.update(|count| count - 1);
    if physical.references.get() == 0 {
        process.handles.remove::<Physical>(handle)?;
        if let Some(home) = physical.home.take() {
            physical.context.free_unused(home).await;
        }
    }
    Ok(())
}

#[entry(cuMemRetainAllocationHandle)]
async fn retain(process: &Process, out: Out<Handle>, address: Address) -> Result<()> {
    let (out, mapping) = (out.required()?, process.extension::<Layout>().at(address.value())?);
    physical(process, mapping.handle)?.references.update(|count| count + 1);
    out.set(mapping.handle)
}

#[entry(cuMemGetAllocationPropertiesFromHandle)]
async fn describe(process: &Process, out: Out<Properties>, handle: Handle) -> Result<()> {
    out.set(physical(process, handle)?.properties)
}

#[entry(cuMemMap)]
async fn map(
    process: &Process,
    start: u64,
    bytes: u64,
    offset: u64,
    handle: Handle,
    flags: u64,
) -> Result<()> {
    let (layout, physical) = (process.extension::<Layout>(), physical(process, handle)?);
    require(start.is_multiple_of(LARGE_PAGE_BYTES) && flags == 0)?;
    if offset != 0 || bytes != physical.bytes {
        return Err(Code::NotSupported.because("only the whole of an allocation can be mapped"));
    }
    let room =
        layout.reservations.borrow().range(..=start).next_back().map(|(first, it)| first + it.0);
    require(room.is_some_and(|end| start.saturating_add(bytes) <= end))?;
    require(layout.overlapping(start..start + bytes).is_empty())?;
    physical.references.update(|count| count + 1);
    let mapping = Mapping { handle, physical, address: DevicePtr(start), is_open: false.into() };
    layout.mappings.borrow_mut().insert(start, Rc::new(mapping));
    Ok(())
}

#[entry(cuMemUnmap)]
async fn unmap(process: &Process, start: u64, bytes: u64) -> Result<()> {
    let layout = process.extension::<Layout>();
    for mapping in layout.tiling(start, bytes)? {
        // A context that has ended has no memory left to move.
        if mapping.is_open.get() && mapping.physical.context.status().is_ok() {
            mapping.close(process, mapping.physical.references.get() > 1).await?;
        }
        layout.mappings.borrow_mut().remove(&mapping.address.0);
        release(process, mapping.handle).await?;
    }
    Ok(())
}

#[entry(cuMemSetAccess)]
async fn set_access(
    process: &Process,
    start: u64,
    bytes: u64,
    list: In<Access>,
    len: usize,
) -> Result<()> {
    for mapping in process.extension::<Layout>().tiling(start, bytes)? {
        for Access { place, flags } in list.array(len)? {
            let is_own = place.device(process)? == Some(mapping.physical.context.device());
            match (flags, is_own) {
                (READ_WRITE, true) if !mapping.is_open.get() => mapping.open().await?,
                (0, true) if mapping.is_open.get() => mapping.close(process, true).await?,
                (READ_WRITE, true) | (0, _) => {}
                (_, true) => {
                    return Err(Code::NotSupported.because("memory cannot be made read-only"));
                }
                (_, false) => return Err(Code::InvalidDevice.into()),
            }
        }
    }
    Ok(())
}

#[entry(cuMemGetAccess)]
async fn get_access(
    process: &Process,
    out: Out<u64>,
    place: In<Location>,
    address: u64,
) -> Result<()> {
    let mapping = process.extension::<Layout>().at(address)?;
    let is_own = place.get()?.device(process)? == Some(mapping.physical.context.device());
    out.set(if is_own && mapping.is_open.get() { READ_WRITE.into() } else { 0 })
}
