//! Modules: linked PTX in GPU memory, and the kernels and variables in it.

use std::cell::Cell;
use std::rc::Rc;

use egpusim_driver::gpu::{Command, Extent};
use egpusim_spec::program::{KernelDescriptor, KernelInfo, ModuleImage};
use zerocopy::IntoBytes;

use crate::{Code, Context, DevicePtr, RegionKind, Result};

/// A QMD's program address, and the data segment, are aligned to this.
const ALIGNMENT: u64 = 256;

/// The shared memory that a block may have unless its kernel opts in to more.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// Code and variables in one context's memory. Clones share it.
#[derive(Clone)]
pub struct Module(Rc<Loaded>);

struct Loaded {
    context_id: u64,
    layout: Layout,
    image: Rc<ModuleImage>,
    /// For each kernel, the dynamic shared memory that a launch may ask for.
    shared_limits: Vec<Cell<u32>>,
    unloaded: Cell<bool>,
}

/// A module in memory: a descriptor for each kernel, then the text, then the data segment.
#[derive(Clone, Copy)]
struct Layout {
    start: DevicePtr,
    text_offset: u64,
    data_offset: u64,
}

/// One kernel of a module.
#[derive(Clone)]
pub struct Function {
    module: Module,
    index: usize,
}

impl Layout {
    fn of(image: &ModuleImage) -> Self {
        let text_offset = image.kernels.len() as u64 * ALIGNMENT;
        let data_offset = (text_offset + image.text.len() as u64 + 1).next_multiple_of(ALIGNMENT);
        Self { start: DevicePtr(0), text_offset, data_offset }
    }

    /// All of the module but the zeros at the end of its data segment.
    fn contents(&self, image: &ModuleImage) -> Vec<u8> {
        let data_address = (self.start + self.data_offset).0;
        let mut bytes = Vec::new();
        for index in 0..image.kernels.len() {
            let descriptor = KernelDescriptor {
                magic: KernelDescriptor::MAGIC,
                kernel_index: (index as u32).into(),
                text_address: (self.start + self.text_offset).0.into(),
                text_bytes: (image.text.len() as u64).into(),
                data_address: data_address.into(),
            };
            bytes.extend(descriptor.as_bytes());
            bytes.resize((index + 1) * ALIGNMENT as usize, 0);
        }
        bytes.extend(image.text.as_bytes());
        bytes.resize(self.data_offset as usize, 0);
        bytes.extend(&image.initial_data);
        for offset in &image.relocations {
            let place = bytes.get_mut((self.data_offset + offset) as usize..);
            if let Some(word) = place.and_then(<[u8]>::first_chunk_mut) {
                *word = u64::from_le_bytes(*word).wrapping_add(data_address).to_le_bytes();
            }
        }
        bytes
    }
}

impl crate::Runtime {
    /// Links PTX sources. Takes no time.
    pub fn assemble(&self, sources: &[&str]) -> Result<Rc<ModuleImage>> {
        let image = (self.0.assembler)(sources);
        image.map(Rc::new).map_err(|error| Code::InvalidPtx.because(error.to_string()))
    }
}

impl Context {
    /// Links PTX sources, and copies the result to the GPU.
    pub async fn load_module(&self, sources: &[&str]) -> Result<Module> {
        self.load_image(self.runtime().assemble(sources)?).await
    }

    /// Copies a linked module to the GPU.
    pub async fn load_image(&self, image: Rc<ModuleImage>) -> Result<Module> {
        self.call().await?;
        let mut layout = Layout::of(&image);
        let bytes = layout.data_offset.saturating_add(image.data_bytes);
        layout.start = self.allocate_as(RegionKind::Module, bytes).await?;
        let (stream, contents) = (&self.0.own_stream, layout.contents(&image));
        let written = contents.len() as u64;
        if written < bytes {
            let zeros =
                self.fill_op(layout.start + written, 0, &[0], Extent::line(bytes - written))?;
            self.queue(stream, zeros).await?;
        }
        self.queue(stream, Command::InvalidateCode.into()).await?;
        self.upload_on(stream, layout.start, contents).await?;
        let limit =
            |kernel: &KernelInfo| DEFAULT_SHARED_BYTES.saturating_sub(kernel.static_shared_bytes);
        let shared_limits = image.kernels.iter().map(limit).map(Cell::new).collect();
        let (context_id, unloaded) = (self.id(), Cell::new(false));
        Ok(Module(Rc::new(Loaded { context_id, layout, image, shared_limits, unloaded })))
    }

    /// Waits for the context's work, then frees a module's memory.
    pub async fn unload_module(&self, module: &Module) -> Result<()> {
        self.call().await?;
        self.until_idle().await?;
        module.check_loaded_in(self)?;
        module.0.unloaded.set(true);
        self.release(self.runtime().region_at(module.0.layout.start, &[RegionKind::Module])?).await;
        Ok(())
    }
}

impl Module {
    /// The kernel with this name, as mangled.
    pub fn function(&self, name: &str) -> Result<Function> {
        let found = self.functions().find(|function| function.info().name == name);
        found.ok_or_else(|| Code::SymbolNotFound.because(format!("no kernel is named {name}")))
    }

    /// Every kernel.
    pub fn functions(&self) -> impl Iterator<Item = Function> {
        (0..self.0.image.kernels.len()).map(|index| Function { module: self.clone(), index })
    }

    /// The address and size of the variable with this name, as mangled.
    pub fn variable(&self, name: &str) -> Result<(DevicePtr, u64)> {
        let Layout { start, data_offset, .. } = self.0.layout;
        let found = self.0.image.variables.iter().find(|variable| variable.name == name);
        found
            .map(|variable| (start + data_offset + variable.offset, variable.bytes))
            .ok_or_else(|| Code::SymbolNotFound.because(format!("no variable is named {name}")))
    }

    pub(crate) fn check_loaded_in(&self, context: &Context) -> Result<()> {
        if self.0.context_id != context.id() || self.0.unloaded.get() {
            return Err(Code::InvalidResourceHandle.because("the module is not in this context"));
        }
        Ok(())
    }
}

impl Function {
    /// Its name, parameters and needs.
    pub fn info(&self) -> &KernelInfo {
        &self.module.0.image.kernels[self.index]
    }

    /// The module that it is in.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The size of its packed arguments.
    pub fn argument_bytes(&self) -> usize {
        let ends =
            self.info().parameters.iter().map(|parameter| parameter.offset + parameter.bytes);
        ends.max().unwrap_or(0) as usize
    }

    /// Lays out one value for each parameter, refusing a wrong count or size.
    pub fn pack(&self, values: &[&[u8]]) -> Result<Vec<u8>> {
        let KernelInfo { name, parameters, .. } = self.info();
        let wanted: Vec<_> = parameters.iter().map(|parameter| parameter.bytes as usize).collect();
        let given: Vec<_> = values.iter().map(|value| value.len()).collect();
        if wanted != given {
            let detail = format!("{name} takes arguments of {wanted:?} bytes, not {given:?}");
            return Err(Code::InvalidValue.because(detail));
        }
        let mut packed = vec![0; self.argument_bytes()];
        for (parameter, value) in parameters.iter().zip(values) {
            packed[parameter.offset as usize..][..value.len()].copy_from_slice(value);
        }
        Ok(packed)
    }

    /// The dynamic shared memory that a launch may ask for.
    pub fn shared_limit(&self) -> u32 {
        self.module.0.shared_limits[self.index].get()
    }

    pub(crate) fn set_shared_limit(&self, bytes: u32) {
        self.module.0.shared_limits[self.index].set(bytes);
    }

    /// Where its descriptor is.
    pub(crate) fn program(&self) -> DevicePtr {
        self.module.0.layout.start + self.index as u64 * ALIGNMENT
    }
}
