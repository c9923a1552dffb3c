//! Memory that graphs allocate and free.
//!
//! It has VRAM behind it from when its node is made until no graph names it and the program has
//! freed it. A launch only says whether it counts as allocated.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::{Code, Context, DevicePtr, Graph, NodeId, Result, Step, Stream};

/// One allocation. Clones share it.
#[derive(Clone)]
pub struct GraphMemory(Rc<Block>);

struct Block {
    address: DevicePtr,
    bytes: u64,
    is_allocated: Cell<bool>,
}

/// A context's allocations that belong to graphs.
#[derive(Default)]
pub struct GraphHeap {
    blocks: RefCell<BTreeMap<DevicePtr, GraphMemory>>,
    peak_bytes: Cell<u64>,
}

impl GraphMemory {
    /// The same in every launch.
    pub fn address(&self) -> DevicePtr {
        self.0.address
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    /// The program frees it, outside any graph.
    pub(crate) fn end(&self) -> Result {
        if self.0.is_allocated.take() { Ok(()) } else { Err(not_allocated()) }
    }

    fn is_orphan(&self) -> bool {
        Rc::strong_count(&self.0) == 1 && !self.0.is_allocated.get()
    }
}

fn not_allocated() -> crate::Error {
    Code::InvalidValue.because("no launch of its graph has left that memory allocated")
}

/// Does a launch's allocations and frees, or if one of them cannot be done, none.
pub(crate) fn follow_launch(steps: &[Step], frees_leftovers: bool) -> Result {
    let mut changes = BTreeMap::new();
    for (memory, allocates) in steps.iter().filter_map(Step::memory) {
        let before = changes.insert(memory.address(), (memory, allocates));
        match (before.map_or(memory.0.is_allocated.get(), |(_, is)| is), allocates) {
            (false, false) => return Err(not_allocated()),
            (true, true) if !frees_leftovers => {
                let why = "the last launch's memory has not been freed";
                return Err(Code::InvalidValue.because(why));
            }
            _ => {}
        }
    }
    for (memory, is_allocated) in changes.into_values() {
        memory.0.is_allocated.set(is_allocated);
    }
    Ok(())
}

impl GraphHeap {
    /// Memory for a node that will come after `dependencies`. What is freed before them is reused.
    pub async fn allocate(
        &self,
        context: &Context,
        graph: &Graph,
        dependencies: &[NodeId],
        bytes: u64,
    ) -> Result<GraphMemory> {
        if bytes == 0 {
            return Err(Code::InvalidValue.because("a graph cannot allocate nothing"));
        }
        let fits = |it: &GraphMemory| it.bytes() == bytes && self.get(it.address()).is_ok();
        if let Some(freed) = graph.freed_before(dependencies).into_iter().find(fits) {
            return Ok(freed);
        }
        if !context.is_busy() {
            self.trim(context).await?;
        }
        let address = match context.allocate(bytes).await {
            Err(_) if context.is_busy() => {
                self.trim(context).await?;
                context.allocate(bytes).await?
            }
            result => result?,
        };
        let memory = GraphMemory(Rc::new(Block { address, bytes, is_allocated: Cell::new(false) }));

        self.blocks.borrow_mut().insert(address, memory.clone());
        self.peak_bytes.update(|peak| peak.max(self.bytes()));
        Ok(memory)
    }

    /// Adds an allocation to the capture that `stream` is in.
    pub async fn allocate_in_capture(
        &self,
        context: &Context,
        stream: &Stream,
        bytes: u64,
    ) -> Result<DevicePtr> {
        let capture = stream.capture_info().ok_or(Code::IllegalState)?;
        let memory = self.allocate(context, &capture.graph, &capture.dependencies, bytes).await?;
        stream.capture(Step::Allocate(memory.clone())).map(|()| memory.address())
    }

    /// The graphs' allocation that starts at `address`.
    pub fn get(&self, address: DevicePtr) -> Result<GraphMemory> {
        let memory = self.blocks.borrow().get(&address).cloned();
        memory.ok_or_else(|| Code::InvalidValue.because("no graph allocated that memory"))
    }

    /// Frees what no graph can use again, once the work that is queued has finished.
    pub async fn trim(&self, context: &Context) -> Result {
        let blocks = &self.blocks;
        let orphans: Vec<_> = blocks.borrow_mut().extract_if(.., |_, it| it.is_orphan()).collect();
        for (address, _) in orphans {
            context.until_idle().await?;
            context.free_unused(address).await;
        }
        Ok(())
    }

    /// How much memory graphs hold.
    pub fn bytes(&self) -> u64 {
        self.blocks.borrow().values().map(GraphMemory::bytes).sum()
    }

    /// The most that they have held since [`Self::reset_peak`].
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.get()
    }

    /// Starts the peak afresh.
    pub fn reset_peak(&self) {
        self.peak_bytes.set(self.bytes());
    }
}
