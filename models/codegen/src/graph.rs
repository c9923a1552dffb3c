//! Builds a graph: its scalars, its memory accesses and its ends. [`crate::vector`] has the rest.
//!
//! Equal nodes are made once, constants are folded, and what nothing uses is never emitted. So
//! callers can ask for the same thing again and again, and for more than they turn out to need.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::node::{Form, Literal, Node, Op};
use crate::{Address, Area, Bank, Cond, Count, Int, Label, Pinned, Target, Value, Width};

type Args = SmallVec<[Value; 4]>;

/// Straight-line code. If it has no end of its own, it runs on into the program's next.
pub struct Graph {
    pub(crate) target: Target,
    pub(crate) nodes: RefCell<Vec<Node>>,
    pub(crate) literals: RefCell<Vec<Literal>>,
    known: RefCell<FxHashMap<(Op, Args), Value>>,
    pass: Cell<u8>,
}

impl Graph {
    pub fn new(target: Target) -> Self {
        let (nodes, literals, known, pass) = Default::default();
        Self { target, nodes, literals, known, pass }
    }

    pub fn target(&self) -> Target {
        self.target
    }

    /// Vector nodes are emitted pass by pass, and within a pass as they were made. Work on lanes that
    /// do not fit one vector thus needs the registers of one vector's worth at a time.
    pub fn set_pass(&self, pass: usize) {
        self.pass.set(pass as u8);
    }

    pub(crate) fn push(&self, op: Op, args: &[Value], bank: Option<Bank>) -> Value {
        let mut nodes = self.nodes.borrow_mut();
        nodes.push(Node { op, args: args.into(), bank, pass: self.pass.get() });
        Value(nodes.len() as u32 - 1)
    }

    pub(crate) fn pure(&self, op: Op, args: &[Value], bank: Bank) -> Value {
        let make = || self.push(op, args, Some(bank));
        *self.known.borrow_mut().entry((op, args.into())).or_insert_with(make)
    }

    pub(crate) fn node(&self, value: Value) -> (Op, Args) {
        let node = &self.nodes.borrow()[value.0 as usize];
        (node.op, node.args.clone())
    }

    pub fn bank(&self, value: Value) -> Bank {
        self.nodes.borrow()[value.0 as usize].bank.expect("only results are handed out")
    }

    pub fn constant(&self, value: u64) -> Value {
        self.pure(Op::Constant(value), &[], Bank::Scalar)
    }

    pub fn as_constant(&self, value: Value) -> Option<u64> {
        let op = self.nodes.borrow()[value.0 as usize].op;
        if let Op::Constant(constant) = op { Some(constant) } else { None }
    }

    /// What the register held when the graph began.
    pub fn pinned(&self, register: Pinned) -> Value {
        self.pure(Op::Pinned(register), &[], Bank::Scalar)
    }

    /// An operation on scalars, vectors or masks. A scalar beside a vector stands for every lane.
    pub fn int(&self, op: Int, width: Width, a: Value, b: Value) -> Value {
        let swaps = op.commutes() && self.as_constant(a).is_some();
        let (a, b) = if swaps { (b, a) } else { (a, b) };
        if self.bank(a) != Bank::Scalar || self.bank(b) != Bank::Scalar {
            return self.lanes(op, width, a, b);
        }
        let constants = [a, b].map(|it| self.as_constant(it).map(|it| it & width.ones()));
        match (op, constants) {
            (_, [Some(a), Some(b)]) if let Some(result) = fold(op, a, b) => {
                self.constant(result & width.ones())
            }
            (_, [_, Some(b)]) if is_neutral(op, width, b) => self.extend(a, width.bits(), false),
            (Int::Mul | Int::And, [_, Some(0)]) => self.constant(0),
            (Int::AndNot, [Some(a), _]) if a == width.ones() => self.int_by(Int::Xor, width, b, a),
            (Int::Mul, [_, Some(b)]) if b.is_power_of_two() => {
                self.int_by(Int::Shl, width, a, b.ilog2().into())
            }
            (Int::Min { signed } | Int::Max { signed }, _) => self.extreme(op, signed, width, a, b),
            _ => self.pure(Op::Scalar(op, width), &[a, b], Bank::Scalar),
        }
    }

    pub fn int_by(&self, op: Int, width: Width, a: Value, b: u64) -> Value {
        self.int(op, width, a, self.constant(b & width.ones()))
    }

    pub(crate) fn extreme(&self, op: Int, signed: bool, width: Width, a: Value, b: Value) -> Value {
        let greater = self.compare(if signed { Cond::Gt } else { Cond::Above }, width, a, b);
        let (then, otherwise) = if matches!(op, Int::Max { .. }) { (a, b) } else { (b, a) };
        self.select(width, greater, then, otherwise)
    }

    /// A scalar's low bits, extended to 64.
    pub fn extend(&self, value: Value, bits: u32, signed: bool) -> Value {
        let spare = 64 - bits;
        match self.node(value).0 {
            _ if spare == 0 => value,
            Op::Constant(it) if signed => self.constant(((it << spare) as i64 >> spare) as u64),
            Op::Constant(it) => self.constant(it << spare >> spare),
            _ if self.significant_bits(value) + u32::from(signed) <= bits => value,
            _ => self.pure(Op::Extend { bits: bits as u8, signed }, &[value], Bank::Scalar),
        }
    }

    /// Above these, a scalar is known to have zeros.
    fn significant_bits(&self, value: Value) -> u32 {
        match self.node(value) {
            (Op::Constant(constant), _) => 64 - constant.leading_zeros(),
            (Op::Scalar(_, width), _) => width.bits(),
            (Op::Load(Form::Scalar { bytes, signed: false }, ..), _) => 8 * u32::from(bytes),
            (Op::Extend { bits, signed: false }, _) => bits.into(),
            (Op::Count(..) | Op::MaskBits, _) => 16,
            (Op::Choose(..), args)
                if args[2..].iter().all(|&it| self.as_constant(it).is_some()) =>
            {
                self.significant_bits(args[2]).max(self.significant_bits(args[3]))
            }
            _ => 64,
        }
    }

    pub fn count(&self, count: Count, width: Width, scalar: Value) -> Value {
        self.pure(Op::Count(count, width), &[scalar], Bank::Scalar)
    }

    /// Of scalars, 32 ones or zero. If either is a vector, a mask.
    pub fn compare(&self, cond: Cond, width: Width, a: Value, b: Value) -> Value {
        if self.bank(a) != Bank::Scalar || self.bank(b) != Bank::Scalar {
            return self.compare_lanes(cond, width, a, b);
        }
        let [ones, zero] = [u32::MAX.into(), 0].map(|it| self.constant(it));
        match [a, b].map(|it| self.as_constant(it)) {
            [Some(a), Some(b)] if cond.holds(width, a, b) => ones,
            [Some(_), Some(_)] => zero,
            [Some(_), None] => self.compare(cond.swapped(), width, b, a),
            _ => self.pure(Op::Choose(cond, width), &[a, b, ones, zero], Bank::Scalar),
        }
    }

    pub fn compare_with(&self, cond: Cond, width: Width, a: Value, b: u64) -> Value {
        self.compare(cond, width, a, self.constant(b & width.ones()))
    }

    /// The comparison that tells whether the low 32 bits of a scalar are not all zero.
    fn test(&self, condition: Value) -> (Cond, Width, [Value; 2]) {
        let zero = self.constant(0);
        let is_ones = |value| self.as_constant(value) == Some(u32::MAX.into());
        match self.node(condition) {
            (Op::Choose(cond, width), args) if is_ones(args[2]) && args[3] == zero => {
                (cond, width, [args[0], args[1]])
            }
            _ => (Cond::Ne, Width::W32, [condition, zero]),
        }
    }

    /// `then` where the condition holds. That is a mask, or a scalar of 32 ones or zero.
    pub fn select(&self, width: Width, condition: Value, then: Value, otherwise: Value) -> Value {
        match self.as_constant(condition) {
            Some(0) => return otherwise,
            Some(_) => return then,
            None if then == otherwise => return then,
            None => {}
        }
        if [condition, then, otherwise].iter().any(|&it| self.bank(it) != Bank::Scalar) {
            return self.select_lanes(width, condition, then, otherwise);
        }
        let (cond, tested, [a, b]) = self.test(condition);
        self.pure(Op::Choose(cond, tested), &[a, b, then, otherwise], Bank::Scalar)
    }

    pub(crate) fn load_as(&self, form: Form, from: Address, bank: Bank) -> Value {
        let op = Op::Load(form, from.offset, from.area);
        match from.area {
            Area::Shared => self.push(op, &[from.base], Some(bank)),
            _ => self.pure(op, &[from.base], bank),
        }
    }

    /// A scalar of 1, 2, 4 or 8 bytes, with zeros above.
    pub fn load(&self, bytes: usize, from: Address) -> Value {
        self.load_as(Form::Scalar { bytes: bytes as u8, signed: false }, from, Bank::Scalar)
    }

    pub fn store(&self, bytes: usize, to: Address, scalar: Value) {
        let form = Form::Scalar { bytes: bytes as u8, signed: false };
        self.push(Op::Store(form, to.offset, to.area), &[to.base, scalar], None);
    }

    pub fn prefetch(&self, at: Address) {
        self.push(Op::Prefetch(at.offset), &[at.base], None);
    }

    /// Adds to 64 bits of private memory that the graph does not load.
    pub fn increase(&self, at: Address, amount: Value) {
        self.push(Op::Increase(at.offset), &[at.base, amount], None);
    }

    pub fn set(&self, register: Pinned, scalar: Value) {
        if scalar != self.pinned(register) {
            self.push(Op::Set(register), &[scalar], None);
        }
    }

    /// Goes to `label` with nothing changed, if any of the low 32 bits of `condition` is set.
    pub fn guard(&self, condition: Value, label: Label) {
        if self.as_constant(condition) != Some(0) {
            let (cond, width, args) = self.test(condition);
            let op = Op::Guard(cond, width, label);
            let make = || self.push(op, &args, None);
            self.known.borrow_mut().entry((op, args[..].into())).or_insert_with(make);
        }
    }

    pub fn has_guards(&self) -> bool {
        self.nodes.borrow().iter().any(|node| matches!(node.op, Op::Guard(..)))
    }

    /// Calls the C function whose address is at `offset` in the frame, with the frame and up to
    /// three more scalars.
    pub fn call(&self, offset: usize, arguments: &[Value]) -> Value {
        self.push(Op::Call(offset as i32), arguments, Some(Bank::Scalar))
    }

    /// Runs the graphs from `label` to a [`Self::back`]. They use the same room for spills, so this
    /// must be the last thing that a graph does.
    pub fn run(&self, label: Label) {
        self.push(Op::Run(label), &[], None);
    }

    /// Must come before any [`Self::set_flushing`].
    pub fn save_mode(&self) {
        self.push(Op::SaveMode, &[], None);
    }

    /// Has the host flush subnormals from the end of this graph on, or go back to the caller's mode.
    pub fn set_flushing(&self, flushes: bool) {
        self.push(Op::Flush(flushes), &[], None);
    }

    pub fn jump(&self, label: Label) {
        self.push(Op::Jump(label), &[], None);
    }

    /// To `then` if any of the low 32 bits of `condition` is set.
    pub fn branch(&self, condition: Value, then: Label, otherwise: Label) {
        if let Some(known) = self.as_constant(condition) {
            return self.jump(if known as u32 != 0 { then } else { otherwise });
        }
        let (cond, width, args) = self.test(condition);
        self.push(Op::Branch(cond, width, then, otherwise), &args, None);
    }

    /// To a label of the program's table. The index is not checked.
    pub fn dispatch(&self, index: Value) {
        self.push(Op::Dispatch, &[index], None);
    }

    pub fn back(&self) {
        self.push(Op::Back, &[], None);
    }

    pub fn return_with(&self, scalar: Value) {
        self.push(Op::Return, &[scalar], None);
    }
}

fn fold(op: Int, a: u64, b: u64) -> Option<u64> {
    Some(match op {
        Int::Add => a.wrapping_add(b),
        Int::Sub => a.wrapping_sub(b),
        Int::Mul => a.wrapping_mul(b),
        Int::And => a & b,
        Int::Or => a | b,
        Int::Xor => a ^ b,
        Int::AndNot => a & !b,
        Int::Shl => a.wrapping_shl(b as u32),
        Int::Shr => a.wrapping_shr(b as u32),
        _ => return None,
    })
}

/// Whether the operation gives its first operand when `b` is its second.
pub(crate) fn is_neutral(op: Int, width: Width, b: u64) -> bool {
    use Int::*;
    match op {
        Add | Sub | Or | Xor | AndNot | Shl | Shr | Sar => b == 0,
        Mul => b == 1,
        And => b == width.ones(),
        _ => false,
    }
}
