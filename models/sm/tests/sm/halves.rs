//! Compiled code does halves in integer steps of its own, so it is tried on every one of them.

use crate::rig::{module, run};

#[test]
fn the_executors_agree_on_every_half() {
    // %r0 is each half, and %r1 and %r2 are scrambled pairs. %r3 is near the half, as a single.
    let body = ".reg .b16 %h<2>;
        mad.lo.u32 %r0, %ctaid.x, 256, %t; mad.wide.u32 %d0, %r0, 32, %a;
        mul.lo.u32 %r1, %r0, 0x9e3779b1; mul.lo.u32 %r2, %r0, 0x85ebca6b; and.b32 %r2, %r2, 0xff03fc00;
        cvt.u16.u32 %h0, %r0; cvt.f32.f16 %r3, %h0; st.b32 [%d0], %r3;
        and.b32 %r4, %r1, 0x1801; xor.b32 %r3, %r3, %r4;
        cvt.rn.f16x2.f32 %r4, %r3, %r1; st.b32 [%d0+4], %r4;
        cvt.rn.bf16x2.f32 %r4, %r3, %r1; st.b32 [%d0+8], %r4;
        mov.b32 %r3, {%h0, %h0};
        add.f16x2 %r4, %r3, %r1; sub.f16x2 %r5, %r2, %r3; mul.f16x2 %r6, %r3, %r2;
        fma.rn.f16x2 %r7, %r3, %r2, %r1; st.v4.b32 [%d0+16], {%r4, %r5, %r6, %r7};";
    let words = run(&[&module("", body)], 256, 256, 8 << 16).unwrap();
    assert_eq!(f32::from_bits(words[8 * 0x3e00]), 1.5);
}
