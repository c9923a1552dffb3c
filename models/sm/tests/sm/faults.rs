//! Kernels that go wrong, and the sanitizer.

use egpusim_sm::{Access, Executor, FaultKind, KernelFault, Launch};
use egpusim_spec::program::{Checks, DriverConstants, UNWRITTEN_WORD};
use zerocopy::IntoBytes;

use crate::rig::{Rig, UNMAPPED, launch, module, run};

fn fault_of(declarations: &str, body: &str) -> FaultKind {
    run(&[&module(declarations, body)], 2, 64, 1024).unwrap_err().kind
}

#[test]
fn a_store_past_its_pages_names_kernel_block_thread_address_and_lines() {
    let body = "mad.lo.u32 %r0, %ctaid.x, 100, %t; mad.wide.u32 %d0, %r0, 4, %a;
        .loc 1 42 7
        st.global.u32 [%d0], %t;";
    let fault = run(&[&module(".file 1 \"saxpy.cu\"", body)], 20, 100, 1024).unwrap_err();
    assert_eq!(fault.kind, FaultKind::Mmu { access: Access::Write, fault: UNMAPPED });
    assert_eq!(
        fault.to_string(),
        "illegal write at 0x7f0000001000 in k, block (10,0,0), thread (24,0,0), PTX line 4 (saxpy.cu:42)"
    );
}

#[test]
fn each_way_of_going_wrong_has_its_own_fault() {
    let shared = ".shared .align 4 .b8 cells[64];";
    let unmapped = FaultKind::Mmu { access: Access::Read, fault: UNMAPPED };
    assert_eq!(fault_of("", "ld.u32 %r0, [%b];"), unmapped);
    assert_eq!(fault_of("", "ld.u32 %r0, [%a]; ld.global.u64 %d0, [%b+-8];"), unmapped);
    assert_eq!(fault_of("", "ld.u32 %r0, [%a+2];"), FaultKind::Misaligned);
    assert_eq!(fault_of("", "st.v4.u32 [%a+8], {%t, %t, %t, %t};"), FaultKind::Misaligned);
    let overrun = "mad.lo.u32 %r0, %t, 4, cells; st.shared.u32 [%r0], 1;";
    assert_eq!(fault_of(shared, overrun), FaultKind::OutOfRange);
    assert_eq!(fault_of(shared, "ld.shared.u32 %r0, [cells+-4];"), FaultKind::OutOfRange);
    assert_eq!(fault_of("", ".local .b32 x; st.local.u32 [x+4096], 1;"), FaultKind::OutOfRange);
    assert_eq!(fault_of("", "ld.param.u64 %d0, [b+8];"), FaultKind::OutOfRange);
    assert_eq!(fault_of("", "call %a, ();"), FaultKind::InvalidPc);
    let past_the_table = "list: .branchtargets x; brx.idx %t, list; x: ret;";
    assert_eq!(fault_of("", past_the_table), FaultKind::InvalidPc);
    assert_eq!(fault_of(".func f() { call f; ret; }", "call f;"), FaultKind::StackOverflow);
    assert_eq!(fault_of("", "bar.sync 16;"), FaultKind::IllegalInstruction);
    assert_eq!(fault_of("", "trap;"), FaultKind::Trap);
}

#[test]
fn compiled_code_faults_on_the_first_lane_outside_an_extent_that_it_knows() {
    for index in ["mov.u32 %r1, %r0;", "xor.b32 %r1, %r0, 1;"] {
        for access in ["ld.u32 %r2, [%d0];", "st.u32 [%d0], 1;", "red.add.u32 [%d0], 1;"] {
            let body = format!(
                "add.u32 %r0, %t, 2; again: {index} mad.wide.u32 %d0, %r1, 4, %a; {access}
                add.u32 %r0, %r0, 32; setp.lt.u32 %p0, %r0, 9999; @%p0 bra again;"
            );
            assert_eq!(run(&[&module("", &body)], 1, 32, 1024).unwrap_err().thread, [30, 0, 0]);
        }
    }
}

/// `%a` is an allocation of 400 bytes whose second half nothing has written.
fn sanitize(checks: Checks, body: &str) -> Option<KernelFault> {
    let mut rig = Rig::default();
    let buffer = rig.upload([[0; 50], [UNWRITTEN_WORD; 50]].as_bytes());
    let constants = DriverConstants {
        allocations_address: rig.upload(&[buffer, 400].map(u64::to_le_bytes).concat()).into(),
        allocation_count: 1.into(),
        checks: checks.bits().into(),
        ..DriverConstants::default()
    };
    let launch = Launch { constants, ..launch(Executor::Jit, 1, 128, &[buffer, 0]) };
    let own = "mad.wide.u32 %d0, %t, 4, %a; mad.lo.u32 %r0, %t, 4, cells;";
    let text = module(".shared .align 4 .b8 cells[1024];", &format!("{own} {body}"));
    rig.run(&text, launch).err().map(|fault| *fault)
}

#[test]
fn the_sanitizer_sees_an_overrun_that_stays_inside_the_page() {
    assert_eq!(sanitize(Checks::empty(), "st.u32 [%d0], 1;"), None);
    let fault = sanitize(Checks::BOUNDS, "st.u32 [%d0], 1;").unwrap();
    assert_eq!((fault.kind, fault.thread[0]), (FaultKind::OutsideAllocation(Access::Write), 100));
}

#[test]
fn the_sanitizer_sees_reads_of_unwritten_global_and_shared_memory() {
    let fault = sanitize(Checks::UNWRITTEN, "ld.u32 %r1, [%d0];").unwrap();
    assert_eq!((fault.kind, fault.thread[0]), (FaultKind::UnwrittenRead, 50));
    assert_eq!(sanitize(Checks::UNWRITTEN, "st.u32 [%d0], 1; ld.u32 %r1, [%d0];"), None);
    let body = "st.shared.u32 [%r0], 1; bar.sync 0; ld.shared.u32 %r1, [%r0+4];";
    assert_eq!(sanitize(Checks::UNWRITTEN, body).unwrap().thread[0], 127);
}

#[test]
fn the_sanitizer_sees_a_missing_barrier() {
    let exchange = |between: &str, distance: u32| {
        let body = format!(
            "st.shared.u32 [%r0], 1; {between}\nxor.b32 %r0, %r0, {distance}; ld.shared.u32 %r1, [%r0];"
        );
        sanitize(Checks::RACES, &body).map(|fault| fault.kind)
    };
    assert_eq!(exchange("", 4), Some(FaultKind::SharedRace { other_line: 2 }));
    assert_eq!(exchange("bar.warp.sync -1;", 4), None);
    assert_eq!(exchange("bar.warp.sync -1;", 128), Some(FaultKind::SharedRace { other_line: 3 }));
    assert_eq!(exchange("bar.sync 0;", 128), None);
    assert_eq!(sanitize(Checks::RACES, "red.shared.add.u32 [cells], 1;"), None);
}
