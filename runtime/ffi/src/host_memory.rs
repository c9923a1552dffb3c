//! The host's address space: room for device addresses, pinned memory, and the caller's own pages.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, slice};

use egpusim_cuda::{ADDRESS_RANGE, Code, DevicePtr, Lease, Memory, RegionKind, Result};
use egpusim_spec::host::HostPages;

use crate::callbacks::Function;
use crate::{Address, Process, Void, fatal};

const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// How many pinned and managed allocations there are.
static PINNED: AtomicUsize = AtomicUsize::new(0);

/// Bytes of the host's address space, and the lease on them if they are ours.
struct Span {
    start: u64,
    len: usize,
    lease: Option<Lease>,
}

/// Keeps the host from using the device's addresses, so that any pointer is one or the other, and
/// the CPU faults on a device pointer as it would with a real GPU. A forked child inherits this.
pub(crate) fn reserve_device_addresses() {
    static RESERVED: Once = Once::new();
    RESERVED.call_once(|| {
        // SAFETY: without MAP_FIXED the address is a hint, and nothing is replaced.
        let got = unsafe { map(ADDRESS_RANGE, libc::PROT_NONE, 0) };
        if got.as_ref().ok() != Some(&ADDRESS_RANGE.start) {
            let why = got.map_or_else(|error| error.to_string(), |_| "they are in use".into());
            fatal(&format!("cannot reserve the addresses {ADDRESS_RANGE:#x?} for the GPU: {why}"));
        }
    });
}

/// Puts pinned memory at its device address, so that both sides use one pointer.
pub(crate) fn allocate(lease: Lease, len: usize) -> Option<HostPages> {
    let (range, protection) = (lease.range(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the lease gives us this part of the reservation alone.
    let start = unsafe { map(range, protection, libc::MAP_FIXED) }.unwrap_or_else(|error| {
        fatal(&format!("the host has no memory for {len} pinned bytes: {error}"))
    });
    PINNED.fetch_add(1, Ordering::Relaxed);
    Some(HostPages::new(Span { start, len, lease: Some(lease) }))
}

/// # Safety
/// With `MAP_FIXED`, nothing may be using `range`.
unsafe fn map(range: Range<u64>, protection: i32, flags: i32) -> io::Result<u64> {
    let (start, len) = (range.start as *mut _, (range.end - range.start) as usize);
    // SAFETY: the caller's promise.
    match unsafe { libc::mmap(start, len, protection, ANONYMOUS | flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start as u64),
    }
}

impl<'call> Void<'call> {
    /// As [`Self::bytes`], but memory that the host does not have is an error.
    pub fn host_bytes(self, len: u64) -> Result<&'call [u8]> {
        self.check_on_host(len)?;
        self.bytes(len as usize)
    }

    /// Copies `bytes` there, unless the host has no such memory.
    pub fn set_host_bytes(self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the pages are dropped at once.
        unsafe { self.pages(bytes.len() as u64) }?.bytes_mut().copy_from_slice(bytes);
        Ok(())
    }

    /// The caller's own bytes, without a copy.
    ///
    /// # Safety
    /// The pages must not be touched once the caller's promise has ended: with the call, or when
    /// the graph or the registration that holds them does.
    pub unsafe fn pages(self, len: u64) -> Result<HostPages> {
        self.check_on_host(len)?;
        Ok(HostPages::new(Span { start: self.value(), len: len as usize, lease: None }))
    }

    fn check_on_host(self, len: u64) -> Result<()> {
        let start = self.value();
        if self.is_null() || self.is_cuda() || !is_mapped(start, len) {
            let detail = format!("the host has no {len} bytes at {start:#x}");
            return Err(Code::InvalidValue.because(detail));
        }
        Ok(())
    }
}

pub(crate) fn page_bytes() -> u64 {
    // SAFETY: this only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

fn is_mapped(start: u64, len: u64) -> bool {
    let first = start - start % page_bytes();
    start.checked_add(len).is_some_and(|end| {
        // SAFETY: MS_ASYNC changes nothing. It only fails if part of the range is not mapped.
        unsafe { libc::msync(first as *mut _, (end - first) as usize, libc::MS_ASYNC) == 0 }
    })
}

impl Process {
    /// One end of a copy that touches `span` bytes from `address`, whatever memory that is.
    ///
    /// # Safety
    /// As for [`Void::pages`].
    pub unsafe fn memory_at(&self, address: Void<'_>, span: u64) -> Result<Memory> {
        if address.is_cuda() {
            return Ok(Memory::At(address.on_device()));
        }
        match self.alias_of(*address, span) {
            Some(alias) => Ok(Memory::At(alias)),
            // SAFETY: passed on to our caller.
            None => Ok(Memory::Pageable(unsafe { address.pages(span) }?, 0)),
        }
    }

    /// Whether a device address is that of pinned, registered or managed memory.
    pub fn is_host_memory(&self, address: DevicePtr) -> bool {
        let kind = self.runtime().region(address).map(|region| region.kind);
        matches!(kind, Some(RegionKind::Pinned | RegionKind::Registered | RegionKind::Managed))
    }

    /// Where the GPU sees `span` bytes of the caller's memory, if they are all registered.
    pub fn alias_of(&self, address: Address, span: u64) -> Option<DevicePtr> {
        let registered = self.registered();
        let (start, &(len, alias)) = registered.range(..=address).next_back()?;
        let offset = address.value() - start.value();
        (offset < len && span <= len - offset).then(|| alias + offset)
    }

    /// The caller's pointer to registered memory that the GPU sees at `alias`.
    pub fn origin_of(&self, alias: DevicePtr) -> Option<Address> {
        self.registered().iter().find_map(|(&start, &(len, first))| {
            alias.0.checked_sub(first.0).filter(|&offset| offset < len).map(|offset| start + offset)
        })
    }

    /// Pins the caller's own memory.
    pub async fn register(&self, memory: Void<'_>, len: u64) -> Result<()> {
        let context = self.context().await?;
        if len == 0 {
            return Err(Code::InvalidValue.into());
        }
        // SAFETY: the program must keep the memory until it unregisters it, which drops the pages.
        let (address, pages) = (*memory, unsafe { memory.pages(len) }?);
        let before = self.registered().range(..address + len).next_back().map(|(&a, b)| a + b.0);
        if before.is_some_and(|end| end > address) {
            return Err(Code::HostMemoryAlreadyRegistered.into());
        }
        let alias = context.register(pages).await?;
        self.registered.borrow_mut().insert(address, (len, alias));
        Ok(())
    }

    /// Undoes [`Self::register`].
    pub async fn unregister(&self, address: Address) -> Result<()> {
        let context = self.context().await?;
        let found = self.registered().get(&address).copied();
        let is_inside =
            address.is_null() || address.is_cuda() || self.alias_of(address, 0).is_some();
        let unknown = if is_inside { Code::InvalidValue } else { Code::HostMemoryNotRegistered };
        context.unregister(found.ok_or(unknown)?.1).await?;
        self.registered.borrow_mut().remove(&address);
        Ok(())
    }

    /// Whether the program could see the GPU's progress without making a call.
    pub(crate) fn shares_memory(&self) -> bool {
        PINNED.load(Ordering::Relaxed) > 0
            || !self.registered().is_empty()
            || Function::any_is_alive()
    }
}

impl Deref for Span {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the span is our own mapping, or the caller's for as long as it promised.
        unsafe { slice::from_raw_parts(self.start as *const u8, self.len) }
    }
}

impl DerefMut for Span {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above. A program that races with the GPU gets what it would from hardware.
        unsafe { slice::from_raw_parts_mut(self.start as *mut u8, self.len) }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(lease) = &self.lease {
            PINNED.fetch_sub(1, Ordering::Relaxed);
            // SAFETY: this was the last use of the pages. If they cannot be given back, the next
            // allocation there replaces them.
            _ = unsafe { map(lease.range(), libc::PROT_NONE, libc::MAP_FIXED) };
        }
    }
}
