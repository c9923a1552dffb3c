//! Libraries: code that belongs to no context, and is loaded into each that uses it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_cuda::{Code, Result};
use egpusim_driver::task::Turnstile;
use egpusim_ffi::{Address, Handle, In, Out, Process, Text, entry, fatbin};
use egpusim_spec::program::ModuleImage;

use crate::jit::{self, Logs};
use crate::module::{self, ModuleObject};

struct Library {
    image: Rc<ModuleImage>,
    /// One for each of the image's kernels.
    kernels: RefCell<Vec<Handle>>,
    /// By context id.
    modules: RefCell<BTreeMap<u64, Handle>>,
    loading: Turnstile,
}

/// What a `CUkernel` stands for.
pub(crate) struct Kernel {
    pub library: Handle,
    pub name: String,
}

impl Kernel {
    /// Its function in the current context.
    pub async fn function(&self, process: &Process) -> Result<Handle> {
        let module = module_of(process, self.library).await?;
        process.handles.get::<ModuleObject>(module)?.function(process, &self.name)
    }
}

async fn module_of(process: &Process, library: Handle) -> Result<Handle> {
    let (library, id) = (process.handles.get::<Library>(library)?, process.context().await?.id());
    let _turn = library.loading.enter().await;
    if let Some(&module) = library.modules.borrow().get(&id) {
        return Ok(module);
    }
    let module = ModuleObject::load(process, library.image.clone()).await?;
    library.modules.borrow_mut().insert(id, module);
    Ok(module)
}

fn create(process: &Process, logs: Logs, sources: Result<Vec<String>>) -> Result<Handle> {
    let image = logs.keep(sources.and_then(|sources| jit::assemble_whole(process, &sources)))?;
    let (kernels, modules, loading) = Default::default();
    let library =
        process.handles.insert(Library { image: image.clone(), kernels, modules, loading });
    let add = |name| process.handles.insert(Kernel { library, name });
    let kernels = image.kernels.iter().map(|kernel| add(kernel.name.clone())).collect();
    process.handles.get::<Library>(library)?.kernels.replace(kernels);
    Ok(library)
}

/// The library's own options, which follow, are hints about the caller's copy of the image.
#[entry(cuLibraryLoadData, cudaLibraryLoadData)]
async fn load(
    process: &Process,
    library: Out<Handle>,
    image: Address,
    options: In<u32>,
    values: Address,
    option_count: u32,
) -> Result<()> {
    let (library, logs) = (library.required()?, Logs::among(option_count, options, values)?);
    library.set(create(process, logs, fatbin::sources_at(image))?)
}

#[entry(cuLibraryLoadFromFile, cudaLibraryLoadFromFile)]
async fn load_file(
    process: &Process,
    library: Out<Handle>,
    path: Text,
    options: In<u32>,
    values: Address,
    option_count: u32,
) -> Result<()> {
    let (library, logs) = (library.required()?, Logs::among(option_count, options, values)?);
    library.set(create(process, logs, jit::sources_in_file(path))?)
}

#[entry(cuLibraryUnload, cudaLibraryUnload)]
async fn unload(process: &Process, library: Handle) -> Result<()> {
    let library = process.handles.remove::<Library>(library)?;
    for kernel in library.kernels.take() {
        process.handles.remove::<Kernel>(kernel)?;
    }
    for module in library.modules.take().into_values() {
        // It has gone already if its context has.
        _ = module::unload(process, module).await;
    }
    Ok(())
}

#[entry(cuLibraryGetKernel, cudaLibraryGetKernel)]
async fn kernel(process: &Process, out: Out<Handle>, library: Handle, name: Text) -> Result<()> {
    let (library, name) = (process.handles.get::<Library>(library)?, name.get()?);
    let index = library.image.kernels.iter().position(|kernel| kernel.name == name);
    out.set(library.kernels.borrow()[index.ok_or(Code::SymbolNotFound)?])
}

#[entry(cuLibraryGetKernelCount, cudaLibraryGetKernelCount)]
async fn kernel_count(process: &Process, count: Out<u32>, library: Handle) -> Result<()> {
    count.set(process.handles.get::<Library>(library)?.image.kernels.len() as u32)
}

#[entry(cuLibraryEnumerateKernels, cudaLibraryEnumerateKernels)]
async fn kernels(
    process: &Process,
    out: Out<Handle>,
    capacity: u32,
    library: Handle,
) -> Result<()> {
    let library = process.handles.get::<Library>(library)?;
    out.set_all(library.kernels.borrow().iter().copied().take(capacity as usize))
}

#[entry(cuLibraryGetModule)]
async fn get_module(process: &Process, module: Out<Handle>, library: Handle) -> Result<()> {
    module.set(module_of(process, library).await?)
}

#[entry(cuLibraryGetGlobal, cudaLibraryGetGlobal)]
async fn variable(
    process: &Process,
    address: Out<u64>,
    bytes: Out<u64>,
    library: Handle,
    name: Text,
) -> Result<()> {
    module::variable(process, address, bytes, module_of(process, library).await?, name).await
}

#[entry(cuKernelGetFunction)]
async fn function(process: &Process, function: Out<Handle>, kernel: Handle) -> Result<()> {
    function.set(process.handles.get::<Kernel>(kernel)?.function(process).await?)
}

#[entry(cuKernelGetLibrary)]
async fn library_of(process: &Process, library: Out<Handle>, kernel: Handle) -> Result<()> {
    library.set(process.handles.get::<Kernel>(kernel)?.library)
}
