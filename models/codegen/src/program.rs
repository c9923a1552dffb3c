//! One function in the making: its labels, and its graphs in the order of their code.

use crate::allocate::allocate;
use crate::assembler::Assembler;
use crate::schedule::schedule;
use crate::{Graph, Label, Target, arm, x86};

/// The function's argument points to a multiple of 64 bytes, and this many there are for its own use.
pub const SPILL_BYTES: usize = 32 << 10;

/// Arm's longest branches reach no further.
const MOST_CODE_BYTES: usize = 128 << 20;

/// It becomes an `extern "C" fn(frame: *mut u8) -> u64`, which starts at the first graph.
pub struct Program {
    target: Target,
    assembler: Box<dyn Assembler>,
    labels: u32,
    /// What is kept for the end, away from the code that usually runs.
    rare: Vec<(Option<Label>, Graph)>,
    is_in_rare_code: bool,
    is_too_large: bool,
}

impl Program {
    pub fn new(target: Target) -> Self {
        let assembler: Box<dyn Assembler> = match target {
            Target::Avx512 | Target::Avx2 => Box::new(x86::X86::new(target)),
            Target::Neon => Box::new(arm::Arm::new()),
        };
        let (rare, is_in_rare_code, is_too_large) = Default::default();
        Self { target, assembler, labels: 0, rare, is_in_rare_code, is_too_large }
    }

    pub fn graph(&self) -> Graph {
        Graph::new(self.target)
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    /// Says whether the next graphs seldom run, and gives what was said before. No graph of one kind
    /// runs on into one of the other.
    pub fn set_rare(&mut self, is_rare: bool) -> bool {
        std::mem::replace(&mut self.is_in_rare_code, is_rare)
    }

    pub fn append(&mut self, label: Option<Label>, graph: Graph) {
        if self.is_in_rare_code {
            return self.rare.push((label, graph));
        }
        if let Some(label) = label {
            self.assembler.bind(label);
        }
        let (nodes, literals) = (graph.nodes.into_inner(), graph.literals.into_inner());
        let schedule = schedule(&nodes, self.target);
        self.is_too_large |=
            allocate(&mut *self.assembler, &nodes, &literals, &schedule, self.target).is_err();
    }

    /// The code, which can run at any multiple of 64 bytes, unless a graph had too much to spill or
    /// the whole is too long. `table` is for [`Graph::dispatch`].
    pub fn finish(mut self, table: &[Label]) -> Option<Vec<u8>> {
        self.is_in_rare_code = false;
        for (label, graph) in std::mem::take(&mut self.rare) {
            self.append(label, graph);
        }
        let code = self.assembler.finish(table);
        (!self.is_too_large && code.len() <= MOST_CODE_BYTES).then_some(code)
    }
}
