//! Channels: each follows its ring to pushbuffers and does what their methods say, in order.
//!
//! A method ends before the next begins, so there is no pipelining within a channel.

mod compute;
mod copy;
mod host;
mod kernel;
mod memory;
#[cfg(feature = "math")]
mod routine;
mod table;
mod two_d;

use std::collections::BTreeMap;

use egpusim_sim::Span;
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::fifo::{Addressing, GpEntry, MethodHeader, USERD_GP_GET, USERD_GP_PUT};
use egpusim_spec::nvidia::method;
use egpusim_spec::nvidia::sensors::Engine;

pub use self::table::{Channels, Setup};
use crate::exception::Exception;
use crate::records;
use crate::taint::Spread;
use crate::task::Task;

/// Guessed: from a doorbell to the scheduler's having loaded the channel.
const DOORBELL_LATENCY: Span = Span::nanos(500);
/// Guessed: fetching a ring entry and its pushbuffer from VRAM.
const ENTRY_LATENCY: Span = Span::nanos(200);
/// Guessed.
const WORD_TIME: Span = Span::nanos(1);

/// The method header's opcode that no class defines.
const RESERVED_OPCODE: u32 = 6;

/// What a channel remembers from one doorbell to the next.
#[derive(Clone, Debug, Default)]
struct Context {
    /// The ring entry to fetch next.
    get: u32,
    /// What is left of a run of methods, which may go on in the next pushbuffer.
    run: Option<MethodHeader>,
    /// For each subchannel that has been bound to a class, that class's usual subchannel.
    bindings: [Option<u32>; 8],
    /// The last value sent to each method, by its class's usual subchannel and its offset.
    values: BTreeMap<(u32, u32), u32>,
    /// The bytes of an inline write that has begun.
    inline: Option<Vec<u8>>,
    built_in_arguments: Vec<u8>,
}

/// A channel that has work.
struct Channel<'a> {
    task: &'a Task,
    token: u32,
    setup: Setup,
    context: Context,
}

/// A channel's life, from any moment at which it is idle.
pub async fn run(task: Task, token: u32) {
    let Some(setup) = task.with(|board| board.channels.setup(token)) else { return };
    loop {
        let context = task.wait_for(|board| board.channels.load(token)).await;
        let mut channel = Channel { task: &task, token, setup, context };
        if let Err(exception) = channel.follow_ring().await {
            return task.with(|board| board.fail_channel(token, exception));
        }
        task.with(|board| board.channels.save(token, channel.context));
    }
}

impl Channel<'_> {
    /// Works until no doorbell is left unanswered.
    async fn follow_ring(&mut self) -> Result<(), Exception> {
        let Setup { ring, entries, userd, .. } = self.setup;
        while self.task.with(|board| board.channels.take_doorbell(self.token)) {
            self.task.sleep(DOORBELL_LATENCY).await;
            let put = little_endian(&self.read_at(userd + USERD_GP_PUT, 4).await?) as u32;
            if put >= entries {
                return Err(Exception::bad_command(format!(
                    "GP_PUT is {put} in a ring of {entries}"
                )));
            }
            while self.context.get != put {
                let entry = self.read(ring + 8 * u64::from(self.context.get), 8).await?;
                let GpEntry { address, words } = GpEntry::decode(little_endian(&entry));
                let pushbuffer = self.read(address, 4 * words as usize).await?;
                self.context.get = (self.context.get + 1) % entries;
                self.write_at(userd + USERD_GP_GET, &self.context.get.to_le_bytes()).await?;
                self.task.sleep(ENTRY_LATENCY + WORD_TIME * words.into()).await;
                self.advance(Engine::Front, 1);
                for &word in pushbuffer.as_chunks().0 {
                    if let Some((header, value)) = self.decode(u32::from_le_bytes(word))? {
                        self.execute(header, value).await?;
                    }
                }
            }
        }
        self.use_engine(None);
        Ok(())
    }

    /// Takes the next word of a pushbuffer, and gives the method call that it completes.
    fn decode(&mut self, word: u32) -> Result<Option<(MethodHeader, u32)>, Exception> {
        if let Some(header) = self.context.run.take() {
            let (step, addressing) = match header.addressing {
                Addressing::Incrementing => (4, Addressing::Incrementing),
                Addressing::IncrementOnce => (4, Addressing::Fixed),
                _ => (0, Addressing::Fixed),
            };
            let (method, count) = (header.method + step, header.count - 1);
            self.context.run =
                (count > 0).then_some(MethodHeader { addressing, method, count, ..header });
            return Ok(Some((header, word)));
        }
        match MethodHeader::decode(word) {
            Some(header) if header.addressing == Addressing::Immediate => {
                return Ok(Some((header, header.count)));
            }
            Some(header) => self.context.run = Some(header).filter(|header| header.count > 0),
            None if word == 0 => {}
            None if word >> 29 == RESERVED_OPCODE => {
                return Err(Exception::bad_command(format!("{word:#010x} is not a method header")));
            }
            None => return Err(self.unsupported(format!("the method header {word:#010x}"))),
        }
        Ok(None)
    }

    async fn execute(&mut self, header: MethodHeader, value: u32) -> Result<(), Exception> {
        let MethodHeader { subchannel, method, .. } = header;
        if method < method::host::FIRST_ENGINE_METHOD {
            self.context.values.insert((method::host::SUBCHANNEL, method), value);
            return self.host_method(subchannel, method, value).await;
        }
        let class = if self.setup.engine.only_copies() {
            method::copy::SUBCHANNEL
        } else {
            self.context.bindings[subchannel as usize].unwrap_or(subchannel)
        };
        self.context.values.insert((class, method), value);
        match class {
            method::compute::SUBCHANNEL => self.compute_method(method, value).await,
            method::copy::SUBCHANNEL => self.copy_method(method, value).await,
            method::two_d::SUBCHANNEL => self.two_d_method(method, value).await,
            _ => Err(self.unsupported(format!("method {method:#x} on subchannel {subchannel}"))),
        }
    }

    /// The last value sent to a method.
    fn value(&self, subchannel: u32, method: u32) -> u32 {
        self.context.values.get(&(subchannel, method)).copied().unwrap_or(0)
    }

    /// The last values sent to two methods, as the halves of one number.
    fn wide_value(&self, subchannel: u32, upper: u32, lower: u32) -> u64 {
        u64::from(self.value(subchannel, upper)) << 32 | u64::from(self.value(subchannel, lower))
    }

    /// Makes a finding, and the fault with which hardware would answer.
    fn unsupported(&self, what: String) -> Exception {
        self.task.with(|board| board.report(&records::UNSUPPORTED, Spread::Commands, &what));
        Exception::new(FaultKind::BadCommand, format!("{what} is not supported"))
    }

    /// Records that the program stopped its own kernel or library call, unless the hardware did.
    fn crashed(&self, name: &str, exception: Exception) -> Exception {
        let Exception { kind, text, .. } = &exception;
        let is_hardware = matches!(kind, FaultKind::Bus | FaultKind::BusTimeout | FaultKind::Ecc);
        self.task.with(|board| {
            if !is_hardware && !board.taint.reaches(Spread::Data) {
                let is_named = text.split([' ', ',', ':']).any(|word| word == name);
                let text = if is_named { text.clone() } else { format!("{name}: {text}") };
                board.trace.describe(board.now, &records::KERNEL_CRASH, &[*kind as u64], &text);
            }
        });
        Exception { is_misuse: false, ..exception }
    }

    fn interrupt(&self) {
        self.task.with(|board| board.interrupt_non_stall(self.setup.engine));
    }

    fn use_engine(&self, engine: Option<Engine>) {
        self.task.with(|board| board.assign(self.task.id, engine));
    }

    fn advance(&self, engine: Engine, steps: u64) {
        self.task.with(|board| board.engines.advance(engine, steps));
    }

    /// Waits behind the other channels that want `engine`.
    async fn take_turn(&self, engine: Engine) {
        self.take_turn_with(engine, 0).await;
    }

    async fn take_turn_with(&self, engine: Engine, priority: u8) {
        let id = self.task.id;
        self.task.with(|board| board.engines.join_line(engine, id, priority));
        self.task.wait_for(|board| board.engines.has_turn(engine, id).then_some(())).await;
    }

    fn end_turn(&self) {
        self.task.with(|board| {
            board.end_turn(self.task.id);
            board.vram_changed();
        });
    }
}

/// The number in up to eight bytes.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
