//! The GPU system processor: it serves RPCs and reports faults.
//!
//! It stands in for NVIDIA's firmware and keeps only the objects that channels need. Like that
//! firmware, it stops for good if it cannot read its queue.

mod control;
mod objects;
mod rings;

use std::collections::VecDeque;

use egpusim_sim::Span;
use egpusim_spec::host::{BusAddr, PAGE_BYTES};
use egpusim_spec::nvidia::fault::{ChannelFault, ErrorLog};
use egpusim_spec::nvidia::queue::Message;
use egpusim_spec::nvidia::rpc::{Function, Status};
use egpusim_spec::nvidia::sensors::Engine;
use egpusim_spec::nvidia::text_field;
use zerocopy::{FromZeros, IntoBytes};

use self::objects::Objects;
use self::rings::Rings;
use crate::board::Board;
use crate::exception::Exception;
use crate::records;
use crate::taint::Spread;
use crate::task::Task;

/// So that a fault's event fits one element.
const MAX_SENTENCE_BYTES: usize = 2048;

#[derive(Clone, Debug, Default)]
pub struct Gsp {
    /// Where its boot arguments are, while it runs.
    arguments: Option<BusAddr>,
    pub is_rung: bool,
    /// The pages that it writes its replies to.
    status_pages: Vec<BusAddr>,
    /// Its places in the queues, while it has nothing in hand.
    rings: Option<Rings>,
    events: VecDeque<(Function, Vec<u8>)>,
    pub objects: Objects,
}

impl Gsp {
    pub fn booting(arguments: u64) -> Self {
        // Commands may have been queued before the boot.
        Self { arguments: Some(BusAddr(arguments)), is_rung: true, ..Self::default() }
    }

    pub fn is_running(&self) -> bool {
        self.arguments.is_some()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_running() || self.rings.is_some()
    }

    /// Whether it has got far enough through its boot to find them.
    pub fn has_queues(&self) -> bool {
        !self.status_pages.is_empty()
    }

    pub fn replies_at(&self, address: BusAddr) -> bool {
        self.status_pages.iter().any(|page| page.0 / PAGE_BYTES == address.0 / PAGE_BYTES)
    }

    /// Queues the events that say why a channel has stopped. `text` is for the driver's log.
    pub fn queue_exception(&mut self, token: u32, engine: Engine, fault: &Exception, text: &str) {
        let (xid, channel) = ((fault.kind.xid() as u32).into(), token.into());
        let log = ErrorLog { xid, channel, text: text_field(text), ..FromZeros::new_zeroed() };
        let sentence = &fault.text[..fault.text.floor_char_boundary(MAX_SENTENCE_BYTES)];
        let (address, cause) = fault.refusal.map_or((0, 0), |it| (it.address, it.cause as u32));
        let event = ChannelFault {
            engine: engine.engine_type().into(),
            channel,
            xid,
            address: [address as u32, (address >> 32) as u32].map(Into::into),
            mmu_fault_type: cause.into(),
            journal_bytes: (4 + sentence.len() as u32).into(),
            kind: (fault.kind as u32).into(),
            ..FromZeros::new_zeroed()
        };
        self.events.extend([
            (Function::ErrorLog, log.as_bytes().to_vec()),
            (Function::ChannelFault, [event.as_bytes(), sentence.as_bytes()].concat()),
        ]);
    }
}

/// Why an RPC was refused.
enum Refusal {
    /// The driver broke a rule.
    Misuse(Status),
    /// It names something that only real firmware has.
    Unsupported(Status, String),
    /// It was fair to ask.
    Declined(Status),
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        if status == Status::InsufficientResources {
            Self::Declined(status)
        } else {
            Self::Misuse(status)
        }
    }
}

/// Acts on a command, and turns its body into the reply's. `None` if it gets no reply.
fn execute(board: &mut Board, command: &mut Message) -> Option<Status> {
    let (number, body) = (command.function, &mut command.body);
    let Board { gsp, channels, config, vram, .. } = board;
    let result = match Function::from_repr(number) {
        Some(Function::SetSystemInfo | Function::SetRegistry) => return None,
        Some(Function::Alloc) => gsp.objects.allocate(body, config, vram, channels),
        Some(Function::Free) => gsp.objects.free(body).map(|tokens| {
            board.close_channels(|token| tokens.contains(&token));
            board.programs.retain(|(space, _), _| board.gsp.objects.roots.contains_key(space));
        }),
        Some(Function::SetPageDirectory) => {
            gsp.objects.set_page_directory(body, vram).map(|()| board.mmu.invalidate())
        }
        Some(Function::Control) => control::execute(board, body),
        Some(Function::Unload) => {
            board.close_channels(|_| true);
            Ok(())
        }
        _ => Err(Refusal::Unsupported(Status::NotSupported, format!("RPC function {number:#x}"))),
    };
    Some(match result {
        Ok(()) => Status::Ok,
        Err(Refusal::Declined(status)) => status,
        Err(Refusal::Misuse(status)) => {
            let text = format!("RPC function {number:#x} is refused: {status}");
            board.report(&records::BAD_RPC, Spread::Driver, &text);
            status
        }
        Err(Refusal::Unsupported(status, what)) => {
            board.report(&records::UNSUPPORTED, Spread::Driver, &what);
            status
        }
    })
}

/// The GSP's life, from its boot or from any moment at which it is idle.
pub async fn run(task: Task) {
    let result = serve(&task).await;
    task.with(|board| {
        board.gsp.arguments = None;
        if let Err(exception) = result {
            let text = format!("the GSP stops: {}", exception.text);
            if exception.is_misuse {
                board.report(&records::BAD_RPC, Spread::Driver, &exception.text);
            }
            board.trace.describe(board.now, &records::GSP_CRASH, &[], &text);
        }
    });
}

async fn boot(task: &Task) -> Result<(), Exception> {
    let (arguments, boot_time) =
        task.with(|board| (board.gsp.arguments.unwrap_or_default(), board.config.gsp_boot_time));
    task.sleep(Span::from_secs_f64(boot_time)).await;
    let mut rings = Rings::open(task, arguments).await?;
    task.with(|board| board.gsp.status_pages = rings.status_pages());
    rings.send(task, Function::InitDone as u32, Status::Ok, vec![0; 4]).await?;
    task.with(|board| board.gsp.rings = Some(rings));
    Ok(())
}

async fn serve(task: &Task) -> Result<(), Exception> {
    if task.with(|board| board.gsp.rings.is_none()) {
        boot(task).await?;
    }
    let rpc_time = task.with(|board| Span::from_secs_f64(board.config.rpc_time));
    loop {
        let has_work = |Board { gsp, .. }: &mut Board| {
            gsp.rings.take_if(|_| gsp.is_rung || !gsp.events.is_empty())
        };
        let mut rings = task.wait_for(has_work).await;
        send_events(task, &mut rings).await?;
        if task.with(|board| std::mem::take(&mut board.gsp.is_rung)) {
            rings.look_for_commands(task).await?;
        }
        while let Some(mut command) = rings.receive(task).await? {
            let function = command.function;
            task.with(|board| board.trace.record(board.now, &records::RPC, &[function.into()]));
            task.sleep(rpc_time).await;
            let status = task.with(|board| execute(board, &mut command));
            // Events go first, so that none names a channel after the reply that freed it.
            send_events(task, &mut rings).await?;
            if let Some(status) = status {
                rings.send(task, function, status, command.body).await?;
            }
            if function == Function::Unload as u32 {
                return Ok(());
            }
        }
        task.with(|board| board.gsp.rings = Some(rings));
    }
}

async fn send_events(task: &Task, rings: &mut Rings) -> Result<(), Exception> {
    while let Some((function, body)) = task.with(|board| board.gsp.events.pop_front()) {
        rings.send(task, function as u32, Status::Ok, body).await?;
    }
    Ok(())
}
