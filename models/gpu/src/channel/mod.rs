//! Channels: each follows its ring to pushbuffers and does what their methods say, in order.
//!
//! A method ends before the next begins, so there is no pipelining within a channel.

mod compute;
mod copy;
mod host;
mod kernel;
mod memory;
mod routine;
mod table;

use std::collections::BTreeMap;

use egpusim_sim::Span;
use egpusim_spec::nvidia::fifo::{Addressing, GpEntry, MethodHeader, USERD_GP_GET, USERD_GP_PUT};
use egpusim_spec::nvidia::method;
use egpusim_spec::nvidia::sensors::Engine;

pub use self::table::{Channels, Setup};
use crate::fault::Fault;
use crate::task::Task;

/// Guessed: from a doorbell to the scheduler's having loaded the channel.
const DOORBELL_LATENCY: Span = Span::nanos(500);
/// Guessed: fetching a ring entry and its pushbuffer from VRAM.
const ENTRY_LATENCY: Span = Span::nanos(200);
/// Guessed.
const WORD_TIME: Span = Span::nanos(1);

/// A running channel.
struct Channel {
    task: Task,
    token: u32,
    setup: Setup,
    /// What is left of a run of methods, which may go on in the next pushbuffer.
    run: Option<MethodHeader>,
    /// The last value sent to each method, by subchannel and offset.
    state: BTreeMap<(u32, u32), u32>,
    /// The bytes of an inline write that has begun.
    inline: Option<Vec<u8>>,
    built_in_arguments: Vec<u8>,
}

/// A channel's whole life, from its first doorbell.
pub async fn run(task: Task, token: u32) {
    let Some(setup) = task.with(|board| board.channels.setup(token)) else { return };
    let mut channel = Channel {
        task,
        token,
        setup,
        run: None,
        state: BTreeMap::new(),
        inline: None,
        built_in_arguments: Vec::new(),
    };
    let Err(fault) = channel.follow_ring().await;
    channel.task.with(|board| board.fail_channel(token, fault));
}

impl Channel {
    async fn follow_ring(&mut self) -> Result<std::convert::Infallible, Fault> {
        let Setup { ring, entries, userd, .. } = self.setup;
        let mut get = 0;
        loop {
            if !self.task.with(|board| board.channels.take_doorbell(self.token)) {
                self.use_engine(None);
                self.task
                    .wait_for(|board| board.channels.take_doorbell(self.token).then_some(()))
                    .await;
                self.use_engine(Some(Engine::Front));
            }
            self.task.sleep(DOORBELL_LATENCY).await;
            let put = little_endian(&self.read_at(userd + USERD_GP_PUT, 4).await?) as u32;
            if put >= entries {
                return Err(Fault::bad_command(format!("GP_PUT is {put} in a ring of {entries}")));
            }
            while get != put {
                let entry = little_endian(&self.read(ring + 8 * u64::from(get), 8).await?);
                let GpEntry { address, words } = GpEntry::decode(entry);
                let pushbuffer = self.read(address, 4 * words as usize).await?;
                get = (get + 1) % entries;
                self.write_at(userd + USERD_GP_GET, &get.to_le_bytes()).await?;
                self.task.sleep(ENTRY_LATENCY + WORD_TIME * words.into()).await;
                self.advance(Engine::Front, 1);
                for &word in pushbuffer.as_chunks().0 {
                    if let Some((header, value)) = self.decode(u32::from_le_bytes(word))? {
                        self.execute(header, value).await?;
                    }
                }
            }
        }
    }

    /// Takes the next word of a pushbuffer, and gives the method call that it completes.
    fn decode(&mut self, word: u32) -> Result<Option<(MethodHeader, u32)>, Fault> {
        if let Some(header) = self.run.take() {
            let (step, addressing) = match header.addressing {
                Addressing::Incrementing => (4, Addressing::Incrementing),
                Addressing::IncrementOnce => (4, Addressing::Fixed),
                _ => (0, Addressing::Fixed),
            };
            let (method, count) = (header.method + step, header.count - 1);
            self.run = (count > 0).then_some(MethodHeader { addressing, method, count, ..header });
            return Ok(Some((header, word)));
        }
        match MethodHeader::decode(word) {
            Some(header) if header.addressing == Addressing::Immediate => {
                return Ok(Some((header, header.count)));
            }
            Some(header) => self.run = Some(header).filter(|header| header.count > 0),
            None if word == 0 => {}
            None => return Err(self.unsupported(format!("the method header {word:#010x}"))),
        }
        Ok(None)
    }

    async fn execute(&mut self, header: MethodHeader, value: u32) -> Result<(), Fault> {
        let MethodHeader { subchannel, method, .. } = header;
        let is_host = method < method::host::FIRST_ENGINE_METHOD;
        self.state
            .insert((if is_host { method::host::SUBCHANNEL } else { subchannel }, method), value);
        match subchannel {
            _ if is_host => self.host_method(method, value).await,
            method::compute::SUBCHANNEL => self.compute_method(method, value).await,
            method::copy::SUBCHANNEL => self.copy_method(method, value).await,
            _ => Err(self.unsupported(format!("method {method:#x} on subchannel {subchannel}"))),
        }
    }

    /// The last value sent to a method.
    fn value(&self, subchannel: u32, method: u32) -> u32 {
        self.state.get(&(subchannel, method)).copied().unwrap_or(0)
    }

    /// The last values sent to two methods, as the halves of one number.
    fn wide_value(&self, subchannel: u32, upper: u32, lower: u32) -> u64 {
        u64::from(self.value(subchannel, upper)) << 32 | u64::from(self.value(subchannel, lower))
    }

    /// Makes a finding, and the fault with which hardware would answer.
    fn unsupported(&self, what: String) -> Fault {
        self.task.with(|board| board.unsupported(&what));
        Fault::bad_command(format!("{what} is not supported"))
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
