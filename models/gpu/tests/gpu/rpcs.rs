//! The RPCs and control commands that kernel drivers start and end with.

use egpusim_gpu::{Config, Model};
use egpusim_pcie::Function as _;
use egpusim_sim::Span;
use egpusim_spec::nvidia::control::Command;
use egpusim_spec::nvidia::engine::{ENGINES, GSP_VECTOR};
use egpusim_spec::nvidia::falcon::{self, GSP, SEC2};
use egpusim_spec::nvidia::info::{BarInfo, FifoEngine, InterruptTable};
use egpusim_spec::nvidia::queue::{MAX_BODY_BYTES, Message};
use egpusim_spec::nvidia::regs::*;
use egpusim_spec::nvidia::rpc::{Class, Control, DEVICE_VA_SPACE, Function, Status};
use strum::VariantArray;
use zerocopy::{FromBytes, IntoBytes};

use crate::rig::*;

fn message(function: Function, body: &[u8]) -> Vec<u8> {
    Message { sequence: 0, function: function as u32, result: 0, body: body.to_vec() }.encode()
}

fn ask<T: FromBytes>(rig: &mut Rig, command: Command, question: &[u8]) -> T {
    let mut parameters = question.to_vec();
    parameters.resize(4096, 0);
    T::read_from_prefix(&rig.control(DEVICE, command, &parameters).unwrap()).unwrap().0
}

#[test]
fn the_provided_subdevice_takes_listed_commands_and_no_others() {
    let mut rig = Rig::booted();
    let [client, _, subdevice] = rig.static_info().handles.map(u32::from);
    let mut send = |command| {
        let body = [client, subdevice, command, 0, 4, 0, 7].as_bytes().to_vec();
        let reply = rig.call(Function::Control as u32, body).unwrap();
        let (head, parameters) = Control::read_from_prefix(&reply.body).unwrap();
        assert_eq!((head.status.get(), parameters), (reply.result, 7u32.as_bytes()));
        (Status::from_repr(reply.result).unwrap(), rig.take_findings().len())
    };
    // NVA06F_CTRL_CMD_BIND.
    assert_eq!(send(0xa06f_0104), (Status::Ok, 0));
    assert_eq!(send(Command::NvlinkInfo as u32), (Status::NotSupported, 0));
    assert_eq!(send(0x2080_0001), (Status::NotSupported, 1));
}

#[test]
fn the_tables_agree_with_the_card() {
    for &model in Model::VARIANTS {
        let config = Config::preset(model);
        let mut rig = Rig::booted_with(&config);
        let gpcs: u32 = ask(&mut rig, Command::GpcMask, &[]);
        let masks =
            (0..gpcs.count_ones()).map(|gpc| ask(&mut rig, Command::TpcMask, gpc.as_bytes()));
        let tpcs: u32 = masks.map(|[_, mask]: [u32; 2]| mask.count_ones()).sum();
        let figures = config.parameters();
        let sm_count = figures.iter().find(|figure| figure.key == "sm_count").unwrap();
        assert_eq!(f64::from(2 * tpcs), sm_count.value);
    }
    let mut rig = Rig::booted();
    let reply = rig.control(DEVICE, Command::FifoEngines, &[0; 4096]).unwrap();
    let rows = <[FifoEngine; ENGINES.len()]>::read_from_prefix(&reply[12..]).unwrap().0;
    let space = rig.space();
    for row in rows {
        let channel = rig.channel_with(space, |it| it.engine_type = row.engine_type);
        assert_eq!(channel.token >> 16, row.runlist.get());
    }
    let table: InterruptTable = ask(&mut rig, Command::InterruptTable, &[]);
    assert!(table.rows.iter().any(|row| row.unit == 50 && row.stall_vector == GSP_VECTOR));
    rig.gpu.bar_moved(VRAM_BAR, 1 << 40..3 << 39);
    let reply = rig.control(DEVICE, Command::BarInfo, &[0; 200]).unwrap();
    assert_eq!(<[BarInfo; 2]>::read_from_prefix(&reply[8..]).unwrap().0[1].bytes, 1 << 39);
}

#[test]
fn whether_a_bridge_is_an_egpus_is_a_parameter() {
    for (value, answer) in [(0.0, [0, 0]), (1.0, [1, 3])] {
        let mut config = Config::preset(Model::Rtx3090);
        config.set("egpu_bridge", value);
        let reply: [u8; 6] =
            ask(&mut Rig::booted_with(&config), Command::EgpuBridgeInfo, &[0xda, 0x15]);
        assert_eq!(reply[4..], answer);
    }
}

#[test]
fn a_long_command_and_its_reply_go_in_continuation_records() {
    let mut rig = Rig::booted();
    let parameters = Vec::from_iter((0..70_000).map(|index| (index / 3) as u8));
    let head = [CLIENT, DEVICE, Command::FlushBus as u32, 0, parameters.len() as u32, 0];
    let body = [head.as_bytes(), &parameters].concat();
    let (first, rest) = body.split_at(MAX_BODY_BYTES);
    rig.send_raw(&message(Function::Control, first));
    assert_eq!(rig.await_message(Function::Control), None);
    rig.send_raw(&message(Function::ContinuationRecord, rest));
    assert!(rig.await_message(Function::Control).unwrap().body == first);
    assert!(rig.await_message(Function::ContinuationRecord).unwrap().body == rest);
    assert!(rig.take_findings().is_empty());

    let stray = rig.call(Function::ContinuationRecord as u32, vec![0; 8]).unwrap();
    assert_eq!(
        (stray.result, rig.take_findings()),
        (Status::InvalidArgument as u32, vec!["bad-rpc"])
    );
}

#[test]
fn an_allocation_may_leave_its_parameters_out_of_its_length() {
    let mut rig = Rig::booted();
    let head = [CLIENT, DEVICE, 90, Class::VaSpace as u32, 0, 600, 0, 0];
    let parameters = [5; 600];
    rig.send_raw(&[&message(Function::Alloc, head.as_bytes())[..], &parameters].concat());
    assert_eq!(rig.await_message(Function::Alloc).unwrap().body[32..], parameters);
}

#[test]
fn a_channel_that_names_no_address_space_has_its_devices() {
    let mut rig = Rig::booted();
    let name = rig.alloc(Class::VaSpace, DEVICE_VA_SPACE.as_bytes());
    rig.control(name, Command::CopyReservedPdes, [0, 0, 0, 0, 1, TABLES].as_bytes()).unwrap();
    rig.free(name);
    let mut channel = rig.channel_in(0);
    rig.submit(&mut channel, &[release(HOST + DATA)]);
    assert!(rig.wait(DATA).is_some());

    rig.control(DEVICE, Command::UnsetPageDirectory, &[0; 8]).unwrap();
    rig.submit(&mut channel, &[release(HOST + DATA)]);
    assert!(rig.fault().2.contains("UNBOUND"));
    let mut channel = rig.channel_in(0);
    rig.control(DEVICE, Command::SetPageDirectory, [TABLES, 0, 0].as_bytes()).unwrap();
    rig.submit(&mut channel, &[release(HOST + DATA + 4)]);
    assert!(rig.wait(DATA + 4).is_some());
}

#[test]
fn an_unloaded_gpu_boots_again_with_no_reset() {
    let mut rig = Rig::booted();
    assert_eq!(u64::from(rig.register(WPR2_LOW)) << 8, (24564 - 2) << 20);
    rig.call(Function::Unload as u32, vec![0; 8]).unwrap();
    rig.run_for(Span::micros(5));
    assert_eq!(rig.register(GSP + falcon::MAILBOX0), falcon::SUSPENDED);
    rig.set_register(SEC2 + falcon::MAILBOX0, falcon::UNLOAD);
    rig.run_falcon(SEC2);
    assert_eq!((rig.register(SEC2 + falcon::MAILBOX0), rig.register(WPR2_HIGH)), (0, 0));
    rig.run_falcon(GSP);
    assert_eq!(rig.start_gsp(), 0);
    assert!(rig.take_findings().is_empty());
}

#[test]
fn the_vbios_has_its_checksums_and_ends() {
    let rom = Rig::cold(&Config::preset(Model::Rtx3090)).read(REGISTER_BAR, ROM.start, 0x2000);
    let sum = |bytes: &[u8]| bytes.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte));
    let table = rom.windows(5).position(|it| it == b"\xff\xb8BIT").unwrap();
    assert_eq!((sum(&rom[..0x1000]), sum(&rom[table..][..12])), (0, 0));
    assert_eq!([rom[0x35], rom[0x1035]], [0, 0x80]);
}
