//! Gives a scheduled graph registers, and hands it to the assembler.
//!
//! When registers run out, the value that is needed last gives its own up, as in Belady's rule.

use smallvec::SmallVec;

use crate::assembler::{Assembler, Base, Memory, Operand};
use crate::node::{Form, Literal, Node, Op};
use crate::schedule::Schedule;
use crate::{Area, Bank, Pinned, SPILL_BYTES, Target, Value};

/// The graph needs more room for spills than a frame has.
pub struct TooLarge;

/// Where a value can be had when it is in no register.
#[derive(Clone, Copy, PartialEq)]
enum Backing {
    None,
    /// Its node can be done again: a constant, or a load from memory that has not changed.
    Again,
    Spilled(u32),
    /// At this offset from [`Pinned::Registers`].
    Stored(i32),
}

#[derive(Clone)]
struct State {
    /// The places at which it is needed, the next last.
    uses: SmallVec<[u32; 4]>,
    register: Option<u8>,
    backing: Backing,
}

#[derive(Clone, Copy)]
struct File {
    usable: u32,
    free: u32,
    /// Those that the present node needs.
    locked: u32,
    holders: [Option<Value>; 32],
}

struct Allocator<'a> {
    assembler: &'a mut dyn Assembler,
    nodes: &'a [Node],
    literals: &'a [Literal],
    order: &'a [Value],
    states: Vec<State>,
    files: [File; 3],
    free_slots: Vec<u32>,
    slots: u32,
    /// Room for one vector.
    slot_bytes: usize,
    /// Whether the graph moves [`Pinned::Registers`].
    moves_registers: bool,
}

pub fn allocate(
    assembler: &mut dyn Assembler,
    nodes: &[Node],
    literals: &[Literal],
    schedule: &Schedule,
    target: Target,
) -> Result<(), TooLarge> {
    let files = [Bank::Scalar, Bank::Vector, Bank::Mask].map(|bank| {
        let usable = assembler.registers(bank);
        File { usable, free: usable, locked: 0, holders: [None; 32] }
    });
    let mut allocator = Allocator {
        assembler,
        nodes,
        literals,
        order: &schedule.order,
        states: find_uses(nodes, schedule),
        files,
        free_slots: Vec::new(),
        slots: 0,
        slot_bytes: 4 * target.lanes(),
        moves_registers: nodes.iter().any(|node| node.op == Op::Set(Pinned::Registers)),
    };
    for &value in &schedule.order {
        if let Op::Pinned(pinned) = nodes[value.0 as usize].op {
            allocator.hold(value, allocator.assembler.pinned(pinned));
        }
    }
    for (place, &value) in schedule.order.iter().enumerate() {
        allocator.step(place as u32, value);
    }
    if allocator.slots as usize * allocator.slot_bytes > SPILL_BYTES {
        Err(TooLarge)
    } else {
        Ok(())
    }
}

/// Also chooses the loads that are left to their users, each of which then uses the load's base.
fn find_uses(nodes: &[Node], schedule: &Schedule) -> Vec<State> {
    let unused = State { uses: SmallVec::new(), register: None, backing: Backing::None };
    let mut states = vec![unused; nodes.len()];
    for (place, &Value(index)) in schedule.order.iter().enumerate().rev() {
        let (node, state) = (&nodes[index as usize], &mut states[index as usize]);
        state.uses.sort_unstable_by(|a, b| b.cmp(a));
        let is_left = match node.op {
            Op::Constant(_) | Op::Literal(_) => true,
            // What another thread changes between two reads could pass a check and then fail it.
            Op::Load(_, _, Area::Shared) if state.uses.len() > 1 => false,
            Op::Load(_, _, area) => {
                let is_pinned = matches!(nodes[node.args[0].0 as usize].op, Op::Pinned(_));
                let is_soon = state.uses[0] < place as u32 + 8;
                let stays = is_pinned || area != Area::Shared || is_soon;
                stays && state.uses[0] <= schedule.stale_from[index as usize]
            }
            _ => false,
        };
        state.backing = if is_left { Backing::Again } else { Backing::None };
        let places = if is_left { state.uses.clone() } else { [place as u32][..].into() };
        for arg in &node.args {
            states[arg.0 as usize].uses.extend_from_slice(&places);
        }
    }
    states
}

impl Allocator<'_> {
    fn state(&mut self, value: Value) -> &mut State {
        &mut self.states[value.0 as usize]
    }

    fn bank(&self, value: Value) -> Bank {
        self.nodes[value.0 as usize].bank.expect("it is used")
    }

    fn file(&mut self, bank: Bank) -> &mut File {
        &mut self.files[bank as usize]
    }

    fn step(&mut self, place: u32, value: Value) {
        let node = &self.nodes[value.0 as usize];
        if self.state(value).backing == Backing::Again || matches!(node.op, Op::Pinned(_)) {
            return;
        }
        match node.op {
            Op::Set(pinned) => self.set(self.assembler.pinned(pinned), node.args[0], place),
            Op::Call(_) => self.call(node, value, place),
            _ => self.operate(node, value, place),
        }
        for &arg in &node.args {
            self.retire(arg, place);
        }
        self.retire(value, place);
        for file in &mut self.files {
            file.locked = 0;
        }
    }

    fn operate(&mut self, node: &Node, value: Value, place: u32) {
        for &arg in &node.args {
            if let Some(register) = self.state(arg).register {
                self.file(self.bank(arg)).locked |= 1 << register;
            }
        }
        let mut args = SmallVec::<[Operand; 4]>::from_elem(Operand::Immediate(0), node.args.len());
        let mut has_memory = false;
        for (index, &arg) in node.args.iter().enumerate().rev() {
            args[index] = self.operand((node, index), arg, place, has_memory);
            has_memory |= matches!(args[index], Operand::Memory(_));
        }
        let result = node.bank.map_or(0, |bank| {
            if let Some(pinned) = self.destined(node, value, place) {
                return pinned;
            }
            let dying = node.args.iter().copied().find(|&arg| {
                let State { uses, register, .. } = &self.states[arg.0 as usize];
                let is_usable =
                    register.is_some_and(|it| self.files[bank as usize].usable >> it & 1 != 0);
                self.bank(arg) == bank && is_usable && uses[0] == place
            });
            let reused = dying.and_then(|arg| self.state(arg).register.take());
            reused.unwrap_or_else(|| self.vacate(bank))
        });
        match (node.op, &args[..]) {
            (Op::Load(form, offset, _), &[Operand::Register(base)]) => {
                let from = Memory { base: Base::Register(base), offset, form };
                self.assembler.load(self.bank(value), result, Operand::Memory(from));
            }
            _ => self.assembler.emit(node.op, result, &args),
        }
        if node.bank.is_some() {
            self.hold(value, result);
        }
        if let (Op::Store(Form::Vector, offset, Area::Registers), &[base, stored]) =
            (node.op, &node.args[..])
            && self.nodes[base.0 as usize].op == Op::Pinned(Pinned::Registers)
            && !self.moves_registers
            && self.state(stored).backing == Backing::None
        {
            self.state(stored).backing = Backing::Stored(offset);
        }
    }

    /// The pinned register that a value is about to be put in, if that is free for it now.
    fn destined(&mut self, node: &Node, value: Value, place: u32) -> Option<u8> {
        let next = &self.nodes[self.order.get(place as usize + 1)?.0 as usize];
        let (Op::Set(pinned), true) = (next.op, next.args.first() == Some(&value)) else {
            return None;
        };
        let register = self.assembler.pinned(pinned);
        if let Some(old) = self.file(Bank::Scalar).holders[usize::from(register)] {
            let is_operand = matches!(node.op, Op::Scalar(..)) && node.args[0] == old;
            (is_operand && self.state(old).uses[0] == place).then(|| self.release(old))?;
        }
        Some(register)
    }

    fn operand(
        &mut self,
        (node, index): (&Node, usize),
        arg: Value,
        place: u32,
        has_memory: bool,
    ) -> Operand {
        if matches!(node.op, Op::Pieces { .. }) && index == 1 {
            return self.in_memory(arg);
        }
        if let Op::Constant(constant) = self.nodes[arg.0 as usize].op
            && self.assembler.takes_immediate(node.op, index, constant)
        {
            return Operand::Immediate(constant);
        }
        let is_repeated = node.args.iter().filter(|&&other| other == arg).count() > 1;
        let is_worth_a_register =
            self.state(arg).uses[0] > place && self.file(self.bank(arg)).free != 0;
        if self.state(arg).register.is_none()
            && !(has_memory || is_repeated || is_worth_a_register)
            && self.form(arg).is_some_and(|form| self.assembler.takes_memory(node.op, index, form))
        {
            return self.backing(arg);
        }
        Operand::Register(self.in_register(arg))
    }

    /// How a value lies in memory, unless it is a scalar constant.
    fn form(&self, value: Value) -> Option<Form> {
        match (self.states[value.0 as usize].backing, self.nodes[value.0 as usize].op) {
            (_, Op::Constant(_)) => None,
            (Backing::Again, Op::Load(form, ..)) => Some(form),
            _ => Some(spilled_form(self.bank(value))),
        }
    }

    fn backing(&mut self, value: Value) -> Operand {
        let node = &self.nodes[value.0 as usize];
        let (base, offset) = match (self.state(value).backing, node.op) {
            (Backing::Again, Op::Constant(constant)) => return Operand::Immediate(constant),
            (Backing::Again, Op::Literal(index)) => {
                (Base::Literal(self.assembler.literal(&self.literals[index as usize])), 0)
            }
            (Backing::Again, Op::Load(_, offset, _)) => {
                (Base::Register(self.in_register(node.args[0])), offset)
            }
            (Backing::Spilled(slot), _) => (
                Base::Register(self.assembler.pinned(Pinned::Frame)),
                (slot as usize * self.slot_bytes) as i32,
            ),
            (Backing::Stored(offset), _) => {
                (Base::Register(self.assembler.pinned(Pinned::Registers)), offset)
            }
            _ => unreachable!("{node:?} is nowhere"),
        };
        Operand::Memory(Memory { base, offset, form: self.form(value).expect("no constant") })
    }

    fn in_register(&mut self, value: Value) -> u8 {
        let bank = self.bank(value);
        let register = self.state(value).register.unwrap_or_else(|| {
            let scalars_locked = self.file(Bank::Scalar).locked;
            let from = self.backing(value);
            let register = self.vacate(bank);
            self.assembler.load(bank, register, from);
            self.hold(value, register);
            // The load's base has done its work.
            self.file(Bank::Scalar).locked = scalars_locked;
            register
        });
        self.file(bank).locked |= 1 << register;
        register
    }

    /// A whole vector in memory that no other thread can change.
    fn in_memory(&mut self, value: Value) -> Operand {
        let is_shared = matches!(self.nodes[value.0 as usize].op, Op::Load(_, _, Area::Shared));
        if self.state(value).backing == Backing::Again
            && (is_shared || self.form(value) != Some(Form::Vector))
        {
            self.in_register(value);
            self.state(value).backing = Backing::None;
        }
        self.spill(value);
        self.backing(value)
    }

    /// Gives a value a backing, if it has none.
    fn spill(&mut self, value: Value) {
        if let State { register: Some(register), backing: Backing::None, .. } = *self.state(value) {
            let slot = self.free_slots.pop().unwrap_or_else(|| {
                self.slots += 1;
                self.slots - 1
            });
            self.state(value).backing = Backing::Spilled(slot);
            let Operand::Memory(to) = self.backing(value) else { unreachable!("it has a slot") };
            self.assembler.store(to, register);
        }
    }

    fn hold(&mut self, value: Value, register: u8) {
        self.state(value).register = Some(register);
        let file = self.file(self.bank(value));
        file.holders[usize::from(register)] = Some(value);
        file.free &= !(1 << register);
    }

    fn release(&mut self, value: Value) {
        if let Some(register) = self.state(value).register.take() {
            let file = self.file(self.bank(value));
            file.holders[usize::from(register)] = None;
            file.free |= file.usable & 1 << register;
        }
    }

    /// A register that holds nothing.
    fn vacate(&mut self, bank: Bank) -> u8 {
        let File { usable, free, locked, holders } = *self.file(bank);
        if free == 0 {
            let candidates = (0..32).filter(|register| (usable & !locked) >> register & 1 != 0);
            let next_use = |value: &Value| {
                self.states[value.0 as usize].uses.last().copied().unwrap_or(u32::MAX)
            };
            let victim = candidates.filter_map(|register| holders[register]).max_by_key(next_use);
            let victim = victim.expect("no node needs every register");
            self.spill(victim);
            self.release(victim);
        }
        self.file(bank).free.trailing_zeros() as u8
    }

    /// Counts off a value's uses up to `place`, and frees what it has if those were its last.
    fn retire(&mut self, value: Value, place: u32) {
        let node = &self.nodes[value.0 as usize];
        let State { uses, backing, .. } = self.state(value);
        while uses.last().is_some_and(|&next| next <= place) {
            uses.pop();
        }
        if uses.is_empty() {
            if let Backing::Spilled(slot) = std::mem::replace(backing, Backing::None) {
                self.free_slots.push(slot);
            }
            self.release(value);
        }
        if let Op::Load(..) = node.op {
            self.retire(node.args[0], place);
        }
    }

    fn set(&mut self, register: u8, value: Value, place: u32) {
        if self.state(value).register == Some(register) {
            return;
        }
        let from = match self.state(value).register {
            Some(own) => {
                self.file(Bank::Scalar).locked |= 1 << own;
                Operand::Register(own)
            }
            None => self.backing(value),
        };
        if let Some(old) = self.file(Bank::Scalar).holders[usize::from(register)] {
            self.release(old);
            if self.state(old).uses.first().is_some_and(|&last| last > place) {
                let other = self.vacate(Bank::Scalar);
                self.assembler.load(Bank::Scalar, other, Operand::Register(register));
                self.hold(old, other);
            }
        }
        self.assembler.load(Bank::Scalar, register, from);
    }

    fn call(&mut self, node: &Node, value: Value, place: u32) {
        // An argument must not need a base, since the call's own arguments may be in the way.
        for &arg in &node.args {
            if matches!(self.nodes[arg.0 as usize].op, Op::Load(..))
                && self.state(arg).backing == Backing::Again
            {
                self.in_register(arg);
                self.state(arg).backing = Backing::None;
            }
        }
        for File { usable, holders, .. } in self.files {
            let held = (0..32).filter(|register| usable >> register & 1 != 0);
            for held in held.filter_map(|register| holders[register]) {
                if node.args.contains(&held) || self.state(held).uses.first() > Some(&place) {
                    self.spill(held);
                }
                self.release(held);
            }
        }
        let mut operand = |&arg: &Value| {
            self.state(arg).register.map_or_else(|| self.backing(arg), Operand::Register)
        };
        let args: SmallVec<[Operand; 4]> = node.args.iter().map(&mut operand).collect();
        let result = self.vacate(Bank::Scalar);
        self.assembler.emit(node.op, result, &args);
        self.hold(value, result);
    }
}

fn spilled_form(bank: Bank) -> Form {
    match bank {
        Bank::Scalar => Form::POINTER,
        Bank::Vector => Form::Vector,
        Bank::Mask => Form::Mask,
    }
}
