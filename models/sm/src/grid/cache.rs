//! What is worked out for a kernel once, and kept for as long as its program.

use std::sync::{Arc, OnceLock};

use crate::ir::Kernel;
use crate::{jit, timing};

#[derive(Default)]
pub struct KernelCache {
    /// What its instructions cost.
    pub plan: OnceLock<Arc<timing::Plan>>,
    pub compiled: jit::Cache,
}

impl KernelCache {
    pub fn of(kernel: &Kernel) -> &Self {
        let cache = kernel.cache.get_or_init(|| Box::<Self>::default());
        cache.downcast_ref().expect("only this crate fills a kernel's cache")
    }
}
