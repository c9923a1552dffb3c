//! Subchannels, engines and groups, and the methods that kernel drivers send.

use egpusim_spec::nvidia::engine::{COPY0, GRAPHICS};
use egpusim_spec::nvidia::fault::ErrorLog;
use egpusim_spec::nvidia::fifo::{self, USERD_REFERENCE};
use egpusim_spec::nvidia::method::copy::{self, Launch};
use egpusim_spec::nvidia::method::host::*;
use egpusim_spec::nvidia::method::two_d;
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::regs::*;
use egpusim_spec::nvidia::rpc::{ChannelParameters, Class};
use zerocopy::FromBytes;

use crate::rig::*;

fn halves(address: u64) -> [u32; 2] {
    [(address >> 32) as u32, address as u32]
}

/// Copies 8 bytes.
fn copy_on(subchannel: u32, to: u64, from: u64, flags: Launch) -> Vec<u32> {
    let operands = [&halves(from)[..], &halves(to), &[0, 0, 8]].concat();
    let launch = methods(subchannel, copy::LAUNCH_DMA, &[(Launch::COPY | flags).bits()]);
    [methods(subchannel, copy::OFFSET_IN_UPPER, &operands), launch].concat()
}

fn channel_of(rig: &mut Rig, space: u32, engine_type: u32) -> Channel {
    rig.channel_with(space, |it| it.engine_type.set(engine_type))
}

#[test]
fn a_subchannel_serves_the_class_that_it_is_bound_to() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.write(VRAM_BAR, DATA, &[1]);
    let download = copy_on(1, HOST + DATA, VRAM + DATA, Launch::empty());
    rig.submit(&mut channel, &[methods(1, SET_OBJECT, &[Class::Copy as u32]), download]);
    assert!(rig.wait(DATA).is_some());
    rig.submit(&mut channel, &[methods(2, SET_OBJECT, &[0xc9b0])]);
    rig.fault();
    assert_eq!(rig.take_findings(), ["unsupported"]);
}

#[test]
fn a_copy_engine_takes_any_subchannel_and_physical_addresses_but_no_other_class() {
    let mut rig = Rig::booted();
    let space = rig.space();
    let mut channel = channel_of(&mut rig, space, COPY0 + 2);
    rig.write(VRAM_BAR, 1 << 30, &[1]);
    let physical = Launch::SOURCE_PHYSICAL | Launch::DESTINATION_PHYSICAL;
    let modes = methods(0, copy::SET_SRC_PHYS_MODE, &[0, 1]);
    rig.submit(&mut channel, &[modes, copy_on(0, DATA, 1 << 30, physical)]);
    assert!(rig.wait(DATA).is_some());
    rig.submit(&mut channel, &[copy_on(0, DATA, 1 << 40, physical)]);
    assert_eq!(rig.fault().1.address(), 1 << 40);

    let mut channel = channel_of(&mut rig, space, COPY0 + 2);
    rig.submit(&mut channel, &[methods(1, SET_OBJECT, &[Class::AdaCompute as u32])]);
    rig.fault();
    assert_eq!(rig.take_findings(), ["bad-command"; 2]);
}

#[test]
fn a_fault_names_the_engine_and_the_chosen_id_and_spares_other_groups() {
    let mut rig = Rig::booted();
    let space = rig.space();
    let mut bystander = channel_of(&mut rig, space, GRAPHICS);
    let mut culprit = rig.channel_with(space, |it| {
        it.engine_type.set(COPY0 + 3);
        it.flags.set(ChannelParameters::ID_IS_FIXED | 5 << 12 | 3 << 8);
    });
    assert_eq!(culprit.token, fifo::token(2, 43));
    rig.submit(&mut culprit, &[release(0xdead_0000)]);
    let (_, fault, _) = rig.fault();
    assert_eq!([fault.engine, fault.channel], [COPY0 + 3, 43]);
    let log = ErrorLog::read_from_bytes(&rig.events[0].body).unwrap();
    assert_eq!([log.runlist, log.channel], [2, 43]);
    rig.submit(&mut bystander, &[release(HOST + DATA)]);
    assert!(rig.wait(DATA).is_some());
}

#[test]
fn the_older_semaphore_waits_and_releases() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    let semaphore = |address, flags: OldSemaphore| {
        methods(0, SEMAPHORE_A, &[&halves(address)[..], &[1, flags.bits()]].concat())
    };
    rig.put_host(DATA + 4, &[9]);
    let release = semaphore(HOST + DATA, OldSemaphore::RELEASE | OldSemaphore::FOUR_BYTES);
    rig.submit(&mut channel, &[semaphore(VRAM + DATA, OldSemaphore::ACQUIRE), release]);
    assert_eq!(rig.wait(DATA), None);
    rig.write(VRAM_BAR, DATA, &[1]);
    assert!(rig.wait(DATA).is_some());
    assert_eq!(rig.host_word(DATA + 4), 9);
}

#[test]
fn a_memory_operation_empties_the_tlb() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    let operation = |which: MemoryOperation| methods(0, MEM_OP_A, &[0, 0, 0, (which as u32) << 27]);
    let moved = VRAM + (6 << 20);
    rig.submit(
        &mut channel,
        &[release(moved), operation(MemoryOperation::Membar), release(HOST + DATA)],
    );
    rig.wait(DATA).unwrap();
    rig.map(moved, Location::Vram(8 << 20));
    let invalidate = operation(MemoryOperation::TlbInvalidate);
    rig.submit(&mut channel, &[invalidate, release(moved), release(HOST + DATA + 4)]);
    rig.wait(DATA + 4).unwrap();
    assert_eq!(rig.vram_word(8 << 20), 1);
}

#[test]
fn a_watchdog_gets_its_notifier_with_the_time_that_was_set() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.set_register(TIME_HIGH, 77);
    rig.set_register(TIME_LOW, 0);
    rig.write(VRAM_BAR, DATA, &[0xff; 16]);
    let commands = [
        methods(5, SET_OBJECT, &[Class::TwoD as u32]),
        methods(5, two_d::SET_NOTIFY_A, &[&halves(VRAM + DATA)[..], &[0]].concat()),
        methods(5, SET_REFERENCE, &[42]),
        release(HOST + DATA),
    ];
    rig.submit(&mut channel, &commands);
    rig.wait(DATA).unwrap();
    assert_eq!((rig.vram_word(DATA) >> 32, rig.vram_word(DATA + 8)), (77, 0));
    assert_eq!(rig.vram_word(channel.memory + USERD_REFERENCE), 42);
    assert_eq!((rig.register(USER_TIME_HIGH), rig.register(USER_TIME_LOW) % TIME_STEP), (77, 0));
}
