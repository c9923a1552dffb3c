//! Elements in registers: loading, converting and storing them.

use crate::Dtype::{self, *};
use crate::writer::{Name, Writer, compute, emit};

/// A value that its type can hold exactly, in a register of the widened type.
#[derive(Clone, Copy)]
pub(crate) struct Value {
    pub register: Name,
    pub dtype: Dtype,
}

impl Value {
    /// The PTX type of its register.
    pub fn ty(self) -> &'static str {
        self.dtype.widened().ptx()
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.register.fmt(f)
    }
}

fn zero(dtype: Dtype) -> &'static str {
    match dtype.widened() {
        Float32 => "0f00000000",
        Float64 => "0d0000000000000000",
        _ => "0",
    }
}

impl Writer {
    pub fn zero(&mut self, dtype: Dtype) -> Value {
        let ty = dtype.widened().ptx();
        Value { register: compute!(self, ty, "mov.{ty}", "{}", zero(dtype)), dtype }
    }

    pub fn assign(&mut self, to: Value, from: Value) {
        emit!(self, "mov.{} {to}, {from};", to.ty());
    }

    pub fn load(&mut self, space: &str, address: Name, dtype: Dtype) -> Value {
        if dtype == Float16 {
            let half = compute!(self, "b16", "ld.{space}.b16", "[{address}]");
            return self.unpack_half(half);
        }
        let ty = dtype.ptx();
        let register = compute!(self, dtype.widened().ptx(), "ld.{space}.{ty}", "[{address}]");
        // numpy takes any byte but zero for true.
        if dtype == Bool { self.narrow(register, dtype) } else { Value { register, dtype } }
    }

    pub fn store(&mut self, address: Name, value: Value, dtype: Dtype) {
        if dtype == Float16 {
            let float = if value.dtype.is_float() { value } else { self.convert(value, Float32) };
            let half = self.pack_half(float);
            return emit!(self, "st.global.b16 [{address}], {half};");
        }
        let value = self.convert(value, dtype);
        emit!(self, "st.global.{} [{address}], {value};", dtype.ptx());
    }

    /// As numpy's `astype`, which leaves undefined what a float out of range becomes.
    pub fn convert(&mut self, value: Value, to: Dtype) -> Value {
        let (from, wide) = (value.ty(), to.widened().ptx());
        let register = match (value.dtype.widened(), to) {
            _ if value.dtype == to => return value,
            (_, Bool) => return self.is_nonzero(value),
            // By way of a single it would be rounded twice.
            (Float64, Float16) => {
                let half = self.pack_half(value);
                return self.unpack_half(half);
            }
            _ if from == wide => value.register,
            (Float32, Float64) => compute!(self, wide, "cvt.f64.f32", "{value}"),
            _ if to.is_float() => compute!(self, wide, "cvt.rn.{wide}.{from}", "{value}"),
            (Float32 | Float64, _) => {
                let whole = self.truncate(value);
                return self.convert(whole, to);
            }
            _ => compute!(self, wide, "cvt.{wide}.{from}", "{value}"),
        };
        self.narrow(register, to)
    }

    /// Wraps or rounds a register of the widened type into the range of `dtype`.
    fn narrow(&mut self, register: Name, dtype: Dtype) -> Value {
        let wide = Value { register, dtype: dtype.widened() };
        let spare_bits = (wide.dtype.bytes() - dtype.bytes()) * 8;
        match dtype {
            _ if spare_bits == 0 => wide,
            Bool => self.is_nonzero(wide),
            Float16 => {
                let half = self.pack_half(wide);
                self.unpack_half(half)
            }
            _ => {
                let ty = wide.ty();
                let raised = compute!(self, ty, "shl.b32", "{register}, {spare_bits}");
                Value { register: compute!(self, ty, "shr.{ty}", "{raised}, {spare_bits}"), dtype }
            }
        }
    }

    pub fn truth_of(&mut self, predicate: Name) -> Value {
        Value { register: compute!(self, "u32", "selp.u32", "1, 0, {predicate}"), dtype: Bool }
    }

    fn is_nonzero(&mut self, value: Value) -> Value {
        let (ty, test) = (value.ty(), if value.dtype.is_float() { "neu" } else { "ne" });
        let differs = compute!(self, "pred", "setp.{test}.{ty}", "{value}, {}", zero(value.dtype));
        self.truth_of(differs)
    }

    /// The low 64 bits of a float's whole part, for any that a signed or an unsigned type holds.
    fn truncate(&mut self, value: Value) -> Value {
        let ty = value.ty();
        let signed = compute!(self, "s64", "cvt.rzi.s64.{ty}", "{value}");
        let unsigned = compute!(self, "u64", "cvt.rzi.u64.{ty}", "{value}");
        let is_negative = compute!(self, "pred", "setp.lt.s64", "{signed}, 0");
        let register = compute!(self, "u64", "selp.u64", "{signed}, {unsigned}, {is_negative}");
        Value { register, dtype: Uint64 }
    }

    fn pack_half(&mut self, value: Value) -> Name {
        let ty = value.ty();
        compute!(self, "b16", "cvt.rn.f16.{ty}", "{value}")
    }

    fn unpack_half(&mut self, half: Name) -> Value {
        Value { register: compute!(self, "f32", "cvt.f32.f16", "{half}"), dtype: Float16 }
    }
}
