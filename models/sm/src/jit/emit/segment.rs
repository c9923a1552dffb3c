//! Compiles one segment, with the way to the interpreter for when one of its checks fails.

use egpusim_codegen::{Graph, Label, Value};

use super::control::Compiler;
use super::locate::{Access, group};
use super::operands::Emitter;
use super::{call, in_seat};
use crate::ir::{Collective, Instr, Op, Space, Ty};
use crate::jit::plan::{Method, Segment, place_of};
use crate::jit::routines::{Routine, updates_in};
use crate::jit::shapes::Affine;

/// Ends the graph that a segment's work ends in.
pub type Ending<'a> = &'a dyn Fn(&Emitter);

impl<'a> Compiler<'a> {
    /// The code starts at `start`, or where the last graph ran out.
    pub fn segment(&mut self, index: usize, start: Option<Label>, ending: Ending) {
        let (segment, fallback) = (&self.plan.segments[index], self.program.label());
        let first = &self.kernel.code[segment.code.start as usize];
        let mut can_fail = true;
        match segment.method {
            Method::Interpreted => return self.interpret(index, start, ending),
            Method::Generic => {
                let mut next = start;
                let is_possible = |&&space: &&Space| match first.op {
                    Op::Load(_) => true,
                    Op::Store(_) => space != Space::Param,
                    _ => updates_in(space),
                };
                for &space in self.plan.generic_spaces.iter().filter(is_possible) {
                    let (here, elsewhere) = (self.program.label(), self.program.label());
                    self.emit(next, segment.block, fallback, |e| {
                        e.g.branch(e.points_into(first.sources[0], space), here, elsewhere)
                    });
                    self.work(segment, Some(here), (Some(space), fallback), ending);
                    next = Some(elsewhere);
                }
                self.work(segment, next, (None, fallback), ending);
            }
            Method::Fused | Method::Called => {
                can_fail = self.work(segment, start, (None, fallback), ending)
            }
        }
        if can_fail {
            let was_rare = self.program.set_rare(true);
            self.interpret(index, Some(fallback), ending);
            self.program.set_rare(was_rare);
        }
    }

    /// Appends a graph that `work` fills. Returns whether it has checks.
    pub fn emit(
        &mut self,
        start: Option<Label>,
        block: u32,
        fallback: Label,
        work: impl FnOnce(&Emitter),
    ) -> bool {
        let graph = self.program.graph();
        work(&Emitter::new(&graph, self.kernel, self.plan, block, fallback));
        let has_checks = graph.has_guards();
        self.program.append(start, graph);
        has_checks
    }

    fn interpret(&mut self, index: usize, start: Option<Label>, ending: Ending) {
        let (block, goes_on, handed_back) =
            (self.plan.segments[index].block, self.program.label(), self.turns.handed_back);
        self.emit(start, block, goes_on, |e| {
            let g: &Graph = e.g;
            let arguments = [g.load(4, in_seat!(g, index)), g.constant(index as u64), e.mask()];
            g.branch(
                e.unflushed(|| call(g, Routine::Interpret, 0, &arguments)),
                handed_back,
                goes_on,
            );
        });
        self.emit(Some(goes_on), block, goes_on, ending);
    }

    /// A generic address is taken to lie in `space`, or else in global memory. Returns whether there are checks.
    fn work(
        &mut self,
        segment: &Segment,
        start: Option<Label>,
        (space, fallback): (Option<Space>, Label),
        ending: Ending,
    ) -> bool {
        let (code, first) =
            (segment.instructions(self.kernel), &self.kernel.code[segment.code.start as usize]);
        let checks =
            group(code, |at| self.plan.shapes.wary.contains(&(segment.code.start + at as u32)));
        let accesses = Vec::from_iter(code.iter().zip(segment.code.clone()).zip(checks).map(
            |((instr, pc), check)| {
                let own = place_of(instr)?.space;
                Some(Access {
                    instr,
                    pc,
                    space: space.filter(|_| own == Space::Generic).unwrap_or(own),
                    check: check?,
                })
            },
        ));
        let subroutine = match first.op {
            Op::Collective(Collective::Mma(mma)) => Some(self.subroutine(mma, first.ty)),
            _ => None,
        };
        let has_results_later =
            !matches!(first.op, Op::Load(_) | Op::Store(_)) && segment.method != Method::Fused;
        let (observes, mut lengths) = (self.observes, Vec::new());
        let keep = |e: &Emitter, pc| {
            segment.outputs.iter().filter(|(at, _)| *at == pc).for_each(|&(_, reg)| e.keep(reg))
        };
        let has_checks = self.emit(start, segment.block, fallback, |e| {
            let mut seen: Vec<(u32, Vec<Value>)> = Vec::new();
            for ((instr, pc), access) in code.iter().zip(segment.code.clone()).zip(&accesses) {
                if let Some(access) = access.as_ref().filter(|access| access.space != Space::Param)
                {
                    seen.extend(observes.then(|| (pc, e.addresses(access))));
                    lengths.extend(
                        (access.space.window() == 0)
                            .then(|| (access.check.site, e.checked_bytes(access))),
                    );
                }
                e.instruction(instr, pc, access.as_ref());
                if !has_results_later {
                    keep(e, pc);
                }
            }
            e.finish_checks();
            if let Some(subroutine) = subroutine {
                e.unflushed(|| e.g.run(subroutine));
            }
            if !has_results_later {
                seen.iter().for_each(|(pc, addresses)| e.note_access(*pc, addresses));
                ending(e);
            }
        });
        if has_results_later {
            self.emit(None, segment.block, fallback, |e| {
                let seen =
                    accesses[0].as_ref().filter(|_| observes).map(|access| e.addresses(access));
                accesses[0]
                    .as_ref()
                    .map_or_else(|| e.take_fragment(first), |access| e.take_updated(access));
                keep(e, segment.code.start);
                seen.inspect(|addresses| e.note_access(segment.code.start, addresses));
                ending(e);
            });
        }
        for (site, bytes) in lengths {
            self.lengths[site as usize] = bytes;
        }
        has_checks
    }
}

impl Emitter<'_> {
    /// For a call of code that needs the host's usual treatment of subnormals.
    pub fn unflushed<T>(&self, call: impl FnOnce() -> T) -> T {
        let set = |flushes| self.plan.host_flushes.then(|| self.g.set_flushing(flushes));
        set(false);
        let result = call();
        set(true);
        result
    }

    fn instruction(&self, instr: &Instr, pc: u32, access: Option<&Access>) {
        match (instr.op, access) {
            (Op::Int(op), _) => match self.plan.shapes.result(instr, pc) {
                Some(shape) => self.scalar_integer(op, instr, shape),
                None => self.integer(op, instr),
            },
            (Op::Float(op, mode), _) => self.float(op, mode, instr),
            (Op::Load(_), Some(access)) => self.load_from(access),
            (Op::Store(_), Some(access)) => self.store_to(access),
            (_, Some(access)) => self.update(access),
            (Op::Collective(Collective::Mma(_)), _) => self.pass_fragments(instr),
            (Op::Collective(op), _) => self.collective(op, instr),
            (Op::ActiveMask, _) => self.define_scalar(
                instr.destinations[0],
                Ty::U32,
                Affine::UNIFORM,
                [self.mask(); 2],
            ),
            _ => {}
        }
    }
}
