//! Loads, stores, atomics, asynchronous copies and `mbarrier`.

use super::Result;
use super::builder::{Builder, Decoded};
use super::convert::{bits_of, vector_type};
use super::integer::{UNSUPPORTED, word};
use super::modifiers::Modifiers;
use super::operands::{Registers, Sources, read};
use crate::ir::{AtomicOp, Comparison, IntOp, MbarrierOp, Op, Place, Source, Space, Ty, Value};
use crate::syntax::Operand;

/// Takes the state space, cache hints and ordering, and says whether other threads may take part.
pub(super) fn access_modifiers(modifiers: &mut Modifiers) -> (Space, bool) {
    let ordered = ["volatile", "relaxed", "acquire", "release", "acq_rel", "mmio", "cv"];
    let hints = ["weak", "cta", "gpu", "sys", "nc", "ca", "cg", "cs", "lu", "wb", "wt", "noftz"];
    let coherent = modifiers.one_of(&ordered).is_some();
    modifiers.ignore(|word| ordered.contains(&word) || hints.contains(&word));
    modifiers.ignore(|word| word.starts_with("L1::") || word.starts_with("L2::"));
    (modifiers.parse().unwrap_or(Space::Generic), coherent)
}

fn drop_cache_policy(decoded: &mut Decoded) {
    if decoded.modifiers.has("L2::cache_hint") {
        decoded.operands = decoded.operands.split_last().map_or(&[], |(_, rest)| rest);
    }
}

impl<'c, 'a: 'c> Builder<'c, 'a> {
    pub fn load_or_store(&mut self, decoded: &mut Decoded) -> Result {
        drop_cache_policy(decoded);
        self.context.passes_l1 |= decoded.modifiers.has("cg") && decoded.name != "st";
        let is_read_only = decoded.modifiers.has("nc");
        let (space, coherent) = access_modifiers(&mut decoded.modifiers);
        let (ty, count) = vector_type(&mut decoded.modifiers)?;
        if ty == Ty::Pred {
            return Err("predicates cannot be in memory".into());
        }
        let ([first, second], bits) = (decoded.exactly()?, bits_of(ty));
        if decoded.name == "st" {
            let (address, place) = self.writable(first, space)?;
            let values =
                self.elements(second, ty, count)?.into_iter().map(|value| value.read_as(bits));
            let sources: Sources = [address].into_iter().chain(values).collect();
            self.emit(Op::Store(Place { coherent, ..place }), bits, &[], &sources);
        } else {
            let (address, place) = self.address(second, space)?;
            let destinations = self.destinations(first, ty, count)?;
            let place = Place { coherent, is_read_only, ..place };
            self.emit(Op::Load(place), bits, &destinations, &[address]);
        }
        Ok(())
    }

    pub fn writable(&mut self, operand: &Operand, space: Space) -> Result<(Source, Place)> {
        let (address, place) = self.address(operand, space)?;
        if matches!(place.space, Space::Const | Space::Param) {
            return Err("constants and kernel parameters cannot be written".into());
        }
        Ok((address, place))
    }

    pub fn atomic(&mut self, decoded: &mut Decoded) -> Result {
        drop_cache_policy(decoded);
        let (space, _) = access_modifiers(&mut decoded.modifiers);
        let (op, ty): (AtomicOp, _) =
            (decoded.modifiers.require("an operation")?, decoded.modifiers.ty()?);
        if ty.bits() < 16 || ty.is_float() && op != AtomicOp::Add {
            return Err("its type is not valid here".into());
        }
        let (destinations, address, values) = match (decoded.name, decoded.operands) {
            ("atom", [target, address, values @ ..]) => {
                (self.destinations(target, ty, 1)?, address, values)
            }
            ("red", [address, values @ ..]) => (Registers::new(), address, values),
            _ => return Err("it lacks operands".into()),
        };
        let (address, place) = self.writable(address, space)?;
        let mut sources = self.sources(values, &[ty; 2][..1 + usize::from(op == AtomicOp::Cas)])?;
        sources.insert(0, address);
        self.emit(Op::Atomic(op, Place { coherent: true, ..place }), ty, &destinations, &sources);
        Ok(())
    }

    /// Copies complete at once, so there is never anything to commit or wait for.
    pub fn copy_async(&mut self, decoded: &mut Decoded) -> Result {
        if !decoded.modifiers.has("async") {
            return Err(UNSUPPORTED.into());
        }
        if decoded.modifiers.one_of(&["commit_group", "wait_group", "wait_all"]).is_some() {
            return Ok(());
        }
        if decoded.modifiers.has("mbarrier") {
            return self.arrive_after_copies(decoded);
        }
        drop_cache_policy(decoded);
        let spaces = (access_modifiers(&mut decoded.modifiers).0, decoded.modifiers.parse());
        let ((Space::Shared, Some(Space::Global)), [to, from, size, rest @ ..]) =
            (spaces, decoded.operands)
        else {
            return Err("only copies from global to shared memory are supported".into());
        };
        let Value::Constant(bytes @ (4 | 8 | 16)) = self.source(size, Ty::U32)?.value else {
            return Err("it copies 4, 8 or 16 bytes".into());
        };
        let present =
            rest.first().map_or(Ok(word(bytes)), |operand| self.source_bytes(operand, bytes))?;
        let mut sources = self.load_with_zero_fill(from, bytes, present)?;
        let (address, place) = self.writable(to, Space::Shared)?;
        sources.insert(0, address);
        self.emit(Op::Store(place), Ty::U32, &[], &sources);
        Ok(())
    }

    /// The last operand of `cp.async` is a size, or a predicate that says to copy nothing.
    fn source_bytes(&mut self, operand: &Operand, bytes: u64) -> Result<Source> {
        self.source(operand, Ty::U32).or_else(|_| {
            let ignore = self.source(operand, Ty::Pred)?;
            self.int(IntOp::Select, Ty::U32, &[word(0), word(bytes), ignore])
        })
    }

    fn load_with_zero_fill(
        &mut self,
        from: &Operand,
        bytes: u64,
        present: Source,
    ) -> Result<Sources> {
        let words = self.context.new_words(bytes as usize / 4)?;
        let load = |builder: &mut Self| {
            let (address, place) = builder.address(from, Space::Global)?;
            builder.emit(Op::Load(place), Ty::U32, &words, &[address]);
            Ok(())
        };
        let mut values = read(&words, Ty::U32);
        if present == word(bytes) {
            return load(self).map(|()| values);
        }
        for &reg in words.iter() {
            self.emit(Op::Int(IntOp::Move), Ty::U32, &[reg], &[word(0)]);
        }
        let absent = self.int(IntOp::Compare(Comparison::EQUAL), Ty::Pred, &[present, word(0)])?;
        self.only_if(absent, true, load)?;
        for (index, value) in values.iter_mut().enumerate() {
            let before = word((32 * index as u64).wrapping_neg());
            let bits = self.int(IntOp::MulAdd, Ty::S32, &[present, word(8), before])?;
            let bits = self.int(IntOp::Max, Ty::U32, &[bits, Source::constant(0, Ty::S32)])?;
            *value = self.int(IntOp::Extend { clamp: true }, Ty::U32, &[*value, bits])?;
        }
        Ok(values)
    }

    fn arrive_after_copies(&mut self, decoded: &mut Decoded) -> Result {
        decoded.modifiers.ignore(|word| matches!(word, "arrive" | "b64"));
        let (space, _) = access_modifiers(&mut decoded.modifiers);
        let [address] = decoded.exactly()?;
        let (address, place) = self.writable(address, space)?;
        // Without `.noinc` it adds one to the pending count and at once takes it off again.
        if decoded.modifiers.has("noinc") {
            let arrive = Op::Mbarrier(MbarrierOp::Arrive { drop: false }, place);
            self.compute(arrive, Ty::U64, &[address, word(1)])?;
        }
        Ok(())
    }

    pub fn mbarrier(&mut self, decoded: &mut Decoded) -> Result {
        let Decoded { modifiers, operands, .. } = decoded;
        let (space, _) = access_modifiers(modifiers);
        modifiers.ignore(|word| matches!(word, "b64" | "noComplete"));
        let verbs =
            ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"];
        let verb = modifiers.one_of(&verbs).ok_or(UNSUPPORTED)?;
        let sink = Operand::Name("_", 0);
        let (op, ty, target, address, value) = match (verb, *operands) {
            ("inval", [_]) => return Ok(()),
            ("pending_count", [target, state]) => {
                let sources = [self.source(state, Ty::U64)?, word(MbarrierOp::MAX_COUNT)];
                return self.assign(target, Op::Int(IntOp::And), Ty::U32, &sources);
            }
            ("init", [address, count]) => {
                (MbarrierOp::Init, Ty::U64, &sink, address, self.source(count, Ty::U32)?)
            }
            ("arrive" | "arrive_drop", [target, address, count @ ..]) => {
                let count = count.first().map_or(Ok(word(1)), |it| self.source(it, Ty::U32))?;
                let op = MbarrierOp::Arrive { drop: verb == "arrive_drop" };
                (op, Ty::U64, target, address, count)
            }
            ("test_wait" | "try_wait", [target, address, phase, ..]) => {
                let parity = modifiers.has("parity");
                let phase = self.source(phase, if parity { Ty::U32 } else { Ty::U64 })?;
                (MbarrierOp::Test { parity }, Ty::Pred, target, address, phase)
            }
            _ => return Err("its operands do not fit it".into()),
        };
        let (address, place) = self.writable(address, space)?;
        self.assign(target, Op::Mbarrier(op, place), ty, &[address, value])
    }

    /// Fences and cache hints. Memory is sequentially consistent here, and its caches are not real.
    pub fn hint(&mut self, decoded: &mut Decoded) -> Result {
        decoded.modifiers.ignore(|_| true);
        match (decoded.name, decoded.operands) {
            ("createpolicy", [target, ..]) => {
                return self.assign(target, Op::Int(IntOp::Move), Ty::U64, &[word(0)]);
            }
            ("membar" | "fence", _) => self.emit(Op::Fence, Ty::U32, &[], &[]),
            _ => {}
        }
        Ok(())
    }
}
