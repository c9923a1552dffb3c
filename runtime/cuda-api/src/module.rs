//! Modules: PTX loaded into one context.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_cuda::{Code, Context, Function, Module, Result};
use egpusim_ffi::{Address, Handle, In, Out, Process, Text, entry, fatbin};
use egpusim_spec::program::ModuleImage;

use crate::jit::{self, Logs};

const EAGER_LOADING: u32 = 1;

pub(crate) struct ModuleObject {
    pub context: Context,
    pub module: Module,
    /// A kernel keeps one handle, however often it is asked for.
    functions: RefCell<BTreeMap<String, Handle>>,
}

impl ModuleObject {
    /// Loads `image` into the current context.
    pub async fn load(process: &Process, image: Rc<ModuleImage>) -> Result<Handle> {
        let context = process.context().await?;
        let module = context.load_image(image).await?;
        let object = Self { context: context.clone(), module, functions: RefCell::default() };
        Ok(process.handles.insert_in(&context, object))
    }

    pub fn function(&self, process: &Process, name: &str) -> Result<Handle> {
        let function = self.module.function(name)?;
        let add = || process.handles.insert_in(&self.context, function);
        Ok(*self.functions.borrow_mut().entry(name.to_owned()).or_insert_with(add))
    }

    pub fn holding(process: &Process, function: Handle) -> Option<Handle> {
        process.handles.find(|it: &Self| it.functions.borrow().values().any(|&f| f == function))
    }
}

#[entry(cuModuleLoadData, cuModuleLoadFatBinary)]
pub async fn load(process: &Process, module: Out<Handle>, image: Address) -> Result<()> {
    load_logged(process, module, Logs::default(), || fatbin::sources_at(image)).await
}

#[entry(cuModuleLoadDataEx)]
async fn load_with_options(
    process: &Process,
    module: Out<Handle>,
    image: Address,
    option_count: u32,
    options: In<u32>,
    values: Address,
) -> Result<()> {
    let logs = Logs::among(option_count, options, values)?;
    load_logged(process, module, logs, || fatbin::sources_at(image)).await
}

#[entry(cuModuleLoad)]
pub async fn load_file(process: &Process, module: Out<Handle>, path: Text) -> Result<()> {
    load_logged(process, module, Logs::default(), || jit::sources_in_file(path)).await
}

async fn load_logged(
    process: &Process,
    module: Out<Handle>,
    logs: Logs,
    sources: impl FnOnce() -> Result<Vec<String>>,
) -> Result<()> {
    let module = module.required()?;
    process.context().await?.status()?;
    let image = logs.keep(sources().and_then(|sources| jit::assemble_whole(process, &sources)))?;
    module.set(ModuleObject::load(process, image).await?)
}

#[entry(cuModuleUnload)]
pub async fn unload(process: &Process, module: Handle) -> Result<()> {
    let object = process.handles.remove::<ModuleObject>(module)?;
    for function in object.functions.take().into_values() {
        process.handles.remove::<Function>(function)?;
    }
    object.context.unload_module(&object.module).await
}

#[entry(cuModuleGetFunction)]
pub async fn function(
    process: &Process,
    out: Out<Handle>,
    module: Handle,
    name: Text,
) -> Result<()> {
    out.set(process.handles.get::<ModuleObject>(module)?.function(process, &name.get()?)?)
}

#[entry(cuModuleGetFunctionCount)]
async fn function_count(process: &Process, count: Out<u32>, module: Handle) -> Result<()> {
    count.set(process.handles.get::<ModuleObject>(module)?.module.functions().count() as u32)
}

#[entry(cuModuleEnumerateFunctions)]
async fn functions(
    process: &Process,
    out: Out<Handle>,
    capacity: u32,
    module: Handle,
) -> Result<()> {
    let object = process.handles.get::<ModuleObject>(module)?;
    let functions = object.module.functions().take(capacity as usize);
    let handles = functions.map(|function| object.function(process, &function.info().name));
    out.set_all(handles.collect::<Result<Vec<_>>>()?)
}

#[entry(cuModuleGetGlobal_v2)]
pub(crate) async fn variable(
    process: &Process,
    address: Out<u64>,
    bytes: Out<u64>,
    module: Handle,
    name: Text,
) -> Result<()> {
    let found = process.handles.get::<ModuleObject>(module)?.module.variable(&name.get()?)?;
    if address.is_null() && bytes.is_null() {
        return Err(Code::InvalidValue.into());
    }
    address.set_if_wanted(found.0.0);
    bytes.set_if_wanted(found.1);
    Ok(())
}

#[entry(cuModuleGetLoadingMode)]
async fn loading_mode(_: &Process, mode: Out<u32>) -> Result<()> {
    mode.set(EAGER_LOADING)
}
