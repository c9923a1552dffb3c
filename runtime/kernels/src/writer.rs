//! The text of one kernel, and the arguments of one launch of it, built side by side.

use crate::Launch;

/// Writes one line of a kernel's body.
macro_rules! emit {
    ($writer:expr, $($line:tt)*) => {{
        let line = format!($($line)*);
        $writer.line(&line)
    }};
}

/// Writes an instruction into a new register of the given PTX type, and gives that register.
macro_rules! compute {
    ($writer:expr, $ty:expr, $instruction:literal, $($operands:tt)*) => {{
        let (instruction, operands) = (format!($instruction), format!($($operands)*));
        let register = $writer.register($ty);
        $writer.line(&format!("{instruction} {register}, {operands};"));
        register
    }};
}

pub(crate) use {compute, emit};

/// A register or a label.
#[derive(Clone, Copy)]
pub(crate) struct Name(&'static str, usize);

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.0, self.1)
    }
}

#[derive(Default)]
pub(crate) struct Writer {
    /// Declarations, and the loads of parameters.
    head: String,
    body: String,
    arguments: Vec<u64>,
    names: usize,
}

impl Writer {
    pub fn line(&mut self, line: &str) {
        self.body.extend(["    ", line, "\n"]);
    }

    pub fn register(&mut self, ty: &str) -> Name {
        let register = self.name("%r");
        self.head += &format!("    .reg .{ty} {register};\n");
        register
    }

    /// A register that holds `value`, which stays out of the text.
    pub fn argument(&mut self, value: u64) -> Name {
        let (register, parameter) = (self.register("u64"), self.parameter(value));
        self.head += &format!("    ld.param.u64 {register}, [{parameter}];\n");
        register
    }

    pub fn parameter(&mut self, value: u64) -> Name {
        self.arguments.push(value);
        Name("p", self.arguments.len() - 1)
    }

    /// `for (; index < end; index += step) body`, with unsigned 64-bit operands.
    pub fn repeat(&mut self, [index, end, step]: [Name; 3], body: impl FnOnce(&mut Self)) {
        let (top, done) = (self.name("L"), self.name("L"));
        let is_over = compute!(self, "pred", "setp.ge.u64", "{index}, {end}");
        emit!(self, "@{is_over} bra {done};");
        emit!(self, "{top}:");
        body(self);
        emit!(self, "add.u64 {index}, {index}, {step};");
        let goes_on = compute!(self, "pred", "setp.lt.u64", "{index}, {end}");
        emit!(self, "@{goes_on} bra {top};");
        emit!(self, "{done}:");
    }

    pub fn finish(self, name: String, grid: [u32; 3], block: [u32; 3]) -> Launch {
        let Self { head, body, arguments, .. } = self;
        let parameters = (0..arguments.len()).map(|index| format!(".param .u64 p{index}"));
        let parameters = Vec::from_iter(parameters).join(", ");
        let ptx = format!(
            ".version 7.0\n.target sm_75\n.address_size 64\n\
             .visible .entry {name}({parameters})\n{{\n{head}{body}    ret;\n}}\n"
        );
        let arguments = arguments.into_iter().flat_map(u64::to_le_bytes).collect();
        Launch { name, ptx, grid, block, arguments }
    }

    fn name(&mut self, prefix: &'static str) -> Name {
        self.names += 1;
        Name(prefix, self.names)
    }
}
