//! What a process has made, whichever of the libraries it asked.

use std::any::{Any, TypeId};
use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_cuda::{Code, DevicePtr, Op, Result, Runtime};
use egpusim_driver::Gpu;
use egpusim_driver::gpu::Info;

use crate::callbacks::Callbacks;
use crate::contexts::Contexts;
use crate::{Address, EntryPoint, Handles, Library, thread};

/// The state behind the C interfaces. A forked child gets a new one.
pub struct Process {
    runtime: Runtime,
    /// Its objects.
    pub handles: Handles,
    pub(crate) contexts: Contexts,
    pub(crate) callbacks: Callbacks,
    /// For each registered range of the caller's memory, its length and its device address.
    pub(crate) registered: RefCell<BTreeMap<Address, (u64, DevicePtr)>>,
    infos: RefCell<BTreeMap<usize, Rc<Info>>>,
    extensions: RefCell<BTreeMap<TypeId, Rc<dyn Any>>>,
    initialised: Cell<bool>,
}

impl Process {
    pub(crate) fn new(runtime: Runtime) -> Self {
        let handles = Handles::default();
        let process = Self {
            contexts: Contexts::new(runtime.device_count(), &handles),
            runtime,
            handles,
            callbacks: Callbacks::default(),
            registered: RefCell::default(),
            infos: RefCell::default(),
            extensions: RefCell::default(),
            initialised: Cell::new(false),
        };
        // Read now, so that a GPU that is lost before the first question still has a name.
        (0..process.runtime.device_count()).for_each(|device| _ = process.info(device));
        process
    }

    /// The CUDA core.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Which library the present call came through.
    pub fn library(&self) -> Library {
        thread::library()
    }

    /// Checks a device's ordinal.
    pub fn ordinal(&self, device: i32) -> Result<usize> {
        let ordinal = usize::try_from(device).ok();
        ordinal.filter(|&n| n < self.runtime.device_count()).ok_or(Code::InvalidDevice.into())
    }

    /// The driver's handle on a device whose ordinal has been checked.
    pub fn gpu(&self, device: usize) -> &Gpu {
        self.runtime.driver().gpu(device).expect("the ordinal was checked")
    }

    /// What a device says of itself. It is remembered while the device is lost.
    pub fn info(&self, device: usize) -> Result<Rc<Info>> {
        if let Some(info) = self.infos.borrow().get(&device) {
            return Ok(info.clone());
        }
        let info = Rc::new(self.runtime.card(device)?.info());
        self.infos.borrow_mut().insert(device, info.clone());
        Ok(info)
    }

    /// The process's one value of a type, for an interface's own state.
    pub fn extension<T: Default + 'static>(&self) -> Rc<T> {
        let mut extensions = self.extensions.borrow_mut();
        let extension = extensions.entry(TypeId::of::<T>()).or_insert_with(|| Rc::<T>::default());
        extension.clone().downcast().expect("it is filed under its type")
    }

    /// Stream work that runs `function` outside the machine, each time that it is reached.
    pub fn host_function(&self, function: impl Fn() + Clone + Send + 'static) -> Op {
        Op::host_function(self.callbacks.add(function))
    }

    /// Refuses a CUDA call that comes before `cuInit`, or on a machine that has never had a GPU.
    pub(crate) fn admit(&self, entry: &EntryPoint) -> Result<()> {
        if self.initialised.get() || entry.library == Library::Management {
            return Ok(());
        }
        if entry.library == Library::Driver && entry.name != "cuInit" {
            return Err(Code::InitializationError.into());
        }
        let mut infos = (0..self.runtime.device_count()).map(|device| self.info(device));
        if let Some(Err(mut error)) = infos.next()
            && !infos.any(|info| info.is_ok())
        {
            error.code = Code::NoDevice;
            return Err(error);
        }
        self.initialised.set(true);
        Ok(())
    }

    /// Whether some GPU cannot take work at present.
    pub(crate) fn lacks_gpu(&self) -> bool {
        (0..self.runtime.device_count()).any(|device| !self.gpu(device).status().state.is_usable())
    }

    pub(crate) fn registered(&self) -> Ref<'_, BTreeMap<Address, (u64, DevicePtr)>> {
        self.registered.borrow()
    }
}
