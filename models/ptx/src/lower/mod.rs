//! Turns one kernel, and the functions that it can call, into [IR](crate::ir).

mod builder;
mod control;
mod convert;
mod float;
mod image;
mod integer;
mod matrix;
mod memory;
mod modifiers;
mod names;
mod operands;
mod video;
mod warp;

use egpusim_spec::program::{AssemblyError, KernelInfo, Parameter};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::{self, Draft};
use crate::ir::{
    AtomicOp, BasicBlock, Builtin, CallSite, Class, Detail, Function, ImageOp, Instr, Kernel, Op,
    Reg, Slot, Space,
};
use crate::link::{ItemId, Linked};
use crate::store::Key;
use crate::syntax::{Declaration, LineError};
use builder::Builder;
use operands::Registers;

/// The most local memory that one thread can have.
pub const MAX_LOCAL_BYTES: u32 = 512 << 10;
/// Frames keep the alignment of the widest access.
pub const FRAME_ALIGN: u32 = 16;
/// No space but global memory is larger than this.
const MAX_SPACE_BYTES: u64 = 1 << 20;
const MAX_REGISTERS: usize = 1 << 20;

/// Why an instruction cannot be lowered. The caller adds the line.
type Problem = String;
type Result<T = (), E = Problem> = std::result::Result<T, E>;

/// What the functions of one kernel share.
struct Context<'a> {
    linked: &'a Linked,
    registers: usize,
    shared: Layout,
    shared_offsets: FxHashMap<ItemId, u32>,
    dynamic_shared_align: u64,
    /// Where the shared memory that CUDA's own headers use lies, if they do.
    reserved_shared: Option<Slot>,
    sites: u32,
    calls: Vec<CallSite>,
    /// Whether any load is `.cg`.
    passes_l1: bool,
}

/// Hands out offsets in a state space.
#[derive(Clone, Copy, Default)]
struct Layout {
    bytes: u32,
}

impl Layout {
    fn place(&mut self, bytes: u64, align: u64) -> Result<Slot> {
        let offset = u64::from(self.bytes).next_multiple_of(align);
        if offset + bytes > MAX_SPACE_BYTES {
            let what = "shared, local or parameter data";
            return Err(format!("more than {MAX_SPACE_BYTES} bytes of {what}"));
        }
        self.bytes = (offset + bytes) as u32;
        Ok(Slot { offset: offset as u32, bytes: bytes as u32 })
    }

    fn declare(&mut self, variable: &Declaration) -> Result<Slot> {
        self.place(variable.bytes, variable.align)
    }
}

/// A function whose blocks are not yet part of the kernel.
struct Lowered {
    id: ItemId,
    blocks: Vec<Draft>,
    function: Function,
    callees: Vec<ItemId>,
}

/// Where a kernel's arguments lie.
pub fn parameters(linked: &Linked, id: ItemId) -> Result<Vec<Parameter>, AssemblyError> {
    let mut layout = Layout::default();
    let place = |parameter: &Declaration| match layout.declare(parameter) {
        Ok(Slot { offset, bytes }) => Ok(Parameter { offset, bytes }),
        Err(problem) => Err(LineError::new(parameter.line, problem).in_source(id.module)),
    };
    linked.function(id).parameters.iter().map(place).collect()
}

pub fn lower_kernel(linked: &Linked, id: ItemId, key: Key) -> Result<Kernel, AssemblyError> {
    let mut context = Context {
        linked,
        registers: 0,
        shared: Layout::default(),
        shared_offsets: FxHashMap::default(),
        dynamic_shared_align: 1,
        reserved_shared: None,
        sites: 0,
        calls: Vec::new(),
        passes_l1: false,
    };
    let functions = context.lower_callees_first(id)?;
    let syntax = linked.function(id);
    let dynamic_align = context.dynamic_shared_align as u32;
    let info = KernelInfo {
        name: syntax.name.clone(),
        parameters: parameters(linked, id)?,
        static_shared_bytes: context.shared.bytes.next_multiple_of(dynamic_align),
        max_threads: syntax.max_threads,
        ..KernelInfo::default()
    };
    let mut kernel = Kernel {
        key,
        info,
        code: Vec::new(),
        blocks: Vec::new(),
        functions: Vec::new(),
        calls: context.calls,
        registers: context.registers,

        sites: context.sites,
        required_block: syntax.required_block,
        polls: false,
        independent: true,
        reduces: false,
        listens: context.passes_l1,
        cache: Default::default(),
    };
    let graph: FxHashMap<_, _> = functions.iter().map(|f| (f.id, f.callees.clone())).collect();
    for mut function in functions {
        function.function.is_recursive = reaches_itself(&graph, function.id);
        append(&mut kernel, function);
    }
    summarise(&mut kernel);
    // Beyond its live values, ptxas needs a few registers for addresses and the ABI.
    let resident = syntax.max_threads.unwrap_or(1).saturating_mul(syntax.min_blocks.unwrap_or(1));
    let limit = syntax.max_registers.unwrap_or(255).min(65536 / resident.max(1));
    kernel.info.registers = (kernel.info.registers + 6).min(limit.clamp(16, 255));
    Ok(kernel)
}

impl Context<'_> {
    fn new_register(&mut self, class: Class) -> Result<Reg> {
        if self.registers == MAX_REGISTERS {
            return Err(format!("more than {MAX_REGISTERS} registers"));
        }
        self.registers += 1;
        Ok(Reg { index: self.registers as u32 - 1, word: 0, class })
    }

    fn new_words(&mut self, count: usize) -> Result<Registers> {
        (0..count).map(|_| self.new_register(Class::Narrow)).collect()
    }

    fn lower_callees_first(&mut self, kernel: ItemId) -> Result<Vec<Lowered>, AssemblyError> {
        let mut lower = |id: ItemId| {
            let (mut lowered, indirect) =
                Builder::lower(self, id).map_err(|error| error.in_source(id.module))?;
            if indirect {
                lowered.callees.extend(self.linked.pointer_targets());
            }
            Ok((lowered, 0))
        };
        let mut seen = FxHashSet::from_iter([kernel]);
        let (mut done, mut stack) = (Vec::new(), vec![lower(kernel)?]);
        while let Some((function, visited)) = stack.pop() {
            let Some(&callee) = function.callees.get(visited) else {
                done.push(function);
                continue;
            };
            stack.push((function, visited + 1));
            if seen.insert(callee) {
                stack.push(lower(callee)?);
            }
        }
        Ok(done)
    }
}

fn reaches_itself(graph: &FxHashMap<ItemId, Vec<ItemId>>, start: ItemId) -> bool {
    let (mut seen, mut pending) = (FxHashSet::default(), graph[&start].clone());
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            pending.extend(&graph[&id]);
        }
    }
    seen.contains(&start)
}

fn append(kernel: &mut Kernel, mut lowered: Lowered) {
    flow::prevent_overtaking(&mut lowered.blocks);
    let mut drafts = flow::arrange(lowered.blocks);
    let mut live_in = flow::live_in(&drafts);
    let register_words = flow::place_registers(&mut drafts, &mut live_in);
    kernel.info.registers = kernel.info.registers.max(flow::peak_words(&drafts, &live_in));
    kernel.info.local_bytes = kernel.info.local_bytes.saturating_add(lowered.function.frame_bytes);
    let first = kernel.blocks.len();
    for (draft, live_in) in drafts.iter().zip(live_in) {
        let start = kernel.code.len() as u32;
        kernel.blocks.push(BasicBlock {
            code: start..start + draft.code.len() as u32,
            successors: draft.successors.iter().map(|next| next + first as u32).collect(),
            latch: None,
            live_in,
            waits: false,
        });
        kernel.code.extend_from_slice(&draft.code);
    }
    flow::classify_loops(&drafts, &mut kernel.blocks[first..]);
    let blocks = first as u32..kernel.blocks.len() as u32;
    kernel.functions.push(Function { blocks, register_words, ..lowered.function });
}

fn summarise(kernel: &mut Kernel) {
    let mut is_read = vec![false; kernel.registers];
    for reg in kernel.code.iter().flat_map(Instr::reads) {
        is_read[reg.index as usize] = true;
    }
    let is_heard = |instr: &Instr| instr.destinations.iter().any(|reg| is_read[reg.index as usize]);
    for instr in &kernel.code {
        kernel.polls |= instr.polls();
        let global = |space| matches!(space, Space::Generic | Space::Global);
        kernel.independent &= match instr.op {
            Op::Load(place) | Op::Store(place) => !(place.coherent && global(place.space)),
            Op::Atomic(op, place) if global(place.space) => {
                kernel.reduces = true;
                op != AtomicOp::Cas && !is_heard(instr)
            }
            Op::Builtin(builtin) => {
                !matches!(builtin, Builtin::Print | Builtin::Malloc | Builtin::Free)
            }
            _ => true,
        };
        kernel.listens |= match instr.op {
            Op::Load(place) | Op::Store(place) => place.coherent && global(place.space),
            Op::Atomic(_, place) => global(place.space) && is_heard(instr),
            op => op == Op::Fence,
        };
        match instr.op {
            Op::Builtin(Builtin::Print) => kernel.info.prints = true,
            Op::Builtin(Builtin::AssertFail) => kernel.info.asserts = true,
            Op::Image(ImageOp::Read(read)) if read.detail == Detail::Gradients => {
                kernel.info.samples_by_gradient = true;
            }
            Op::Builtin(Builtin::Malloc | Builtin::Free) => kernel.info.uses_heap = true,
            Op::Clock { .. } => kernel.info.reads_clock = true,
            _ => {}
        }
    }
    kernel.info.communicates = !kernel.independent || kernel.reduces;
}
