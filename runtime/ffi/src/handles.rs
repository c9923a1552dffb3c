//! The opaque handles that a C program holds in place of our objects.
//!
//! A handle is a number that is never reused, so a stale or made-up one is an error, not a crash.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_cuda::{Code, Context, Result};

use crate::Process;

/// Handles look like aligned pointers, and lie clear of the small numbers that name default streams.
const FIRST: u64 = 0x1e00_0000_0000;
const STRIDE: u64 = 16;

/// A `CUcontext`, `cudaStream_t` or any other of their kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Handle(pub u64);

impl Handle {
    /// No object.
    pub const NULL: Self = Self(0);
}

/// What an entry point can take by reference, where its C caller passes a handle.
pub trait Lookup {
    /// The answer to a handle that stands for no such thing.
    type Error;

    /// Finds it.
    fn look_up(process: &Rc<Process>, handle: Handle)
    -> std::result::Result<Rc<Self>, Self::Error>;
}

/// A [`Lookup`] that is simply one of the process's objects.
pub trait Object: Sized + 'static {
    /// The answer to a handle that stands for no such object.
    const UNKNOWN: Code = Code::InvalidResourceHandle;

    /// Finds it.
    fn of(process: &Process, handle: Handle) -> Result<Rc<Self>> {
        process.handles.get(handle).map_err(|_| Self::UNKNOWN.into())
    }
}

impl<T: Object> Lookup for T {
    type Error = egpusim_cuda::Error;

    fn look_up(process: &Rc<Process>, handle: Handle) -> Result<Rc<Self>> {
        Self::of(process, handle)
    }
}

impl<T: 'static> Object for Cell<T> {}

/// The objects of one process, of any type.
#[derive(Default)]
pub struct Handles {
    objects: RefCell<BTreeMap<Handle, Entry>>,
    issued: Cell<u64>,
}

struct Entry {
    object: Rc<dyn Any>,
    context_id: Option<u64>,
}

impl Handles {
    /// Adds an object that lasts until it is removed.
    pub fn insert<T: 'static>(&self, object: T) -> Handle {
        self.add(Entry { object: Rc::new(object), context_id: None })
    }

    /// Adds an object that also ends with `context`.
    pub fn insert_in<T: 'static>(&self, context: &Context, object: T) -> Handle {
        self.add(Entry { object: Rc::new(object), context_id: Some(context.id()) })
    }

    /// The object, if the handle stands for one of this type.
    pub fn get<T: 'static>(&self, handle: Handle) -> Result<Rc<T>> {
        let object = self.objects.borrow().get(&handle).map(|entry| entry.object.clone());
        object.and_then(|object| object.downcast().ok()).ok_or(Code::InvalidResourceHandle.into())
    }

    /// Takes the object out, if the handle stands for one of this type.
    pub fn remove<T: 'static>(&self, handle: Handle) -> Result<Rc<T>> {
        let object = self.get(handle)?;
        self.objects.borrow_mut().remove(&handle);
        Ok(object)
    }

    /// The handle of the oldest object of this type that `matches` accepts.
    pub fn find<T: 'static>(&self, matches: impl Fn(&T) -> bool) -> Option<Handle> {
        let is_match = |entry: &Entry| entry.object.downcast_ref().is_some_and(&matches);
        self.objects.borrow().iter().find(|(_, entry)| is_match(entry)).map(|(&handle, _)| handle)
    }

    pub(crate) fn remove_all_in(&self, context: &Context) {
        let is_owned = |_: &Handle, entry: &mut Entry| entry.context_id == Some(context.id());
        // Collected first, because an object's destructor may look at the table.
        let owned: Vec<_> = self.objects.borrow_mut().extract_if(.., is_owned).collect();
        drop(owned);
    }

    fn add(&self, entry: Entry) -> Handle {
        let handle = Handle(FIRST + STRIDE * self.issued.replace(self.issued.get() + 1));
        self.objects.borrow_mut().insert(handle, entry);
        handle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_good_for_one_type_until_it_is_removed() {
        let handles = Handles::default();
        let handle = handles.insert(7_u32);
        assert!(handles.remove::<String>(handle).is_err());
        assert_eq!(handles.remove::<u32>(handle), Ok(Rc::new(7)));
        assert_ne!(handles.insert(8_u32), handle);
        assert!(handles.get::<u32>(handle).is_err());
    }
}
