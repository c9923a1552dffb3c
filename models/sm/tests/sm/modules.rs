//! Reading, linking and refusing PTX.

use egpusim_ptx::assemble;
use egpusim_sm::{Executor, Launch};
use proptest::prelude::{any, proptest};
use proptest::sample::Index;

use crate::rig::{Rig, launch, module, run, seeded};

const LIBRARY: &str = ".version 8.0 .target sm_86
    .global .u32 private = 30;
    .visible .const .u32 table[2][2] = {{1, 2}, {3, 0x10 * 2}};
    .visible .global .u64 pointer = generic(table) + 12;
    .weak .func (.reg .u32 sum) add(.reg .u32 x) { mov.u32 sum, 0; }
    .visible .func (.reg .u32 sum) plus_private(.reg .u32 x) {
        .reg .u32 y; ld.global.u32 y, [private]; add.u32 sum, x, y; ret;
    }";

fn client() -> String {
    let declarations = ".global .u32 private = 4; .extern .global .u64 pointer;
        .extern .func (.reg .u32 sum) plus_private(.reg .u32 x);
        .visible .func (.reg .u32 sum) add(.reg .u32 x) { add.u32 sum, x, 1; }";
    let body =
        "ld.global.u32 %r0, [private]; call (%r1), plus_private, (%r0); call (%r2), add, (%r1);
        ld.global.u64 %d0, [pointer]; ld.u32 %r3, [%d0]; st.v2.u32 [%a], {%r2, %r3};";
    module(declarations, body)
}

#[test]
fn modules_share_visible_names_and_keep_private_ones() {
    assert_eq!(run(&[LIBRARY, &client()], 1, 1, 2).unwrap(), [35, 32]);
    let twice = assemble(&[LIBRARY, &client(), LIBRARY]).unwrap_err();
    assert_eq!(
        (twice.source_index, twice.to_string()),
        (2, "line 3: `table` is defined twice".into())
    );
    let alone = assemble(&[&client()]).unwrap().kernels.remove(0).unsupported.unwrap();
    assert!(alone.message.contains("`plus_private` is not defined"), "{alone}");
}

#[test]
fn an_unsupported_instruction_fails_only_its_own_kernel() {
    let text = module(
        ".entry reducing() { .reg .b64 x;\nsured.b.add.1d.u32.trap [x, {0}], 1; }",
        "st.u32 [%a], 9;",
    );
    assert_eq!(run(&[&text], 1, 1, 1).unwrap(), [9]);
    let error =
        Rig::default().grid(&[&text], "reducing", launch(Executor::Auto, 1, 1, &[])).unwrap_err();
    assert_eq!(
        error,
        "kernel reducing cannot run: line 2: `sured.b.add.1d.u32.trap`: this instruction is not supported"
    );
}

#[test]
fn a_file_with_a_byte_order_mark_crlf_and_a_final_nul_is_read_like_a_clean_one() {
    let text = format!("\u{feff}/* a\n comment */{}\n\0", module("", "st.u32 [%a], 9; // é"))
        .replace('\n', "\r\n");
    assert_eq!(run(&[&text], 1, 1, 1).unwrap(), [9]);
}

#[test]
fn mistakes_are_named_with_their_line() {
    let problem = |text: &str| match assemble(&[text]) {
        Ok(mut image) => image.kernels.remove(0).unsupported.unwrap().to_string(),
        Err(error) => error.to_string(),
    };
    assert_eq!(
        problem(""),
        "line 1: expected `.version`, with which PTX starts, found the end of the text"
    );
    for (body, message) in [
        ("{", "line 1: this `{` is never closed"),
        ("bra away;", "line 2: `bra`: there is no label `away`"),
        ("add.u64 %r0, %a, 1;", "line 2: `add.u64`: `%r0` has the wrong type"),
        ("add.odd.u32 %t, 1, 1;", "line 2: `add.odd.u32`: `.odd` is not supported on it"),
    ] {
        assert_eq!(problem(&module("", body)), message);
    }
    let cube =
        "tex.grad.cube.v4.f32.f32 {%t, %t, %t, %t}, [%a, {%t, %t, %t, %t}], {0, 0, 0}, {0, 0, 0};";
    assert!(problem(&module("", cube)).ends_with("gradients on a cubemap are not supported"));
    let deep = format!("mov.u32 %t, {}1;", "(".repeat(100_000));
    assert_eq!(problem(&module("", &deep)), "line 2: the expression is nested too deeply");
}

#[test]
fn launches_that_do_not_fit_are_refused() {
    let valid = || launch(Executor::Auto, 1, 1, &[0, 0]);
    let invalid = [
        Launch { grid: [0, 1, 1], ..valid() },
        Launch { block: [64, 32, 1], ..valid() },
        Launch { shared_bytes: 1 << 20, ..valid() },
        Launch { arguments: vec![0; 15], ..valid() },
    ];
    for launch in invalid {
        let error = Rig::default().grid(&[&module("", "")], "k", launch).unwrap_err();
        assert!(error.starts_with("invalid launch"));
    }
}

const SAMPLER: &str = "setp.lt.and.s32 %p0 | %p1 , %t , 7 , ! %p2 ; @%p0 bra skip ; top : cvt.rn.f32.s32 %r0 , %t ;
    fma.rn.f32 %r1 , %r0 , 0f3f800000 , %r0 ; mad.wide.u32 %d0 , %t , 8 , %a ; mov.b64 { %r2 , %r3 } , %d0 ;
    st.v2.u32 [ %d0 ] , { %r1 , %r2 } ; shfl.sync.up.b32 %r4 | %p3 , %r1 , 1 , 0 , -1 ; shl.b64 %d1 , %d0 , %r3 ;
    atom.cas.b32 %r5 , [ %a ] , %r4 , %t ; selp.b64 %d2 , %d1 , 3 , %p3 ; bar.red.popc.u32 %r6 , 0 , %p1 ;
    ld.u64 %d3 , [ %d0 ] ; vote.sync.any.pred %p4 , %p3 , -1 ; xor.pred %p5 , %p4 , 1 ; skip : st.u64 [ %a ] , %d2 ;";
const TYPES: [&str; 10] =
    ["pred", "u8", "s16", "u32", "s64", "f16", "f16x2", "f32", "f64", "e4m3x2"];

proptest! {
    #![proptest_config(seeded(600))]

    /// Nothing may panic, whether the damage is refused or makes another valid kernel.
    #[test]
    fn damaged_ptx_is_refused_or_runs(at in any::<Index>(), donor in any::<Index>(), retype in any::<bool>()) {
        let mut words: Vec<String> = SAMPLER.split_whitespace().map(String::from).collect();
        let (at, stranger) = (at.index(words.len()), donor.get(&words).clone());
        words[at] = match words[at].rsplit_once('.') {
            Some((stem, _)) if retype => format!("{stem}.{}", donor.get(&TYPES)),
            _ => stranger,
        };
        let mut rig = Rig::default();
        let buffer = rig.upload(&[0; 512]);
        if let Ok(mut grid) = rig.grid(&[&module("", &words.join(" "))], "k", launch(Executor::Jit, 1, 40, &[buffer, 0])) {
            rig.step(&mut grid);
        }
    }
}
