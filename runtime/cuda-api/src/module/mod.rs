//! Modules: PTX loaded into one context.

mod jit;
pub mod library;
pub mod registered;
pub mod registry;

use std::rc::Rc;

use egpusim_cuda::{Code, Context, Function, Module, Result};
use egpusim_ffi::{Handle, In, Out, Process, Text, Void, entry, fatbin};
use egpusim_spec::program::ModuleImage;

use self::jit::Logs;
use crate::kernel::handle_of;
use crate::nvidia::*;

pub(crate) struct ModuleObject {
    pub context: Context,
    pub module: Module,
}

impl ModuleObject {
    pub async fn load(
        process: &Process,
        context: &Context,
        image: Rc<ModuleImage>,
    ) -> Result<Handle> {
        let module = Module::load(context, image).await?;
        Ok(process.handles.insert_in(context, Self { context: context.clone(), module }))
    }
}

#[entry(cuModuleLoadData, cuModuleLoadFatBinary)]
pub async fn load(process: &Process, module: Out<Handle>, image: Void) -> Result<()> {
    load_logged(process, module, Logs::default(), || fatbin::sources_at(image)).await
}

#[entry(cuModuleLoadDataEx)]
async fn load_with_options(
    process: &Process,
    module: Out<Handle>,
    image: Void,
    option_count: u32,
    options: In<u32>,
    values: Void,
) -> Result<()> {
    let logs = Logs::from_options(option_count, options, values)?;
    load_logged(process, module, logs, || fatbin::sources_at(image)).await
}

#[entry(cuModuleLoad)]
pub async fn load_file(process: &Process, module: Out<Handle>, path: Text) -> Result<()> {
    load_logged(process, module, Logs::default(), || jit::sources_in_file(path)).await
}

async fn load_logged(
    process: &Process,
    module: Out<'_, Handle>,
    logs: Logs,
    sources: impl FnOnce() -> Result<Vec<String>>,
) -> Result<()> {
    let module = module.required()?;
    let context = process.context().await?;
    context.status()?;
    let image = logs.keep(sources().and_then(|sources| jit::assemble_whole(process, &sources)))?;
    module.set(ModuleObject::load(process, &context, image).await?)
}

#[entry(cuModuleUnload)]
pub async fn unload(process: &Process, module: Handle) -> Result<()> {
    let object = process.handles.remove::<ModuleObject>(module)?;
    while let Some(function) = process.handles.find(|it: &Function| *it.module() == object.module) {
        process.handles.remove::<Function>(function)?;
    }
    object.module.unload(&object.context).await
}

#[entry(cuModuleGetFunction)]
pub async fn function(
    process: &Process,
    out: Out<Handle>,
    module: Handle,
    name: Text,
) -> Result<()> {
    let function = process.handles.get::<ModuleObject>(module)?.module.function(&name.get()?)?;
    out.set(handle_of(process, &function)?)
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
    let handles = functions.map(|function| handle_of(process, &function));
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
    mode.set(CU_MODULE_EAGER_LOADING)
}
