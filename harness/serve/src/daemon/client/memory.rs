//! The client's memory that the machine can reach: pinned, staging and registered.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use egpusim_cuda::Lease;
use egpusim_driver::gpu::Error;
use egpusim_spec::host::{HostPages, SharedMemory};

use super::link::{Link, Object};
use crate::daemon::protocol::{Id, Request};
use crate::shared::{self, Mapping};

pub const STAGE_BYTES: u64 = 4 << 20;
const MOST_SPARE_STAGES: usize = 8;

#[derive(Default)]
pub struct Memory {
    /// Each segment, by the host's address of it.
    segments: RefCell<BTreeMap<usize, Id>>,
    spare_stages: RefCell<Vec<Segment>>,
    loans: RefCell<BTreeSet<Id>>,
}

/// Memory that both processes have mapped.
pub struct Segment {
    mapping: Mapping,
    object: Object,
    /// Its device addresses, if it is pinned memory that does not lie at them.
    _lease: Option<Lease>,
}

/// The program's own memory, which the machine reads and writes in place until this is dropped.
pub struct Registration {
    object: Object,
    _pages: HostPages,
}

/// Pinned or managed memory. It lies at its device address if that is reserved.
pub fn allocate(link: &Rc<Link>, lease: Lease, len: usize, is_reserved: bool) -> Option<HostPages> {
    let (place, elsewhere) = if is_reserved { (Some(lease), None) } else { (None, Some(lease)) };
    let mut segment = Segment::new(link, len, place).ok()?;
    segment._lease = elsewhere;
    Some(HostPages::shared(segment))
}

impl Memory {
    /// What the machine knows `pages` as, if they are a segment.
    pub fn shared_as(&self, pages: &HostPages) -> Option<Id> {
        self.segments.borrow().get(&pages.address()).copied()
    }

    pub fn return_stage(&self, stage: Segment) {
        let mut spares = self.spare_stages.borrow_mut();
        if spares.len() < MOST_SPARE_STAGES {
            spares.push(stage);
        }
    }

    /// Must come before the client hangs up, or a running kernel could write the program's memory
    /// until the machine has noticed.
    pub fn clear(&self, link: &Link) {
        self.spare_stages.take();
        for loan in self.loans.take() {
            recall(link, loan);
        }
    }
}

/// A machine that has gone touches nothing.
fn recall(link: &Link, loan: Id) {
    _ = link.call_now::<()>(Request::Recall(loan));
}

impl Segment {
    fn new(link: &Rc<Link>, bytes: usize, place: Option<Lease>) -> Result<Self, Error> {
        let file = shared::create(bytes).map_err(|_| Error::OutOfPinned)?;
        let mapping = Mapping::new(&file, bytes, place).map_err(|_| Error::OutOfPinned)?;
        let object = link.object();
        link.enclose(file.into());
        link.wait_now::<()>(&object.make(Request::Share { bytes }))?;
        link.memory.segments.borrow_mut().insert(mapping.address(), object.id);
        Ok(Self { mapping, object, _lease: None })
    }

    /// A staging buffer that the machine is not using.
    pub fn take_stage(link: &Rc<Link>) -> Result<Self, Error> {
        let spare = link.memory.spare_stages.borrow_mut().pop();
        spare.map_or_else(|| Self::new(link, STAGE_BYTES as usize, None), Ok)
    }

    pub fn id(&self) -> Id {
        self.object.id
    }
}

impl SharedMemory for Segment {
    fn address(&self) -> usize {
        self.mapping.address()
    }

    fn size(&self) -> usize {
        self.mapping.size()
    }

    fn read(&self, offset: usize, data: &mut [u8]) {
        self.mapping.read(offset, data);
    }

    fn write(&self, offset: usize, data: &[u8]) {
        self.mapping.write(offset, data);
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.object.link.memory.segments.borrow_mut().remove(&self.mapping.address());
    }
}

impl Registration {
    pub fn new(link: &Rc<Link>, pages: &HostPages) -> Result<Self, Error> {
        let address_space = shared::own_address_space().map_err(|cause| {
            Error::Invalid(format!(
                "the machine that is up cannot reach this program's own memory \
                 (/proc/self/mem: {cause}); allocate pinned memory, or use plain `egpusim exec`"
            ))
        })?;
        let (object, start) = (link.object(), pages.address());
        link.enclose(address_space.into());
        link.wait_now::<()>(&object.make(Request::Lend(start..start + pages.len())))?;
        link.memory.loans.borrow_mut().insert(object.id);
        Ok(Self { object, _pages: pages.clone() })
    }

    pub fn id(&self) -> Id {
        self.object.id
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Object { link, id } = &self.object;
        if link.memory.loans.borrow_mut().remove(id) {
            recall(link, *id);
        }
    }
}
