//! The dotted words of an opcode. Each must be taken by someone, or the instruction is refused.

use std::str::FromStr;

use smallvec::SmallVec;

use super::Result;
use crate::ir::{FloatMode, Ty};

pub struct Modifiers<'a>(SmallVec<[&'a str; 12]>);

impl<'a> Modifiers<'a> {
    /// The instruction's name, and the rest.
    pub fn split(opcode: &'a str) -> (&'a str, Self) {
        let mut words = opcode.split('.');
        (words.next().unwrap_or_default(), Self(words.collect()))
    }

    /// Takes the first word that `read` understands.
    pub fn find<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) =
            self.0.iter().enumerate().find_map(|(i, word)| Some((i, read(word)?)))?;
        self.0.remove(index);
        Some(value)
    }

    pub fn has(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.find(|word| names.contains(&word).then_some(word))
    }

    pub fn parse<T: FromStr>(&mut self) -> Option<T> {
        self.find(|word| word.parse().ok())
    }

    pub fn require<T: FromStr>(&mut self, what: &str) -> Result<T> {
        self.parse().ok_or_else(|| format!("it lacks {what} that is supported"))
    }

    /// Drops the words that change nothing here.
    pub fn ignore(&mut self, unwanted: impl Fn(&str) -> bool) {
        self.0.retain(|word| !unwanted(word));
    }

    /// The next type, which must be one that a register can have.
    pub fn ty(&mut self) -> Result<Ty> {
        let ty: Ty = self.require("a type")?;
        let packed_only = ty.bits() < 8 && ty != Ty::Pred || matches!(ty, Ty::E4m3 | Ty::E5m2);
        if packed_only { Err("its type is not valid here".into()) } else { Ok(ty) }
    }

    pub fn integer_type(&mut self) -> Result<Ty> {
        let ty = self.ty()?;
        if ty.is_float() || ty == Ty::Pred {
            return Err("it needs an integer type".into());
        }
        Ok(ty)
    }

    /// Whether the last type is a floating-point one.
    pub fn ends_in_float(&self) -> bool {
        self.0.iter().rev().find_map(|word| word.parse().ok()).is_some_and(Ty::is_float)
    }

    pub fn float_mode(&mut self) -> FloatMode {
        FloatMode {
            rounding: self.parse().unwrap_or_default(),
            flush: self.has("ftz"),
            saturate: self.has("sat"),
            finite: self.has("satfinite"),
            relu: self.has("relu"),
            propagate_nan: self.has("NaN"),
            xor_sign: self.has("xorsign") && self.has("abs"),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finish(self) -> Result {
        self.0.first().map_or(Ok(()), |word| Err(format!("`.{word}` is not supported on it")))
    }
}
