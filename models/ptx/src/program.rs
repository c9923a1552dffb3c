//! Linked PTX text, parsed once for the whole process.

use std::sync::Arc;

use egpusim_spec::program::{AssemblyError, ModuleImage};

/// Links PTX modules into an image. It is an [`Assembler`](egpusim_spec::program::Assembler).
pub fn assemble(sources: &[&str]) -> Result<ModuleImage, AssemblyError> {
    Program::load(&sources.concat()).map(|_| ModuleImage::default())
}

/// A parsed [`ModuleImage::text`], or any single PTX module.
#[derive(Debug)]
pub struct Program {}

impl Program {
    /// Parses `text`, unless it is among the recently loaded.
    pub fn load(_text: &str) -> Result<Arc<Self>, AssemblyError> {
        Err(AssemblyError { source_index: 0, line: 1, message: "no PTX parser yet".into() })
    }

    /// The size of a kernel's packed arguments, if there is such a kernel.
    pub fn argument_bytes(&self, _kernel_index: usize) -> Option<usize> {
        None
    }
}
