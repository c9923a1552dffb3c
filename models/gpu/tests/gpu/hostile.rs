//! Whatever a driver sends, the GPU survives, and other address spaces work on.

use egpusim_sim::Span;
use egpusim_spec::nvidia::control::Command;
use egpusim_spec::nvidia::falcon;
use egpusim_spec::nvidia::regs::*;
use egpusim_spec::nvidia::rpc::{Class, Function};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use zerocopy::IntoBytes;

use crate::rig::*;

/// Words that are more often meaningful than random ones.
fn word() -> impl Strategy<Value = u32> {
    let known = vec![
        u32::MAX,
        0x182,
        0x782,
        0x3182,
        Class::Copy as u32,
        Class::TwoD as u32,
        DATA as u32,
        HOST as u32,
        Class::Channel as u32,
        Command::SetLimits as u32,
        Command::TpcMask as u32,
        Command::SetPageDirectory as u32,
        Command::CopyReservedPdes as u32,
    ];
    prop_oneof![0..10u32, 0..10u32, select(known), any::<u32>()]
}

fn method_run() -> impl Strategy<Value = Vec<u32>> {
    let starts = vec![
        (0, 0x00),
        (0, 0x10),
        (0, 0x28),
        (0, 0x50),
        (0, 0x5c),
        (1, 0x180),
        (1, 0x1b0),
        (1, 0x2b4),
        (1, 0x2c0),
        (1, 0x3f00),
        (3, 0x104),
        (4, 0x240),
        (4, 0x260),
        (4, 0x300),
        (4, 0x400),
        (4, 0x410),
        (4, 0x700),
    ];
    (select(starts), prop::collection::vec(word(), 1..6))
        .prop_map(|((subchannel, method), values)| methods(subchannel, method, &values))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_methods_leave_the_gsp_able_to_free_the_channel(runs in prop::collection::vec(method_run(), 1..8)) {
        let mut rig = Rig::booted();
        let mut channel = rig.channel();
        rig.submit(&mut channel, &runs);
        rig.run_for(Span::micros(50));
        rig.free(channel.handle);
        rig.run_for(Span::micros(5));
        prop_assert!(rig.is_quiet());
    }

    #[test]
    fn every_rpc_gets_a_reply(
        function in select(vec![Function::Alloc, Function::Free, Function::Control, Function::SetPageDirectory, Function::UpdateBarPde, Function::GetStaticInfo, Function::ContinuationRecord]),
        body in prop::collection::vec(word(), 0..110),
    ) {
        let mut rig = Rig::booted();
        rig.channel();
        prop_assert!(rig.call(function as u32, [CLIENT.as_bytes(), body.as_bytes()].concat()).is_some());
    }

    #[test]
    fn any_access_leaves_the_identity_readable(
        accesses in prop::collection::vec((select(vec![REGISTER_BAR, VRAM_BAR, INSTANCE_BAR]), any::<bool>(), any::<u64>(), 0..0x2000u64, word(), 1..9usize), 1..40),
    ) {
        let mut rig = Rig::booted();
        let identity = rig.register(BOOT_0);
        for (bar, is_read, pick, offset, value, len) in accesses {
            let bases = [0, falcon::GSP, falcon::SEC2, ROM.end - 0x1000, PRAMIN.end - 0x1000, SENSORS, INTERRUPT_STATUS - 0x1000, pick >> 20];
            let offset = bases[pick as usize % bases.len()] + offset;
            if is_read {
                rig.read(bar, offset, len);
            } else {
                rig.write(bar, offset, &[value; 2].as_bytes()[..len]);
            }
            rig.run_for(Span::micros(500));
        }
        prop_assert_eq!(rig.register(BOOT_0), identity);
    }
}
