//! Copies, semaphores, and channels working side by side.

use egpusim_gpu::{Config, Model};
use egpusim_sim::Span;
use egpusim_spec::nvidia::method::{compute, copy, host};
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::regs::*;

use crate::rig::*;

const FLAG: u64 = DATA;
const OTHER_FLAG: u64 = DATA + 16;
const BUFFER: u64 = DATA + 0x1003;

#[test]
fn bytes_go_up_across_and_down_and_each_copy_gives_their_crc() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    // The second page of VRAM is elsewhere, so that copies are split.
    rig.map(VRAM + (2 << 20), Location::Vram(64 << 20));
    let bytes: Vec<u8> = (0..2_000_003u32).map(|index| (index % 251) as u8).collect();
    rig.put_host(BUFFER, &bytes);
    let stops =
        [HOST + BUFFER, VRAM + BUFFER, VRAM + (5 << 20), HOST + (3 << 20), HOST + (6 << 20)];
    for (flag, ends) in (FLAG..).step_by(16).zip(stops.windows(2)) {
        let address = [((HOST + flag) >> 32) as u32, (HOST + flag) as u32, 1];
        let flags = copy::Launch::RELEASE_FOUR_WORDS | copy::Launch::CHECKSUM;
        let semaphore = methods(copy::SUBCHANNEL, copy::SET_SEMAPHORE_A, &address);
        rig.submit(&mut channel, &[semaphore, copy_with(ends[1], ends[0], 2_000_003, flags)]);
        rig.wait(flag).unwrap();
        assert_eq!(rig.host_word(flag + 4), crc32fast::hash(&bytes));
    }
    assert!(rig.host[6 << 20..].starts_with(&bytes));
}

#[test]
fn a_pitched_fill_leaves_the_gaps_alone() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    let remap = methods(4, copy::SET_REMAP_CONST_A, &[0xbeef, 0, copy::fill_components(2)]);
    let shape = methods(4, copy::PITCH_OUT, &[6, 0, 2]);
    let fill = copy_with(VRAM + BUFFER, 0, 2, copy::Launch::REMAP | copy::Launch::MULTI_LINE);
    rig.submit(&mut channel, &[remap, shape, fill, release(HOST + FLAG)]);
    rig.wait(FLAG).unwrap();
    let line = [0xef, 0xbe, 0xef, 0xbe, 0, 0];
    assert_eq!(rig.read(VRAM_BAR, BUFFER, 12), line.repeat(2));
}

#[test]
fn inline_data_lands_and_an_enabled_interrupt_follows() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.set_register(INTERRUPT_ENABLE, Interrupts::NON_STALL.bits());
    let target = methods(1, compute::LINE_LENGTH_IN, &[3, 1, 1, FLAG as u32]);
    let data = methods(1, compute::LAUNCH_DMA, &[compute::INLINE_PITCH, 0x4433_2211]);
    rig.submit(&mut channel, &[target, data, methods(0, host::NON_STALL_INTERRUPT, &[0])]);
    rig.run_for(Span::micros(10));
    assert_eq!((rig.vram_word(FLAG), rig.interrupts), (0x33_2211, 1));
}

#[test]
fn an_unmet_acquire_parks_only_its_own_channel_and_keeps_no_engine_busy() {
    for memory in [VRAM, HOST] {
        let mut rig = Rig::booted();
        let (mut waiter, mut other) = (rig.channel(), rig.channel());
        rig.submit(&mut waiter, &[acquire(memory + OTHER_FLAG), release(HOST + FLAG)]);
        rig.run_for(Span::secs(1));
        assert_eq!((rig.host_word(FLAG), rig.sensors().busy.get()), (0, 0));
        rig.submit(&mut other, &[release(memory + OTHER_FLAG)]);
        assert!(rig.wait(FLAG).unwrap() < Span::micros(5));
    }
}

#[test]
fn the_cpu_can_release_a_semaphore_in_its_own_memory() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.submit(&mut channel, &[acquire(HOST + OTHER_FLAG), release(HOST + FLAG)]);
    rig.run_for(Span::secs(1));
    rig.put_host(OTHER_FLAG, &[1]);
    assert!(rig.wait(FLAG).unwrap() < Span::millis(6));
}

#[test]
fn an_upload_a_download_and_a_burn_overlap() {
    let mut rig = Rig::booted();
    let jobs = [
        copy(VRAM + (2 << 20), HOST + (2 << 20), 1_000_000),
        copy(HOST + (4 << 20), VRAM + (4 << 20), 1_000_000),
        burn(Span::millis(1)),
    ];
    let channels = [(); 3].map(|()| rig.channel());
    for ((mut channel, job), flag) in channels.into_iter().zip(jobs).zip([0, 4, 8]) {
        rig.submit(&mut channel, &[job, release(HOST + FLAG + flag)]);
    }
    rig.run_for(Span::micros(1020));
    assert_eq!([0, 4, 8].map(|flag| rig.host_word(FLAG + flag)), [1; 3]);
}

#[test]
fn a_short_burn_does_not_wait_for_a_long_one_to_end() {
    let mut rig = Rig::booted();
    let (mut long, mut short) = (rig.channel(), rig.channel());
    rig.submit(&mut long, &[burn(Span::secs(10))]);
    rig.submit(&mut short, &[burn(Span::millis(2)), release(HOST + FLAG)]);
    let taken = rig.wait(FLAG).unwrap();
    assert!(Span::millis(3) < taken && taken < Span::millis(15), "{taken}");
    assert_eq!(rig.sensors().oldest_kernel_channel.get(), long.token);
}

#[test]
fn freeing_a_channel_stops_its_download() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    rig.write(VRAM_BAR, 2 << 20, &[9; 4]);
    rig.submit(&mut channel, &[copy(HOST + (2 << 20), VRAM + (2 << 20), 1 << 20)]);
    rig.free(channel.handle);
    rig.run_for(Span::micros(5));
    assert!(rig.is_quiet() && !rig.gpu.probe(rig.now).working);
    assert_eq!(rig.host_word(2 << 20), 0);
}

#[test]
fn a_changed_page_table_counts_only_once_the_tlb_is_invalidated() {
    let mut rig = Rig::booted();
    let mut channel = rig.channel();
    let mut writes_new_page = |rig: &mut Rig| {
        rig.submit(&mut channel, &[release(VRAM + (2 << 20))]);
        rig.run_for(Span::micros(10));
        rig.vram_word(64 << 20) == 1
    };
    assert!(!writes_new_page(&mut rig));
    rig.map(VRAM + (2 << 20), Location::Vram(64 << 20));
    assert!(!writes_new_page(&mut rig));
    rig.set_register(MMU_INVALIDATE, INVALIDATE_ALL);
    assert!(writes_new_page(&mut rig));
}

#[test]
fn a_doorbell_overtakes_slow_bar1_writes_unless_a_read_flushes_them() {
    let mut config = Config::preset(Model::Rtx4090);
    config.set("bar1_write_delay", 1e-3);
    let mut rig = Rig::booted_with(&config);
    let mut channel = rig.channel();
    rig.submit(&mut channel, &[release(HOST + FLAG)]);
    assert_eq!(rig.wait(FLAG), None);
    rig.submit(&mut channel, &[release(HOST + OTHER_FLAG)]);
    rig.vram_word(0);
    assert!(rig.wait(OTHER_FLAG).is_some());
}
