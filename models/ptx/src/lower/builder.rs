//! Walks one function's statements and collects its basic blocks.

use super::modifiers::Modifiers;
use super::names::Scope;
use super::{Context, FRAME_ALIGN, Layout, Lowered, Result};
use crate::flow::Draft;
use crate::ir::{Class, Function, Instr, IntOp, Op, Origin, Reg, Slot, Source, Ty};
use crate::link::ItemId;
use crate::syntax::{Instruction, LineError, Operand, Statement};

pub(super) struct Builder<'c, 'a> {
    pub context: &'c mut Context<'a>,
    pub id: ItemId,
    pub is_kernel: bool,
    pub scopes: Vec<Scope<'c>>,
    pub blocks: Vec<Draft>,
    current: usize,
    origin: Origin,
    pub frame: Layout,
    pub frame_bytes: u32,
    /// The flag of `add.cc` and its kin, as 0 or 1.
    pub carry: Option<Reg>,
    /// Results declared with `.reg`, and where the caller finds them.
    pub register_results: Vec<(Source, Slot)>,
    pub callees: Vec<ItemId>,
    pub calls_indirectly: bool,
}

/// An instruction on its way through the lowering.
pub(super) struct Decoded<'i> {
    pub name: &'i str,
    pub modifiers: Modifiers<'i>,
    pub operands: &'i [Operand<'i>],
}

impl<'i> Decoded<'i> {
    pub fn exactly<const N: usize>(&self) -> Result<&'i [Operand<'i>; N]> {
        let count = self.operands.len();
        self.operands.try_into().map_err(|_| format!("it takes {N} operands, not {count}"))
    }
}

impl<'c, 'a: 'c> Builder<'c, 'a> {
    /// Also says whether the function calls through a pointer.
    pub fn lower(context: &mut Context<'a>, id: ItemId) -> Result<(Lowered, bool), LineError> {
        let linked = context.linked;
        let (syntax, statements) = (linked.function(id), linked.body(id)?);
        let mut builder = Builder {
            context,
            id,
            is_kernel: syntax.is_kernel,
            scopes: vec![Scope::default()],
            blocks: vec![Draft::default()],
            current: 0,
            origin: Origin { module: id.module as u16, line: syntax.line, ..Origin::default() },
            frame: Layout::default(),
            frame_bytes: 0,
            carry: None,
            register_results: Vec::new(),
            callees: Vec::new(),
            calls_indirectly: false,
        };
        let outcome =
            builder.signature(syntax).and_then(|slots| builder.body(&statements).map(|()| slots));
        let (results, parameters) =
            outcome.map_err(|problem| LineError::new(builder.origin.line, problem))?;
        let frame_bytes = builder.frame_bytes.next_multiple_of(FRAME_ALIGN);
        let address = linked.function_address(id);
        let (blocks, register_words, is_recursive) = (0..0, 0, false);
        let function = Function {
            address,
            blocks,
            register_words,
            is_recursive,
            frame_bytes,
            parameters,
            results,
        };
        let Builder { blocks, callees, calls_indirectly, .. } = builder;
        Ok((Lowered { id, blocks, function, callees }, calls_indirectly))
    }

    fn body(&mut self, statements: &'c [Statement<'c>]) -> Result {
        let mut scopes = self.scopes_with_labels(statements)?.into_iter();
        for statement in statements {
            match statement {
                Statement::Open => {
                    let frame = self.frame;
                    self.scopes.extend(scopes.next().map(|scope| Scope { frame, ..scope }));
                }
                Statement::Close => self.frame = self.scopes.pop().unwrap_or_default().frame,
                Statement::Declare(variable) => {
                    self.origin.line = variable.line;
                    self.declare(variable)?;
                }
                Statement::Label(name, _) => {
                    let block = self.label(name)?;
                    self.end_block(Op::Jump, &[], &[], &[block]);
                    self.current = block as usize;
                }
                Statement::BranchTargets(..) => {}
                Statement::Location { file, line } => {
                    (self.origin.file, self.origin.source_line) = (*file, *line);
                }
                Statement::Instruction(instruction) => {
                    self.origin.line = instruction.line;
                    let opcode = instruction.opcode;
                    self.guarded(instruction)
                        .map_err(|problem| format!("`{opcode:.200}`: {problem}"))?;
                }
            }
        }
        self.finish_thread_or_call()
    }

    /// The scopes in the order that they open. A label can be used before it appears.
    fn scopes_with_labels(&mut self, statements: &'c [Statement<'c>]) -> Result<Vec<Scope<'c>>> {
        let (mut scopes, mut open) = (Vec::<Scope>::new(), Vec::new());
        for statement in statements {
            match (statement, open.last().copied()) {
                (Statement::Open, _) => {
                    open.push(scopes.len());
                    scopes.push(Scope::default());
                }
                (Statement::Close, _) => drop(open.pop()),
                (Statement::Label(name, line), Some(scope)) => {
                    let earlier = scopes[scope].labels.insert(name, self.new_block());
                    if earlier.is_some() {
                        self.origin.line = *line;
                        return Err(format!("label `{name}` is defined twice"));
                    }
                }
                (Statement::BranchTargets(name, targets), Some(scope)) => {
                    scopes[scope].tables.insert(name, targets);
                }
                _ => {}
            }
        }
        Ok(scopes)
    }

    fn guarded(&mut self, instruction: &Instruction) -> Result {
        let (name, modifiers) = Modifiers::split(instruction.opcode);
        let mut decoded = Decoded { name, modifiers, operands: &instruction.operands };
        match &instruction.guard {
            None => self.instruction(&mut decoded)?,
            Some(guard) => {
                let (condition, negated) = self.condition(guard)?;
                if name == "bra" {
                    self.branch(&mut decoded, condition, negated)?;
                } else {
                    self.only_if(condition, negated, |builder| builder.instruction(&mut decoded))?;
                }
            }
        }
        decoded.modifiers.finish()
    }

    fn instruction(&mut self, decoded: &mut Decoded) -> Result {
        match decoded.name {
            "mov" => self.mov(decoded),
            "cvt" => self.convert(decoded),
            "cvta" | "isspacep" => self.convert_address(decoded),
            "set" | "setp" => self.compare(decoded),
            "selp" | "slct" => self.select(decoded),
            "ld" | "ldu" | "st" => self.load_or_store(decoded),
            "atom" | "red" => self.atomic(decoded),
            "cp" => self.copy_async(decoded),
            "tex" | "tld4" => self.read_texture(decoded),
            "suld" | "sust" => self.access_surface(decoded),
            "txq" | "suq" => self.query_image(decoded),
            "mbarrier" => self.mbarrier(decoded),
            "membar" | "fence" | "prefetch" | "prefetchu" | "applypriority" | "discard"
            | "createpolicy" | "pmevent" => self.hint(decoded),
            "griddepcontrol" => self.order_grids(decoded),
            "elect" => self.elect(decoded),
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" => self.transfer(decoded),
            "alloca" | "stacksave" | "stackrestore" => self.resize_stack(decoded),
            "bar" | "barrier" => self.barrier(decoded),
            "shfl" | "vote" | "match" | "redux" | "activemask" | "nanosleep" => {
                self.warp_wide(decoded)
            }
            "mma" | "wmma" | "ldmatrix" | "movmatrix" => self.matrix(decoded),
            name if name.starts_with('v') => self.video(decoded),
            _ if decoded.modifiers.ends_in_float() => self.float(decoded),
            _ => self.integer(decoded),
        }
    }

    /// Lowers `body` for the lanes where `condition` differs from `negated`.
    pub fn only_if(
        &mut self,
        condition: Source,
        negated: bool,
        body: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        let (before, inside) = (self.current, self.new_block());
        self.current = inside as usize;
        body(self)?;
        let computes = |instr: &Instr| matches!(instr.op, Op::Int(_) | Op::Float(..));
        let code = &self.blocks[self.current].code;
        if self.current == inside as usize && code.len() <= 1 && code.iter().all(computes) {
            // A select is cheaper than diverging.
            let only = self.blocks[self.current].code.pop();
            self.current = before;
            return only.map_or(Ok(()), |instr| self.emit_selected(instr, condition, negated));
        }
        let after = self.new_block();
        self.end_block(Op::Jump, &[], &[], &[after]);
        self.current = before;
        let successors = if negated { [after, inside] } else { [inside, after] };
        self.end_block(Op::Branch, &[], &[condition], &successors);
        self.current = after as usize;
        Ok(())
    }

    fn emit_selected(&mut self, instr: Instr, condition: Source, negated: bool) -> Result {
        let target = instr.destinations[0];
        let (result, ty) = (self.context.new_register(target.class)?, target.class.ty());
        self.emit(instr.op, instr.ty, &[result], &instr.sources);
        let [new, old] = [result, target].map(|reg| Source::register(reg, ty));
        let sources = if negated { [old, new, condition] } else { [new, old, condition] };
        self.emit(Op::Int(IntOp::Select), ty, &[target], &sources);
        Ok(())
    }

    pub fn new_block(&mut self) -> u32 {
        self.blocks.push(Draft::default());
        self.blocks.len() as u32 - 1
    }

    pub fn emit(&mut self, op: Op, ty: Ty, destinations: &[Reg], sources: &[Source]) {
        let (destinations, sources, origin) = (destinations.into(), sources.into(), self.origin);
        self.blocks[self.current].code.push(Instr { op, ty, destinations, sources, origin });
    }

    /// Emits an instruction into a new register.
    pub fn compute(&mut self, op: Op, ty: Ty, sources: &[Source]) -> Result<Source> {
        let result = self.context.new_register(Class::of(ty))?;
        self.emit(op, ty, &[result], sources);
        Ok(Source::register(result, ty))
    }

    pub fn int(&mut self, op: IntOp, ty: Ty, sources: &[Source]) -> Result<Source> {
        self.compute(Op::Int(op), ty, sources)
    }

    /// Emits an instruction into the register that `target` names.
    pub fn assign(&mut self, target: &Operand, op: Op, ty: Ty, sources: &[Source]) -> Result {
        let destination = self.destination(target, ty)?;
        self.emit(op, ty, &[destination], sources);
        Ok(())
    }

    /// Ends the current block. The caller says which one comes next.
    fn end_block(&mut self, op: Op, destinations: &[Reg], sources: &[Source], successors: &[u32]) {
        let ty = destinations.first().map_or(Ty::U32, |reg| reg.class.ty());
        self.emit(op, ty, destinations, sources);
        self.blocks[self.current].successors = successors.into();
    }

    /// Ends the current block and starts another, which a `None` among the successors stands for.
    pub fn transfer_to(
        &mut self,
        op: Op,
        destinations: &[Reg],
        sources: &[Source],
        successors: &[Option<u32>],
    ) {
        let next = self.new_block();
        let targets = Vec::from_iter(successors.iter().map(|target| target.unwrap_or(next)));
        self.end_block(op, destinations, sources, &targets);
        self.current = next as usize;
    }
}
