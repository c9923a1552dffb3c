//! The GPU system processor: it serves RPCs and reports faults.
//!
//! It stands in for NVIDIA's firmware and keeps only the objects that channels need. Like that
//! firmware, it stops for good if it cannot read its queue.

mod acknowledged;
mod control;
mod info;
mod objects;
mod rings;

use std::collections::VecDeque;
use std::mem::offset_of;

use egpusim_sim::Span;
use egpusim_spec::host::{BusAddr, PAGE_BYTES};
use egpusim_spec::nvidia::engine::HostEngine;
use egpusim_spec::nvidia::fault::{ChannelFault, ErrorLog};
use egpusim_spec::nvidia::info::StaticInfo;
use egpusim_spec::nvidia::mmu::TABLE_BYTES;
use egpusim_spec::nvidia::queue::Message;
use egpusim_spec::nvidia::rpc::{Alloc, Control, Function, SetPageDirectory, Status, UpdateBarPde};
use egpusim_spec::nvidia::{falcon, fifo, text_field};
use zerocopy::little_endian::U32;
use zerocopy::{FromZeros, IntoBytes};

use self::objects::{Objects, parse};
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
    /// Whether continuation records may follow, of a command that is read to no effect.
    skips_records: bool,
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
    pub fn queue_exception(
        &mut self,
        token: u32,
        engine: HostEngine,
        fault: &Exception,
        text: &str,
    ) {
        let (xid, channel) = ((fault.kind.xid() as u32).into(), fifo::id_of(token).into());
        let runlist = engine.runlist.into();
        let log =
            ErrorLog { xid, runlist, channel, text: text_field(text), ..FromZeros::new_zeroed() };
        let sentence = &fault.text[..fault.text.floor_char_boundary(MAX_SENTENCE_BYTES)];
        let (address, cause) = fault.refusal.map_or((0, 0), |it| (it.address, it.cause as u32));
        let event = ChannelFault {
            engine: engine.engine_type.into(),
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
    let function = Function::from_repr(number);
    gsp.skips_records = match function {
        Some(Function::SetSystemInfo | Function::SetRegistry) => true,
        Some(Function::ContinuationRecord) => gsp.skips_records,
        _ => false,
    };
    let result = match function {
        _ if gsp.skips_records => return None,
        Some(Function::ContinuationRecord) => Err(Status::InvalidArgument.into()),
        Some(Function::SetGuestSystemInfo) => Ok(()),
        Some(Function::GetStaticInfo) => {
            *body = introduce(board).as_bytes().to_vec();
            Ok(())
        }
        Some(Function::UpdateBarPde) => update_bar_pde(board, body),
        Some(Function::Alloc) => gsp.objects.allocate(body, config, vram, channels),
        Some(Function::Free) => gsp.objects.free(body).map(|tokens| {
            board.close_channels(|token| tokens.contains(&token));
            board.programs.retain(|(space, _), _| board.gsp.objects.roots.contains_key(space));
        }),
        Some(Function::SetPageDirectory) => {
            parse(body).map_err(Refusal::from).and_then(|(it, _)| {
                let SetPageDirectory { client, va_space, root, .. } = it;
                set_root(board, client, va_space, Some(root.get()))
            })
        }
        Some(Function::Control) => control::execute(board, body),
        Some(Function::Unload) => {
            board.close_channels(|_| true);
            Ok(())
        }
        _ => Err(Refusal::Unsupported(Status::NotSupported, format!("RPC function {number:#x}"))),
    };
    let status = match result {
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
    };
    // These two repeat the status in their bodies, where NVIDIA's driver looks for it.
    let field = match function {
        Some(Function::Alloc) => body.get_mut(offset_of!(Alloc, status)..),
        Some(Function::Control) => body.get_mut(offset_of!(Control, status)..),
        _ => None,
    };
    if let Some(field) = field.and_then(<[u8]>::first_chunk_mut) {
        *field = (status as u32).to_le_bytes();
    }
    Some(status)
}

/// Makes the objects and the BARs' tables that the static information names, and gives it.
fn introduce(board: &mut Board) -> StaticInfo {
    let info = info::static_info(board);
    if board.gsp.objects.provide(info.handles.map(U32::get)) {
        for (aperture, root) in board.registers.apertures.iter_mut().zip(info.bar_roots) {
            board.vram.write(root.get(), TABLE_BYTES as usize).fill(0);
            aperture.offer(root.get());
        }
        board.mmu.invalidate();
    }
    info
}

fn update_bar_pde(board: &mut Board, body: &[u8]) -> Result<(), Refusal> {
    let (UpdateBarPde { bar, entry, .. }, _) = parse(body)?;
    let roots = info::bar_roots(&board.config);
    let root = *roots.get(bar.get() as usize).ok_or(Status::InvalidArgument)?;
    board.vram.write(root, 8).copy_from_slice(entry.as_bytes());
    board.mmu.invalidate();
    Ok(())
}

/// Gives the address space of an object its top table, or none.
fn set_root(board: &mut Board, client: U32, object: U32, root: Option<u64>) -> Result<(), Refusal> {
    let objects = &mut board.gsp.objects;
    let space = objects.space(client, object)?;
    match root {
        Some(root) if !board.vram.holds(root, 32) => return Err(Status::InvalidArgument.into()),
        Some(root) => objects.roots.insert(space, root),
        None => objects.roots.remove(&space),
    };
    board.mmu.invalidate();
    Ok(())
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
    rings.announce(task, Function::InitDone, &[0; 4]).await?;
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
                rings.send(task, function, status, &command.body).await?;
            }
            if function == Function::Unload as u32 {
                task.with(|board| {
                    board.registers.gsp.write(board.now, falcon::MAILBOX0, falcon::SUSPENDED)
                });
                return Ok(());
            }
        }
        task.with(|board| board.gsp.rings = Some(rings));
    }
}

async fn send_events(task: &Task, rings: &mut Rings) -> Result<(), Exception> {
    while let Some((function, body)) = task.with(|board| board.gsp.events.pop_front()) {
        rings.announce(task, function, &body).await?;
    }
    Ok(())
}
