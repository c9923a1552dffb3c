//! The client's memory that the machine can reach: pinned, staging and registered.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::rc::{Rc, Weak};

use egpusim_cuda::Lease;
use egpusim_driver::gpu::Error;
use egpusim_spec::host::HostPages;

use super::link::{Link, Object};
use crate::daemon::protocol::{Id, Request};
use crate::daemon::shared::{self, Mapping};

pub const STAGE_BYTES: u64 = 4 << 20;
const MOST_SPARE_STAGES: usize = 8;
/// Copies of registered memory are compared in blocks of this size.
const BLOCK_BYTES: usize = 512;

#[derive(Default)]
pub struct Memory {
    /// Each segment, by the host's address of it.
    segments: RefCell<BTreeMap<usize, Id>>,
    spare_stages: RefCell<Vec<Segment>>,
    /// By device address, the host's address and the length. Address spaces share them.
    shadows: RefCell<BTreeMap<(u64, usize, usize), Weak<Shadow>>>,
}

/// Memory that both processes have mapped.
pub struct Segment {
    mapping: Mapping,
    object: Object,
    /// Its device addresses, if it is pinned memory that does not lie at them.
    _lease: Option<Lease>,
}

/// The program's own memory cannot be shared after the fact, so the GPU is given a copy.
pub struct Shadow {
    own: HostPages,
    copy: RefCell<Segment>,
    /// What both held when they were last reconciled, which tells who has written since.
    agreed: RefCell<Vec<u8>>,
}

/// Pinned or managed memory. It lies at its device address if that is reserved.
pub fn allocate(link: &Rc<Link>, lease: Lease, len: usize, is_reserved: bool) -> Option<HostPages> {
    let (place, elsewhere) = if is_reserved { (Some(lease), None) } else { (None, Some(lease)) };
    let mut segment = Segment::new(link, len, place).ok()?;
    segment._lease = elsewhere;
    Some(HostPages::new(segment))
}

impl Memory {
    /// What the machine knows `pages` as, if they are a segment.
    pub fn shared_as(&self, pages: &HostPages) -> Option<Id> {
        self.segments.borrow().get(&pages.bytes().as_ptr().addr()).copied()
    }

    pub fn return_stage(&self, stage: Segment) {
        let mut spares = self.spare_stages.borrow_mut();
        if spares.len() < MOST_SPARE_STAGES {
            spares.push(stage);
        }
    }

    pub fn clear(&self) {
        self.spare_stages.take();
    }
}

impl Segment {
    fn new(link: &Rc<Link>, bytes: usize, place: Option<Lease>) -> Result<Self, Error> {
        let file = shared::create(bytes).map_err(|_| Error::OutOfPinned)?;
        let mapping = Mapping::new(&file, bytes, place).map_err(|_| Error::OutOfPinned)?;
        let object = link.object();
        link.enclose(file.into());
        link.wait_now::<()>(&object.make(Request::Share { bytes }))?;
        link.memory.segments.borrow_mut().insert(mapping.as_ptr().addr(), object.id);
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

impl Deref for Segment {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.mapping
    }
}

impl DerefMut for Segment {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.mapping
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.object.link.memory.segments.borrow_mut().remove(&self.mapping.as_ptr().addr());
    }
}

impl Shadow {
    /// The one for `own` at this device address.
    pub fn of(link: &Rc<Link>, address: u64, own: &HostPages) -> Result<Rc<Self>, Error> {
        let key = (address, own.bytes().as_ptr().addr(), own.len());
        let known = link.memory.shadows.borrow().get(&key).and_then(Weak::upgrade);
        if let Some(shadow) = known {
            return Ok(shadow);
        }
        let (copy, agreed) = (Segment::new(link, own.len(), None)?, vec![0; own.len()]);
        let shadow = Rc::new(Self { own: own.clone(), copy: copy.into(), agreed: agreed.into() });
        let mut shadows = link.memory.shadows.borrow_mut();
        shadows.retain(|_, old| old.strong_count() > 0);
        shadows.insert(key, Rc::downgrade(&shadow));
        Ok(shadow)
    }

    pub fn id(&self) -> Id {
        self.copy.borrow().id()
    }

    /// Gives each side what the other has written in `range`, as far as that lies inside.
    pub fn reconcile(&self, range: Range<usize>) {
        let (mut own, mut copy) = (self.own.bytes_mut(), self.copy.borrow_mut());
        let (mut agreed, end) = (self.agreed.borrow_mut(), range.end.min(own.len()));
        for start in (range.start..end).step_by(BLOCK_BYTES) {
            let block = start..end.min(start + BLOCK_BYTES);
            let (own, copy) = (&mut own[block.clone()], &mut copy[block.clone()]);
            let agreed = &mut agreed[block];
            pass_on(copy, agreed, own);
            pass_on(own, agreed, copy);
        }
    }
}

/// Writes only the bytes that have changed, since the other side may be writing their neighbours.
fn pass_on(from: &[u8], agreed: &mut [u8], to: &mut [u8]) {
    if from == agreed {
        return;
    }
    for ((&new, agreed), to) in from.iter().zip(agreed).zip(to) {
        if new != *agreed {
            (*agreed, *to) = (new, new);
        }
    }
}
