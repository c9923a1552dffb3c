//! The GPU system processor: it serves RPCs and reports faults.
//!
//! It stands in for NVIDIA's firmware and keeps only the objects that channels need. Like that
//! firmware, it stops for good if it cannot read its queue.

mod control;
mod objects;
mod rings;

use std::collections::VecDeque;

use egpusim_sim::Span;
use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::fault::{ChannelFault, ErrorLog};
use egpusim_spec::nvidia::queue::Message;
use egpusim_spec::nvidia::rpc::{Function, Status};
use egpusim_spec::nvidia::sensors::Engine;
use egpusim_spec::nvidia::text_field;
use zerocopy::{FromZeros, IntoBytes};

use self::objects::Objects;
use self::rings::Rings;
use crate::board::Board;
use crate::fault::Fault;
use crate::records;
use crate::task::{Task, TaskId};

/// So that a fault's event fits one element.
const MAX_SENTENCE_BYTES: usize = 2048;

#[derive(Debug, Default)]
pub struct Gsp {
    /// Where its boot arguments are, while it runs.
    arguments: Option<BusAddr>,
    is_rung: bool,
    events: VecDeque<(Function, Vec<u8>)>,
    pub objects: Objects,
}

impl Board {
    pub fn start_gsp(&mut self, arguments: u64) {
        // Commands may have been queued before the boot.
        self.gsp = Gsp { arguments: Some(BusAddr(arguments)), is_rung: true, ..Gsp::default() };
        self.wake(TaskId::Gsp);
    }

    /// Stops the GSP, and every channel with it.
    pub fn stop_gsp(&mut self) {
        self.gsp = Gsp::default();
        self.stop(TaskId::Gsp);
        self.close_channels(|_, _| true);
    }

    pub fn ring_gsp(&mut self) {
        self.gsp.is_rung = true;
        self.wake_gsp();
    }

    /// Tells the driver why a channel has stopped.
    pub fn report(&mut self, token: u32, engine: Engine, fault: &Fault) {
        let xid = fault.kind.xid() as u32;
        let text = format!("Xid {xid}: {}", fault.text);
        self.trace.describe(self.now, &records::XID, &[xid.into(), token.into()], &text);

        let (xid, channel) = (xid.into(), token.into());
        let log = ErrorLog { xid, runlist: 0.into(), channel, text: text_field(&text) };
        let sentence = &fault.text[..fault.text.floor_char_boundary(MAX_SENTENCE_BYTES)];
        let (address, cause) = fault.refusal.map_or((0, 0), |it| (it.address, it.cause as u32));
        let event = ChannelFault {
            engine: (engine as u32).into(),
            channel,
            xid,
            address: [address as u32, (address >> 32) as u32].map(Into::into),
            mmu_fault_type: cause.into(),
            journal_bytes: (4 + sentence.len() as u32).into(),
            kind: (fault.kind as u32).into(),
            ..FromZeros::new_zeroed()
        };
        self.gsp.events.extend([
            (Function::ErrorLog, log.as_bytes().to_vec()),
            (Function::ChannelFault, [event.as_bytes(), sentence.as_bytes()].concat()),
        ]);
        self.wake_gsp();
    }

    fn wake_gsp(&mut self) {
        if self.gsp.arguments.is_some() {
            self.wake(TaskId::Gsp);
        }
    }

    /// Acts on a command, and turns its body into the reply's. `None` if it gets no reply.
    fn execute(&mut self, command: &mut Message) -> Option<Status> {
        let body = &mut command.body;
        let result = match Function::from_repr(command.function) {
            Some(Function::SetSystemInfo | Function::SetRegistry) => return None,
            Some(Function::Alloc) => self.allocate(body),
            Some(Function::Free) => self.free(body),
            Some(Function::SetPageDirectory) => self.set_page_directory(body),
            Some(Function::Control) => self.control(body),
            Some(Function::Unload) => {
                self.close_channels(|_, _| true);
                Ok(())
            }
            _ => {
                self.unsupported(&format!("RPC function {:#x}", command.function));
                Err(Status::NotSupported)
            }
        };
        Some(result.err().unwrap_or(Status::Ok))
    }
}

/// The GSP's whole life.
pub async fn run(task: Task) {
    let result = serve(&task).await;
    task.with(|board| {
        board.gsp.arguments = None;
        if let Err(fault) = result {
            let text = format!("the GSP stops: {}", fault.text);
            board.trace.describe(board.now, &records::GSP_CRASH, &[], &text);
        }
    });
}

async fn serve(task: &Task) -> Result<(), Fault> {
    let (arguments, boot_time, rpc_time) = task.with(|board| {
        (board.gsp.arguments.unwrap_or_default(), board.config.gsp_boot_time, board.config.rpc_time)
    });
    task.sleep(Span::from_secs_f64(boot_time)).await;
    let mut rings = Rings::open(task, arguments).await?;
    rings.send(Function::InitDone as u32, Status::Ok, vec![0; 4]).await?;
    loop {
        task.wait_for(|board| (board.gsp.is_rung || !board.gsp.events.is_empty()).then_some(()))
            .await;
        send_events(task, &mut rings).await?;
        if task.with(|board| std::mem::take(&mut board.gsp.is_rung)) {
            rings.look_for_commands().await?;
        }
        while let Some(mut command) = rings.receive().await? {
            let function = command.function;
            task.with(|board| board.trace.record(board.now, &records::RPC, &[function.into()]));
            task.sleep(Span::from_secs_f64(rpc_time)).await;
            let status = task.with(|board| board.execute(&mut command));
            // Events go first, so that none names a channel after the reply that freed it.
            send_events(task, &mut rings).await?;
            if let Some(status) = status {
                rings.send(function, status, command.body).await?;
            }
            if function == Function::Unload as u32 {
                return Ok(());
            }
        }
    }
}

async fn send_events(task: &Task, rings: &mut Rings<'_>) -> Result<(), Fault> {
    while let Some((function, body)) = task.with(|board| board.gsp.events.pop_front()) {
        rings.send(function as u32, Status::Ok, body).await?;
    }
    Ok(())
}
