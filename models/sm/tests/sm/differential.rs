//! Random kernels give the same bytes, time and faults on every executor.

use egpusim_sm::Launch;
use proptest::prelude::{ProptestConfig, any, prop_assert, proptest};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::rig::{EXECUTORS, Rig, agreed, launch, module, seeded};

/// `r`, `d`, `f`, `g` and `p` after `$` are 32-bit, 64-bit, single, double and predicate sources,
/// and in capitals destinations. `$#` is a small number, and `(a|b)` a choice.
const INSTRUCTIONS: &[&str] = &[
    "mov.u32 $R, (%tid.x|%tid.y|%tid.z|%laneid|%ctaid.x|%ntid.x|%warpid|$#|$r);",
    "mov.u32 $R, %tid.x; (add|sub).s32 $R, $r, $r;",
    "(and.b32|shr.u32|shr.s32|div.s32|rem.u32|xor.b32) $R, (%x|$r), (31|32|5|-32|63|-1|64|$r);",
    "(add|sub|mul.lo|mul.hi|min|max|div|rem).(s32|u32) $R, $r, $r;",
    "(add|sub|mul.lo|min|max).(s64|u64) $D, $d, $d;",
    "(and|or|xor).b32 $R, $r, $r; (abs|neg).s32 $R, $r;",
    "mad.lo.s32 $R, $r, ($#|$r), $r;",
    "mul.wide.(s32|u32) $D, $r, ($#|$r);",
    "(shl.b32|shr.u32|shr.s32) $R, $r, ($#|$r);",
    "(shl.b64|shr.u64|shr.s64) $D, $d, ($#|$r);",
    "cvt.(s64|u64).(s32|u32|s16|u8) $D, $r;",
    "cvt.(u32|s16|u8).u64 $R, $d;",
    "cvt.u16.u32 %h, $r; (add|mul.hi|min).s16 %h, %h, $#; mov.b32 $R, {%h, %h};",
    "mov.b64 $D, {$r, $r}; mov.b64 {$R, _}, $d; mov.b64 {_, $R}, $d;",
    "setp.(eq|ne|lt|le|gt|ge).(s32|u32) $P, ($r, $r|%x, $r|$r, %x|%x, $#);",
    "setp.(eq|ne|lt|ge).(s64|u64) $P, $d, $d;",
    "(and|or|xor).pred $P, $p, $p;",
    "selp.b32 $R, $r, $r, $p; selp.b64 $D, $d, $d, $p; selp.f32 $F, $f, $f, $p;",
    "@$p add.s32 $R, $r, $r;",
    "cvt.rn.(f16|bf16).f32 %h, $f; mov.b32 $R, {%h, %h}; mov.b32 {%h, _}, $r; cvt.f32.(f16|bf16) $F, %h;",
    "(add|sub|mul).f16x2 $R, $f, $f; fma.rn.f16x2 $R, $f, $f, $r; cvt.rn.f16x2.f32 $R, $f, $f;",
    "mov.b32 {%h, _}, $f; fma.rn.f16 %h, %h, %h, %h; mov.b32 $R, {%h, %h}; cvt.rn.f64.(s32|u32) $G, $r;",
    "shfl.sync.(up|down|bfly|idx).b32 $R/$P, $r, ($#|$r), (31|0|0x101f), -1;",
    "activemask.b32 $R; vote.sync.ballot.b32 $R, $p, -1; bar.warp.sync -1;",
    "bar.sync 0;",
    "bar.sync 0; $s ld.shared.u32 $R, [%in]; $a ld.global.u32 $R, [%at]; st.shared.u32 [%in], $r;",
    "@$p ret;",
    "$a ld(|.global).(u32|s16|u8) $R, [%at+16]; ld.global.f32 $F, [%at+32];",
    "$a st.global.(u32|u16) [%at+(0|16)], $r; ld.global.u32 $R, [%at+4];",
    "$a atom.global.(add.u32|min.s32|exch.b32|inc.u32) $R, [%at], $r;",
    "$w ld.global.v2.f64 {$G, $G}, [%at]; st.global.v4.f32 [%at+16], {$f, $f, $f, $f};",
    "$w ld.global.v4.b32 {$R, $F, $R, $F}, [%at]; $w st.global.v4.b32 [%at], {$r, $f, $#, %x};",
    "mad.wide.u32 %at, (%x|%laneid), 8, %buffer; ld.v2.b32 {$R, $F}, [%at]; st.v2.b32 [%at+8], {$f, $r};",
    "$w ld.global.u64 $D, [%at+8]; st.global.u64 [%at], $d;",
    "$s ld.shared.u32 $R, [%in+4]; st.shared.f32 [%in], $f;",
    ".reg .b32 %lane; mov.u32 %lane, %laneid; and.b32 %in, %lane, 16; (st.shared.u32 [%in], $r;|red.shared.add.u32 [%in], $r;|) ld.shared.u32 $R, [%in]; ld.shared.u32 $F, [16];",
    "$s st.shared.u32 [%in], $r; ld.shared.f32 $F, [%in+8]; red.shared.add.u32 [%in], $r;",
    "shl.b32 %in, %x, (0|1|2|4); (or.b32|and.b32|shr.u32) $R, %in, (1|7|124|128|508|$r);",
    "bfe.(u32|s32) $R, $r, ($#|$r), ($#|$r); bfe.(u64|s64) $D, $d, $#, ($#|$r);",
    "bfi.b32 $R, $r, $r, ($#|$r), ($#|$r); bfi.b64 $D, $d, $d, $#, ($#|$r);",
    "prmt.b32 $R, $r, $r, (0x5410|0x3210|0x0123|0x7654|0x6b28|$r);",
    "(dp4a|dp2a.lo|dp2a.hi).(s32|u32).(s32|u32) $R, ($r|0x80808080), ($r|$f|0x80808080), $r;",
    "lop3.b32 $R, $r, $r, $r, (0xea|0x96|0x1b|0xc0|$#); shf.(l|r).(wrap|clamp).b32 $R, $r, $r, ($#|$r);",
    "(popc|clz).(b32 $R, $r|b64 $R, $d); brev.(b32 $R, $r|b64 $D, $d); bfind(|.shiftamt).(s32 $R, $r|u64 $R, $d);",
    "szext.(wrap|clamp).(s32|u32) $R, $r, $#; bmsk.(wrap|clamp).b32 $R, $r, $#; sad.(s32|u32) $R, $r, $r, $r;",
    "(add|sub).cc.u32 $R, $r, $r; (addc|subc).u32 $R, $r, $r; add.sat.s32 $R, $r, $r;",
    "(mul.hi|div|rem).(s64|u64) $D, $d, $d; cvt.sat.(s8|u16|u32).(s32 $R, $r|s64 $R, $d);",
    "mov.b32 {%h, _}, $r; (shr|div|max|mul.lo).(s16|u16) %h, %h, $#; cvt.(s32|u32).(s16|u16|s8) $R, %h;",
    "mov.b32 {%h, _}, $f; setp.(lt|neu).(f16|bf16) $P, %h, %h; (min|max).(f16x2|bf16x2) $R, $f, $r; (neg|abs).f16x2 $R, $f;",
    "vote.sync.(all|any|uni).pred $P, $p, (-1|0xffff|$r); shfl.sync.idx.b32 $R, $r, $r, $r, $r;",
    "$b ld.global.(s8|u8) $R, [%at+1]; $b st.global.u8 [%at+3], $r;",
    "$h ld.global.(s16 $R|v2.u8 {$R, $R}), [%at+2]; $h st.global.(u16 [%at], $r|v2.u8 [%at], {$r, $r});",
    "$a ld.global.(v4.u8 {$R, $R, $R, $R}|v2.s16 {$R, $R}), [%at]; $a st.global.v2.u16 [%at], {$r, $r};",
    "$w ld.global.v2.u32 {$R, $R}, [%at+8]; $w st.global.v2.u64 [%at], {$d, $d};",
    "$a red.global.add.f32 [%at], $f; $w atom.global.(add.f64 $G, [%at], $g|cas.b64 $D, [%at], $d, $d);",
    "$l st.local.(u32|u16|u8) [%in+4], $r; $l ld.local.(u32|s16|u8) $R, [%in+4];",
    "$l st.local.(u8 [%in+3]|u16 [%in+6]), $r; ld.local.v4.u32 {$R, $R, $F, $R}, [%in];",
    "$l st.local.(v2.u64 [%in], {$d, $d}|v2.u32 [%in+8], {$r, $f}); ld.local.u64 $D, [own+24];",
    "$e ld.(u32 $R|u16 $R|v2.u32 {$R, $R}), [%at]; $e st.(u32|u8) [%at+4], $r;",
    "$e atom.add.u32 $R, [%at], $r;",
    "$w and.b32 %in, $r, 0x7f0; cp.async.ca.shared.global [%in], [%at], (16|16, $#|8|4);",
    "and.b32 %in, $r, 0x7f0; ldmatrix.sync.aligned.m8n8(|.trans).shared.b16.(x4 {$R, $F, $R, $F}|x2 {$R, $R}), [%in];",
    "movmatrix.sync.aligned.m8n8.trans.b16 $R, $r;",
    "mma.sync.aligned.m16n8k16.row.col.f32.(f16.f16|bf16.bf16).f32 {$F, $F, $F, $F}, {$r, $f, $r, $f}, {$f, $r}, {$f, $f, $f, $f};",
    "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {$R, $R}, {$r, $f}, {$f}, {$f, $r};",
    "mma.sync.aligned.m16n8k32.row.col(|.satfinite).s32.(s8|u8).(s8|u8).s32 {$R, $R, $R, $R}, {$r, $f, $r, $f}, {$f, $r}, {$r, $r, $f, $r};",
    "mbarrier.init.shared.b64 [2040], 40; mbarrier.arrive.shared.b64 $D, [2040]; mbarrier.test_wait.shared.b64 $P, [2040], $d;",
];
/// A kernel has the floating-point instructions of one of these.
const ARITHMETIC: [&[&str]; 3] = [ANY_FLOATS, ANY_FLOATS, FAST_MATH];
const ANY_FLOATS: &[&str] = &[
    "(add|sub|mul|div.rn|div.approx|min|max)(|.ftz).f32 $F, $f, $f;",
    "fma.(rn|rm|rn.ftz|rn.sat|rz).f32 $F, $f, $f, $f;",
    "cvt.sat.f32.f32 %e, $f; fma.rm.f32 $F, %e, (252.0|-3.0|0.3|1.0), (12582913.0|-600.0|2.0);",
    "(neg|abs|sqrt.rn|ex2.approx|lg2.approx|rcp.approx|rsqrt.approx)(|.ftz).f32 $F, $f;",
    "cvt.(rni|rzi|rmi|rpi|sat).f32.f32 $F, $f; mov.f32 $F, $f;",
    "cvt.(rni|rzi|rmi).(s32|u32).f32 $R, $f; cvt.rn.f32.(s32|u32) $F, $r;",
    "setp.(eq|ne|lt|ge|equ|neu|gtu|num|nan).f32 $P, $f, $f; mov.b32 $R, $f;",
    "(add|mul|div.rn|min|max).f64 $G, $g, $g; fma.rn.f64 $G, $g, $g, $g;",
    "cvt.f64.f32 $G, $f; cvt.rn.f32.f64 $F, $g; setp.(lt|neu).f64 $P, $g, $g;",
    "(add|sub|mul).(rz|rp|rm).f32 $F, $f, $f; copysign.f32 $F, $f, $f; testp.(finite|normal|subnormal).f32 $P, $f;",
    "cvt.(rni|rzi).(s32|u32).f64 $R, $g; cvt.rn.f64.(s64|u64) $G, $d; cvt.rzi.(s8|u16).f32 $R, $f; cvt.rna.tf32.f32 $R, $f;",
];
/// The host flushes for these, but must stop for the last, which is interpreted.
const FAST_MATH: &[&str] = &[
    "(add|sub|mul|div.rn|div.approx|min|max).ftz.f32 $F, $f, $f;",
    "(mul|div.rn).ftz.f32 $F, $f, $f; div.approx.ftz.f32 $F, $f, (0f3f800001|$f);",
    "fma.rn.ftz(|.sat).f32 $F, $f, $f, $f; mul.ftz.f32 $F, $f, 0f3f7fffff;",
    "(neg|abs|sqrt.rn|sqrt.approx|ex2.approx|lg2.approx|rcp.approx|rsqrt.approx).ftz.f32 $F, $f; neg.f32 $F, $f;",
    "cvt.(rni.ftz|rmi.ftz|ftz.sat).f32.f32 $F, $f; cvt.(rzi|rpi).ftz.(s32|u32).f32 $R, $f;",
    "setp.(eq|lt|neu|gtu).ftz.f32 $P, $f, $f; cvt.rn.f32.(s32|u32) $F, $r;",
    "(sin|tanh|cos).approx.f32 $F, $f;",
];

const INDEX: &str =
    "(and.b32 %i, $r, 255;|mov.u32 %i, %x;|mov.u32 %i, %y;|sub.s32 %i, 300, %x;|mov.u32 %i, $#;)";
/// An address in global, shared or local memory, or in another of them from lane to lane.
const GENERIC: &str = "{ .reg .b64 %o, %w; and.b32 %i, %i, 0x38; cvt.u64.u32 %o, %i; mov.u64 %w, own; cvta.local.u64 %w, %w;
    (mov.u64 %at, %buffer;|mov.u64 %at, %w;|mov.u64 %at, %lent;|cvta.shared.u64 %at, 64;|selp.b64 %at, %w, %buffer, $p;) add.u64 %at, %at, %o; }";
/// Each function can call itself and the other, for as long as its depth lasts.
const CALL: &str = "{ .param .b64 a; .param .b64 b; .param .b32 c; .param .align 1 .b8 d[3]; .param .b32 e; .param .align 8 .b8 out[12];
    .reg .b64 %to, %w; .reg .b32 %less; .reg .pred %go; mov.u64 %w, own; cvta.local.u64 %w, %w; sub.s32 %less, %depth, 1;
    st.param.b64 [a], %buffer; st.param.b64 [b], %w; st.param.b32 [c], (%x|$r); st.param.b8 [d+1], $r; st.param.b32 [e], %less;
    mov.u64 %to, f; mov.u64 %w, g; selp.b64 %to, %to, %w, $p; setp.gt.s32 %go, %depth, 0;
    @%go call <out>, (f|g|%to), <a, b, c, d, e>; ld.param.b64 $D, [out]; ld.param.b32 $R, [out+8]; }\n";
const SIGNATURE: &str = "(.param .b64 buffer, .param .b64 lent, .param .b32 x, .param .align 1 .b8 bytes[3], .param .b32 depth)";
const BLOCKS: [[u32; 3]; 9] = [
    [32, 1, 1],
    [64, 1, 1],
    [16, 3, 1],
    [96, 1, 1],
    [45, 1, 1],
    [16, 4, 1],
    [8, 3, 2],
    [4, 9, 1],
    [5, 7, 1],
];
/// Enough that the timing model leaves some unobserved.
const BLOCK_COUNT: u32 = 6;
const BUFFER_BYTES: usize = 1 << 16;
const RESULT_BYTES: usize = 256;
const REGISTERS: usize = 6;
/// Each bank's letter and type.
const BANKS: [(char, &str); 5] =
    [('r', "b32"), ('d', "b64"), ('f', "f32"), ('g', "f64"), ('p', "pred")];

struct Writer {
    rng: Xoshiro256PlusPlus,
    text: String,
    labels: usize,
    templates: Vec<&'static str>,
    /// The next register of each bank. Writing each once, as compilers do, lets values stay affine.
    fresh: [usize; 5],
    calls: bool,
}

impl Writer {
    fn put(&mut self, template: &str) {
        let Some(at) = template.find(['$', '(']) else {
            return self.text += &template
                .replace('/', "|")
                .replace("call <", "call (")
                .replace("out>", "out)")
                .replace(" <a", " (a")
                .replace("e>;", "e);");
        };
        self.put(&template[..at]);
        let rest = &template[at..];
        let length = if rest.starts_with('$') { 2 } else { rest.find(')').unwrap() + 1 };
        let (piece, rest) = rest.split_at(length);
        let address = |rest: &str| format!("{{ .reg .b32 %i; {INDEX} {rest} }}");
        let expansion = match piece {
            "$#" => self.rng.random_range(0..40).to_string(),
            "$a" => address("mad.wide.s32 %at, %i, 4, %buffer;"),
            "$w" => address("mad.wide.u32 %at, %i, 16, %buffer;"),
            "$b" => address("mad.wide.s32 %at, %i, (1|3), %buffer;"),
            "$h" => address("mad.wide.s32 %at, %i, (2|34), %buffer;"),
            "$s" => address("mad.lo.u32 %in, %i, 4, 0;"),
            "$l" => address("and.b32 %i, %i, 0x30; mov.u32 %in, own; add.u32 %in, %in, %i;"),
            "$e" => address(GENERIC),
            _ if piece.starts_with('$') => self.register(piece.chars().nth(1).unwrap()),
            _ => {
                let choices = Vec::from_iter(piece[1..piece.len() - 1].split('|'));
                choices.choose(&mut self.rng).unwrap().to_string()
            }
        };
        self.put(&expansion);
        self.put(rest);
    }

    fn register(&mut self, letter: char) -> String {
        let bank = letter.to_ascii_lowercase();
        let fresh = &mut self.fresh[BANKS.iter().position(|(name, _)| *name == bank).unwrap()];
        *fresh += usize::from(letter != bank && self.rng.random_bool(0.7));
        let age = self.rng.random_range(0..if letter == bank { REGISTERS } else { 2 });
        format!("%{bank}{}", *fresh - age)
    }

    fn statements(&mut self, count: usize, depth: u32) {
        for _ in 0..count {
            self.labels += 1;
            let (label, inner) = (self.labels, self.rng.random_range(1..5));
            match self.rng.random_range(0..if depth < 3 { 16 } else { 1 }) {
                // More values than the host has registers.
                3 if inner == 1 => {
                    let first = self.fresh[0];
                    for _ in 0..40 {
                        self.put("(xor.b32|add.s32|mul.lo.s32) $R, $r, ($f|%x|$#);\n");
                    }
                    for old in first..self.fresh[0] {
                        self.put(&format!("add.s32 $R, $r, %r{old};\n"));
                    }
                }
                4 if self.calls => self.put(CALL),
                5 if inner == 1 => {
                    self.put(&format!("and.b32 %n{label}, ($r|$#), 3; to{label}: .branchtargets a{label}, b{label}, end{label}, a{label}; "));
                    self.put(&format!("brx.idx %n{label}, to{label}; a{label}:\n"));
                    self.statements(1, depth + 1);
                    self.put(&format!("(bra end{label};|) b{label}:\n"));
                    self.statements(1, depth + 1);
                    self.put(&format!("end{label}:\n"));
                }
                1 if inner == 1 => {
                    self.put("popc.b32 $R, $r;\n");
                    for _ in 0..13 {
                        self.put(
                            "fma.rn.ftz.f32 $F, $f, %f0, $f; (xor.b32|add.s32) $R, $f, (%r0|$#);\n",
                        )
                    }
                    self.put("popc.b32 $R, $r;\n");
                }
                1 => {
                    self.put(&format!("@$p bra else{label};\n"));
                    self.statements(inner, depth + 1);
                    self.put(&format!("(bra end{label};|) else{label}:\n"));
                    self.statements(inner / 2, depth + 1);
                    self.put(&format!("end{label}:\n"));
                }
                2 => {
                    self.put(&format!("and.b32 %n{label}, ($r|$#), 3; top{label}:\n"));
                    self.statements(inner, depth + 1);
                    self.put(&format!("(@$p bra end{label};|) sub.s32 %n{label}, %n{label}, 1; "));
                    self.put(&format!("setp.gt.s32 %q{label}, %n{label}, 0; @%q{label} bra top{label}; end{label}:\n"));
                }
                _ => {
                    let template = *self.templates.choose(&mut self.rng).unwrap();
                    let template = format!("{{ .reg .b64 %at; .reg .b32 %in; {template} }}\n");
                    self.put(&template);
                }
            }
        }
    }

    /// What a kernel and a function both start with, once `%buffer` and `%x` are set.
    fn begin(&mut self) {
        self.text += ".local .align 16 .b8 own[96]; .reg .b64 %own; .reg .b16 %h; .reg .f32 %e; .reg .pred %q<999>;
            .reg .b32 %y, %t, %n<999>; mov.u32 %y, %tid.y;
            mad.lo.u32 %t, %ctaid.x, 4, %warpid; mad.lo.u32 %t, %t, 32, %laneid; mad.wide.u32 %own, %t, 64, %buffer;\n";
        self.fresh = [REGISTERS - 1; 5];
        for (bank, ty) in BANKS {
            self.put(&format!(".reg .{ty} %{bank}<999>;\n"));
        }
        for i in 0..REGISTERS {
            self.put(&format!("(ld.u32 %r{i}, [%own+4*{i}];|mov.u32 %r{i}, %x;|mov.u32 %r{i}, %y;|add.s32 %r{i}, %x, -$#;|mov.u32 %r{i}, $#;)"));
            self.put(&format!("(ld.u64 %d{i}, [%own+8*{i}];|cvt.s64.s32 %d{i}, %r{i};) ld.f32 %f{i}, [%own+8*{i}+4];"));
            self.put(&format!("ld.f64 %g{i}, [%own+8*{i}]; setp.(lt|ge).s32 %p{i}, %r{i}, $#;\n"));
        }
    }

    fn function(&mut self, name: char) {
        self.text += &format!(".func (.param .align 8 .b8 out[12]) {name}{SIGNATURE} {{ .reg .b64 %buffer, %lent; .reg .b32 %x, %depth;
            ld.param.u64 %buffer, [buffer]; ld.param.u64 %lent, [lent]; ld.param.u32 %x, [x]; and.b32 %x, %x, 127; ld.param.u32 %depth, [depth];\n");
        self.begin();
        self.put("ld.param.u8 $R, [bytes+1]; st.param.b32 [out+8], $r;\n");
        self.statements(4, 1);
        self.put("(|@$p exit;) st.param.b64 [out], $d; st.param.b32 [out+8], $r; }\n");
    }

    fn module(&mut self) {
        self.text += ".version 8.0\n.target sm_86\n.shared .align 16 .b8 cells[2048];\n";
        if self.calls {
            self.text += &format!(".func (.param .align 8 .b8 out[12]) g{SIGNATURE};\n");
            self.function('f');
            self.function('g');
        }
        self.text += ".entry k(.param .u64 buffer, .param .u64 results) { .reg .b64 %buffer, %lent; .reg .b32 %x, %depth;
            ld.param.u64 %buffer, [buffer]; mov.u32 %depth, cells; mov.u32 %x, %tid.x; mov.u64 %lent, %buffer; mov.u32 %depth, 3;\n";
        self.begin();
        self.statements(14, 0);
        self.put(&format!(
            "ld.param.u64 %own, [results]; mad.wide.u32 %own, %t, {RESULT_BYTES}, %own;\n"
        ));
        for at in (0..4).map(|i| 40 * i) {
            self.put(&format!(
                "st.b32 [%own+{at}], $r; st.b64 [%own+{at}+8], $d; st.f32 [%own+{at}+16], $f;"
            ));
            self.put(&format!("st.f64 [%own+{at}+24], $g; @$p st.b32 [%own+{at}+32], 1;\n"));
        }
        self.text += "}";
    }

    /// Words that are often special as floats or as integers.
    fn data(&mut self) -> Vec<u8> {
        let small = [0, 1, 0x7f_ffff, 0x80_0000];
        let large = [0x3f7f_ffff, 0x3f80_0000, 0x7f80_0000, 0x7fc0_0001, 0x7fff_ffff];
        let special = [&small[..], &large].concat();
        let word = |_| {
            let ordinary = self.rng.random_range(-200.0f32..200.0).to_bits();
            let choices = [*special.choose(&mut self.rng).unwrap(), ordinary, self.rng.random()];
            (choices.choose(&mut self.rng).unwrap() ^ self.rng.random::<u32>() << 31).to_le_bytes()
        };
        (0..BUFFER_BYTES / 4).flat_map(word).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(60) })]

    #[test]
    fn the_executors_agree_on_random_kernels(seed in any::<u64>()) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let templates = [INSTRUCTIONS, ARITHMETIC.choose(&mut rng).unwrap()].concat();
        let calls = rng.random_bool(0.4);
        let mut writer = Writer { rng, text: String::new(), labels: 0, templates, fresh: [0; 5], calls };
        writer.module();
        let (data, block) = (writer.data(), *BLOCKS.choose(&mut writer.rng).unwrap());
        // The interpreter's run shows later ones where lanes part, unless the text differs. Then they guess.
        let guesses = writer.rng.random_bool(0.3);
        let [reference, compiled @ ..] = EXECUTORS.map(|executor| {
            let text = if guesses { writer.text.replace("%x, %depth;", &format!("%x, %depth, %{executor:?};")) } else { writer.text.clone() };
            let mut rig = Rig::default();
            let result_bytes = BLOCK_COUNT as usize * 128 * RESULT_BYTES;
            let (buffer, results) = (rig.upload(&data), rig.upload(&vec![0; result_bytes]));
            let launch = Launch { block, host_threads: 1, ..launch(executor, BLOCK_COUNT, 1, &[buffer, results]) };
            (rig.run(&text, launch), rig.words(buffer, BUFFER_BYTES / 4), rig.words(results, result_bytes / 4))
        });
        prop_assert!(reference.0.is_ok(), "{:?} in\n{}", reference.0, writer.text);
        for (executor, compiled) in EXECUTORS[1..].iter().zip(compiled) {
            let words = |run: &(_, Vec<u32>, Vec<u32>)| [&run.2[..], &run.1].concat();
            let first_difference = words(&reference).into_iter().zip(words(&compiled)).enumerate().find(|(_, (a, b))| a != b);
            prop_assert!(reference == compiled, "{executor:?} {block:?} {:?} {:?} {first_difference:x?} in\n{}", reference.0, compiled.0, writer.text);
        }
    }
}

#[test]
fn each_row_of_a_warp_stores_to_its_own_constant_address() {
    let text = module(
        ".shared .b32 cells[32];",
        ".reg .b32 %lane; mov.u32 %lane, %laneid; shl.b32 %r1, %lane, 2; and.b32 %r2, %r1, 64; mov.u32 %r3, cells; add.s32 %r4, %r3, %r2;
        mov.u32 %r5, %tid.y; add.s32 %r6, %r5, 1; st.shared.u32 [%r4], %r6; bar.sync 0;
        ld.shared.u32 %r7, [cells]; ld.shared.u32 %r8, [cells+64];
        mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 8, %a; st.global.v2.u32 [%d0], {%r7, %r8};",
    );
    let words = agreed(|executor| {
        let mut rig = Rig::default();
        let buffer = rig.upload(&[0; 8 * 1024]);
        let mut launch = launch(executor, 1024, 16, &[buffer, 0]);
        launch.block[1] = 2;
        rig.run(&text, launch).unwrap();
        rig.words(buffer, 2 * 1024)
    });
    assert_eq!(words, [1, 2].repeat(1024));
}
