//! Modules: linked PTX in GPU memory, and the kernels and variables in it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use egpusim_driver::gpu::{Command, Extent, Info};
use egpusim_spec::program::{KernelDescriptor, KernelInfo, ModuleImage};
use zerocopy::IntoBytes;

use crate::context::WeakContext;
use crate::{Code, Context, DevicePtr, Op, RegionKind, Result};

/// A QMD's program address, and the data segment, are aligned to this.
const ALIGNMENT: u64 = 256;

/// The shared memory that a block may have unless its kernel opts in to more.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// Code and variables in one context's memory. Clones share it.
#[derive(Clone)]
pub struct Module(Rc<Loaded>);

struct Loaded {
    context: WeakContext,
    layout: Layout,
    image: Rc<ModuleImage>,
    /// For each kernel, the dynamic shared memory that a launch may ask for.
    shared_limits: Vec<Cell<u32>>,
    /// For each kernel, the share of L1 that the program would like as shared memory.
    carveouts: Vec<Cell<Option<u8>>>,
    samples_by_gradient: bool,
    unloaded: Cell<bool>,
}

/// A module in memory: a descriptor for each kernel, then the text. The data segment follows,
/// unless it is in managed memory.
#[derive(Clone, Copy)]
struct Layout {
    start: DevicePtr,
    data: DevicePtr,
}

/// One kernel of a module.
#[derive(Clone, PartialEq)]
pub struct Function {
    module: Module,
    index: usize,
}

fn text_offset(image: &ModuleImage) -> u64 {
    image.kernels.len() as u64 * ALIGNMENT
}

/// The size of the descriptors and the text.
fn code_bytes(image: &ModuleImage) -> u64 {
    (text_offset(image) + image.text.len() as u64 + 1).next_multiple_of(ALIGNMENT)
}

impl Layout {
    fn code(&self, image: &ModuleImage) -> Vec<u8> {
        let mut bytes = Vec::new();
        for index in 0..image.kernels.len() {
            let descriptor = KernelDescriptor {
                magic: KernelDescriptor::MAGIC,
                kernel_index: (index as u32).into(),
                text_address: (self.start + text_offset(image)).0.into(),
                text_bytes: (image.text.len() as u64).into(),
                data_address: self.data.0.into(),
            };
            bytes.extend(descriptor.as_bytes());
            bytes.resize((index + 1) * ALIGNMENT as usize, 0);
        }
        bytes.extend(image.text.as_bytes());
        bytes.resize(code_bytes(image) as usize, 0);
        bytes
    }

    /// The data segment, but for the zeros at its end.
    fn initial_data(&self, image: &ModuleImage) -> Vec<u8> {
        let mut bytes = image.initial_data.clone();
        for &offset in &image.relocations {
            if let Some(word) = bytes.get_mut(offset as usize..).and_then(<[u8]>::first_chunk_mut) {
                *word = u64::from_le_bytes(*word).wrapping_add(self.data.0).to_le_bytes();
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

impl Module {
    /// The context that it was loaded into, if that is still there.
    pub fn context(&self) -> Option<Context> {
        self.0.context.upgrade()
    }

    /// The kernel with this name, as mangled.
    pub fn function(&self, name: &str) -> Result<Function> {
        let found = self.functions().find(|function| function.info().name == name);
        found.ok_or_else(|| Code::SymbolNotFound.because(format!("no kernel is named {name}")))
    }

    /// The architecture that its PTX was written for, such as 86.
    pub fn target(&self) -> Option<u32> {
        let (_, rest) = self.0.image.text.split_once(".target")?;
        let digits = rest.trim_start().strip_prefix("sm_")?;
        digits.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }

    /// The size of its variables in constant memory.
    pub fn constant_bytes(&self) -> u64 {
        let ModuleImage { text, variables, .. } = &*self.0.image;
        let mut names = BTreeSet::new();
        for statement in text.split([';', '\n']) {
            let declaration = statement.split('=').next().unwrap_or_default();
            if declaration.split_whitespace().take(2).any(|word| word == ".const") {
                names.extend(declaration.split(|c: char| c.is_whitespace() || "[,".contains(c)));
            }
        }
        variables.iter().filter(|it| names.contains(it.name.as_str())).map(|it| it.bytes).sum()
    }

    /// Whether any of its code has a `tex.grad`.
    pub fn samples_by_gradient(&self) -> bool {
        self.0.samples_by_gradient
    }

    /// Every kernel.
    pub fn functions(&self) -> impl Iterator<Item = Function> {
        (0..self.0.image.kernels.len()).map(|index| Function { module: self.clone(), index })
    }

    /// The address and size of the variable with this name, as mangled.
    pub fn variable(&self, name: &str) -> Result<(DevicePtr, u64)> {
        let found = self.0.image.variables.iter().find(|variable| variable.name == name);
        found
            .map(|variable| (self.0.layout.data + variable.offset, variable.bytes))
            .ok_or_else(|| Code::SymbolNotFound.because(format!("no variable is named {name}")))
    }

    pub(crate) fn check_loaded_in(&self, context: &Context) -> Result {
        if !self.0.context.is(&context.0) || self.0.unloaded.get() {
            return Err(Code::InvalidResourceHandle.because("the module is not in this context"));
        }
        Ok(())
    }

    /// Copies a linked module to the GPU.
    pub async fn load(context: &Context, image: Rc<ModuleImage>) -> Result<Module> {
        context.call().await?;
        let bytes = code_bytes(&image).saturating_add(image.data_bytes);
        let start = context.allocate_as(RegionKind::Module, bytes).await?;
        let layout = Layout { start, data: start + code_bytes(&image) };
        let contents = [layout.code(&image), layout.initial_data(&image)].concat();
        let written = contents.len() as u64;
        if written < bytes {
            let zeros = Op::fill(context, start + written, 0, &[0], Extent::line(bytes - written))?;
            context.queue(&context.0.own_stream, zeros).await?;
        }
        Self::finish_loading(context, image, layout, contents).await
    }

    /// As [`Self::load`], with all its variables in managed memory, which lasts as long as
    /// the context.
    pub async fn load_with_managed_data(
        context: &Context,
        image: Rc<ModuleImage>,
    ) -> Result<Module> {
        // No variable starts the allocation, so none can be freed.
        let data =
            context.allocate_managed(image.data_bytes.saturating_add(ALIGNMENT) as usize).await?;
        let start = context.allocate_as(RegionKind::Module, code_bytes(&image)).await?;
        let layout = Layout { start, data: data.address + ALIGNMENT };
        data.pages.write(ALIGNMENT as usize, &layout.initial_data(&image));
        let code = layout.code(&image);
        Self::finish_loading(context, image, layout, code).await
    }

    async fn finish_loading(
        context: &Context,
        image: Rc<ModuleImage>,
        layout: Layout,
        contents: Vec<u8>,
    ) -> Result<Module> {
        context.queue(&context.0.own_stream, Command::InvalidateCode.into()).await?;
        context.upload_on(&context.0.own_stream, layout.start, contents).await?;
        let limit =
            |kernel: &KernelInfo| DEFAULT_SHARED_BYTES.saturating_sub(kernel.static_shared_bytes);
        let shared_limits = image.kernels.iter().map(limit).map(Cell::new).collect();
        let samples_by_gradient = image.text.contains("tex.grad.");
        let carveouts = vec![Cell::new(None); image.kernels.len()];
        let (context, unloaded) = (context.downgrade(), Cell::new(false));
        Ok(Module(Rc::new(Loaded {
            context,
            layout,
            image,
            shared_limits,
            carveouts,
            samples_by_gradient,
            unloaded,
        })))
    }

    /// Waits for the context's work, then frees a module's memory.
    pub async fn unload(&self, context: &Context) -> Result {
        context.call().await?;
        context.until_idle().await?;
        self.check_loaded_in(context)?;
        self.0.unloaded.set(true);
        let region = context.runtime().region_at(self.0.layout.start, &[RegionKind::Module])?;
        context.release(region).await;
        Ok(())
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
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

    /// Lets its launches ask for up to `bytes` of dynamic shared memory.
    pub fn set_shared_limit(&self, bytes: u32) -> Result {
        if bytes.saturating_add(self.info().static_shared_bytes) > Info::MAX_SHARED_BYTES_PER_BLOCK
        {
            return Err(Code::InvalidValue.because("the GPU has not that much shared memory"));
        }
        self.module.0.shared_limits[self.index].set(bytes);
        Ok(())
    }

    /// The percentage of L1 that the program would like as shared memory. It is only remembered.
    pub fn carveout(&self) -> &Cell<Option<u8>> {
        &self.module.0.carveouts[self.index]
    }

    /// Whether it can reach host memory through its module's variables.
    pub(crate) fn has_managed_data(&self) -> bool {
        let Loaded { layout, image, .. } = &*self.module.0;
        layout.data != layout.start + code_bytes(image)
    }

    /// Where its descriptor is.
    pub(crate) fn program(&self) -> DevicePtr {
        self.module.0.layout.start + self.index as u64 * ALIGNMENT
    }
}
