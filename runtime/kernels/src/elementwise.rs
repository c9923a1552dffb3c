//! Operations that make each element of a result from one element of each operand.

use strum::EnumString;

use crate::value::Value;
use crate::walk::{strides, walk};
use crate::writer::{Name, Writer, compute, emit};
use crate::{Array, Dtype, Launch};

/// An operation, under the name of numpy's function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Copy,
    Negative,
    Absolute,
    Add,
    Subtract,
    Multiply,
    /// Of floats only.
    Divide,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

/// An operand.
#[derive(Clone, Debug)]
pub enum Input {
    /// An array that can be broadcast to the result's shape, and the type that it is first cast to.
    Array(Array, Dtype),
    /// One value, as the low bytes of a number.
    Scalar(u64, Dtype),
}

/// Fills `result`. The operands are of one type, except that an `Int64` may be compared with a `Uint64`.
pub fn map(operation: Operation, inputs: &[Input], result: &Array) -> Option<Launch> {
    let cursors = inputs.iter().filter_map(|input| match input {
        Input::Array(array, _) => Some(array.broadcast_to(result)),
        Input::Scalar(..) => None,
    });
    walk(operation.into(), result, cursors.collect(), |writer, places, to| {
        let mut places = places.iter();
        let values = Vec::from_iter(inputs.iter().map(|input| match *input {
            Input::Array(ref array, cast) => {
                let place = *places.next().expect("each array has a cursor");
                let value = writer.load("global", place, array.dtype);
                writer.convert(value, cast)
            }
            Input::Scalar(bits, dtype) => {
                let parameter = writer.parameter(bits);
                writer.load("param", parameter, dtype)
            }
        }));
        let value = writer.apply_widely(operation, &values);
        writer.store(to, value, result.dtype);
    })
}

/// Fills `result` so that its nth axis is the array's `axes[n]`.
pub fn transpose(array: &Array, axes: &[usize], result: &Array) -> Option<Launch> {
    let strides = strides(&array.shape, array.shape.len());
    let cursor = array.cursor(axes.iter().map(|&axis| strides[axis]).collect());
    walk("transpose", result, vec![cursor], |writer, places, to| {
        let value = writer.load("global", places[0], array.dtype);
        writer.store(to, value, result.dtype);
    })
}

impl Writer {
    /// Arithmetic whose result is of the operands' type.
    pub fn apply(&mut self, operation: Operation, values: &[Value]) -> Value {
        let wide = self.apply_widely(operation, values);
        self.convert(wide, values[0].dtype)
    }

    /// The result is not yet wrapped or rounded to the operands' type.
    fn apply_widely(&mut self, operation: Operation, values: &[Value]) -> Value {
        use Operation::*;
        let Value { dtype, .. } = values[0];
        let (ty, is_float) = (values[0].ty(), dtype.is_float());
        let operands = Vec::from_iter(values.iter().map(Value::to_string)).join(", ");
        // With a rounding named, no compiler may fuse two instructions into one.
        let rounding = if is_float { ".rn" } else { "" };
        let register = match operation {
            Negative if is_float => compute!(self, ty, "neg.{ty}", "{operands}"),
            Negative => compute!(self, ty, "sub.{ty}", "0, {operands}"),
            Absolute if is_float || dtype.is_signed_integer() => {
                compute!(self, ty, "abs.{ty}", "{operands}")
            }
            Copy | Absolute => return values[0],
            Add => compute!(self, ty, "add{rounding}.{ty}", "{operands}"),
            Subtract => compute!(self, ty, "sub{rounding}.{ty}", "{operands}"),
            Multiply if is_float => compute!(self, ty, "mul.rn.{ty}", "{operands}"),
            Multiply => compute!(self, ty, "mul.lo.{ty}", "{operands}"),
            Divide => compute!(self, ty, "div{rounding}.{ty}", "{operands}"),
            Equal => return self.compare("eq", values),
            NotEqual => return self.compare(if is_float { "neu" } else { "ne" }, values),
            Less => return self.compare("lt", values),
            LessEqual => return self.compare("le", values),
            Greater => return self.compare("gt", values),
            GreaterEqual => return self.compare("ge", values),
        };
        Value { register, dtype: dtype.widened() }
    }

    fn compare(&mut self, test: &str, values: &[Value]) -> Value {
        let (a, b) = (values[0], values[1]);
        let ty = if a.dtype == b.dtype { a.ty() } else { "u64" };
        let holds = compute!(self, "pred", "setp.{test}.{ty}", "{a}, {b}");
        if a.dtype != b.dtype {
            self.compare_signs(test, [a, b], holds);
        }
        self.truth_of(holds)
    }

    /// A negative number is below every unsigned one, whatever their bits say.
    fn compare_signs(&mut self, test: &str, values: [Value; 2], holds: Name) {
        let [a, b] = values.map(|value| match value.dtype {
            Dtype::Int64 => compute!(self, "s64", "min.s64", "{value}, 0"),
            _ => compute!(self, "s64", "mov.s64", "0"),
        });
        let signs_differ = compute!(self, "pred", "setp.ne.s64", "{a}, {b}");
        emit!(self, "@{signs_differ} setp.{test}.s64 {holds}, {a}, {b};");
    }
}
