//! Linked PTX text, parsed once for the whole process.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use egpusim_spec::program::{AssemblyError, KernelInfo, ModuleImage};

use crate::ir::{Kernel, Origin};
use crate::link::{Linked, MODULE_SEPARATOR};
use crate::lower::{lower_kernel, parameters};

/// Longer text is refused.
const MAX_TEXT_BYTES: usize = 1 << 30;
/// The cache keeps this many programs, and this much text, unless the newest alone is larger.
const CACHED_PROGRAMS: usize = 256;
const CACHED_TEXT_BYTES: usize = 64 << 20;

/// Recently loaded programs, newest first.
static CACHE: Mutex<VecDeque<Arc<Program>>> = Mutex::new(VecDeque::new());

/// Links PTX modules into an image. It is an [`Assembler`](egpusim_spec::program::Assembler).
pub fn assemble(sources: &[&str]) -> Result<ModuleImage, AssemblyError> {
    let clean = |source: &&str| source.trim_end_matches('\0').replace(MODULE_SEPARATOR, " ");
    let text = sources.iter().map(clean).collect::<Vec<_>>().join(MODULE_SEPARATOR);
    let program = Program::load(&text)?;
    let data = &program.linked.data;
    Ok(ModuleImage {
        text,
        kernels: (0..program.kernels.len()).map(|index| program.info(index)).collect(),
        variables: data.variables.clone(),
        data_bytes: data.bytes,
        initial_data: data.initial.clone(),
        relocations: data.relocations.clone(),
    })
}

/// A parsed [`ModuleImage::text`], or any single PTX module.
#[derive(Debug)]
pub struct Program {
    linked: Linked,
    /// Each is lowered on first use.
    kernels: Vec<OnceLock<Result<Arc<Kernel>, AssemblyError>>>,
}

impl Program {
    /// Parses `text`, unless it is among the recently loaded.
    pub fn load(text: &str) -> Result<Arc<Self>, AssemblyError> {
        if text.len() > MAX_TEXT_BYTES {
            let message = format!("more than {MAX_TEXT_BYTES} bytes of PTX");
            return Err(AssemblyError { source_index: 0, line: 1, message });
        }
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = cache().iter().find(|program| program.linked.text == text).cloned();
        let program = match cached {
            Some(program) => program,
            None => {
                let linked = Linked::new(text)?;
                let kernels = linked.kernels.iter().map(|_| OnceLock::new()).collect();
                Arc::new(Self { kernels, linked })
            }
        };
        let mut cache = cache();
        let mut bytes = text.len();
        cache.retain(|other| {
            bytes += other.linked.text.len();
            !Arc::ptr_eq(other, &program) && bytes <= CACHED_TEXT_BYTES
        });
        cache.push_front(program.clone());
        cache.truncate(CACHED_PROGRAMS);
        Ok(program)
    }

    /// The size of a kernel's packed arguments, if there is such a kernel.
    pub fn argument_bytes(&self, kernel_index: usize) -> Option<usize> {
        let parameters =
            self.kernel(kernel_index)?.as_ref().map_or(&[][..], |k| &k.info.parameters);
        Some(parameters.last().map_or(0, |last| (last.offset + last.bytes) as usize))
    }

    /// The lowered kernel, or why it cannot run. `None` if there is no such kernel.
    pub fn kernel(&self, index: usize) -> Option<&Result<Arc<Kernel>, AssemblyError>> {
        let lower = || lower_kernel(&self.linked, self.linked.kernels[index]).map(Arc::new);
        Some(self.kernels.get(index)?.get_or_init(lower))
    }

    /// Panics if there is no such kernel.
    pub fn info(&self, index: usize) -> KernelInfo {
        let id = self.linked.kernels[index];
        match self.kernel(index) {
            Some(Ok(kernel)) => kernel.info.clone(),
            failed => KernelInfo {
                name: self.linked.function(id).name.clone(),
                parameters: parameters(&self.linked, id).unwrap_or_default(),
                unsupported: failed.and_then(|result| result.as_ref().err()).cloned(),
                ..KernelInfo::default()
            },
        }
    }

    /// `file:line` in the CUDA source, if the PTX says.
    pub fn source_location(&self, origin: Origin) -> Option<String> {
        let file = self.linked.file_name(origin.module.into(), origin.file)?;
        Some(format!("{file}:{}", origin.source_line))
    }
}
