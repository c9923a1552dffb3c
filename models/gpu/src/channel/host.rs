//! Host methods: bindings, semaphores, barriers and interrupts. Reductions are left out.

use egpusim_sim::{Span, Time};
use egpusim_spec::nvidia::fifo::USERD_REFERENCE;
use egpusim_spec::nvidia::method::host::*;
use egpusim_spec::nvidia::method::{compute, copy, two_d};
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::rpc::Class;
use egpusim_spec::nvidia::sensors::Engine;

use super::{Channel, little_endian};
use crate::exception::Exception;

/// Guessed: the wait between polls of host memory doubles from the first of these to the second.
const FIRST_POLL: Span = Span::micros(2);
const SLOWEST_POLL: Span = Span::millis(5);
/// The one semaphore operation that is left out.
const REDUCTION: u32 = 6;

impl Channel<'_> {
    pub(super) async fn host_method(
        &mut self,
        subchannel: u32,
        method: u32,
        value: u32,
    ) -> Result<(), Exception> {
        match method {
            // A channel does one thing at a time, so there is nothing to wait for or to flush.
            NOP | WFI | YIELD | FB_FLUSH => {}
            SEMAPHORE_A..=SEMAPHORE_C | MEM_OP_A..=MEM_OP_C | SEM_ADDR_LO..=SEM_PAYLOAD_HI => {}
            SET_OBJECT => self.bind(subchannel, value & 0xffff)?,
            NON_STALL_INTERRUPT => self.interrupt(),
            SET_REFERENCE => {
                self.write_at(self.setup.userd + USERD_REFERENCE, &value.to_le_bytes()).await?;
            }
            MEM_OP_D => match MemoryOperation::from_repr(value >> 27) {
                Some(MemoryOperation::TlbInvalidate | MemoryOperation::TlbInvalidateTargeted) => {
                    self.task.with(|board| board.mmu.invalidate());
                }
                // Barriers and the L2 cache change no result.
                Some(_) => {}
                None => return Err(self.unsupported(format!("memory operation {}", value >> 27))),
            },
            SEMAPHORE_D => self.old_semaphore(OldSemaphore::from_bits_retain(value)).await?,
            SEM_EXECUTE => {
                let address = self.wide_value(SUBCHANNEL, SEM_ADDR_HI, SEM_ADDR_LO);
                let payload = self.wide_value(SUBCHANNEL, SEM_PAYLOAD_HI, SEM_PAYLOAD_LO);
                self.semaphore(address, payload, Semaphore::from_bits_retain(value)).await?;
            }
            _ => return Err(self.unsupported(format!("host method {method:#x}"))),
        }
        Ok(())
    }

    fn bind(&mut self, subchannel: u32, class: u32) -> Result<(), Exception> {
        let usual = match Class::from_repr(class) {
            Some(Class::Copy) => copy::SUBCHANNEL,
            _ if self.setup.engine.only_copies() => {
                return Err(Exception::bad_command(format!(
                    "a copy engine has no class {class:#x}"
                )));
            }
            Some(Class::AmpereCompute | Class::AdaCompute) => compute::SUBCHANNEL,
            Some(Class::TwoD) => two_d::SUBCHANNEL,
            _ => return Err(self.unsupported(format!("a subchannel of class {class:#x}"))),
        };
        self.context.bindings[subchannel as usize] = Some(usual);
        Ok(())
    }

    async fn old_semaphore(&self, flags: OldSemaphore) -> Result<(), Exception> {
        let operation = match flags & OldSemaphore::OPERATION {
            OldSemaphore::ACQUIRE => Operation::AcquireEqual as u32,
            OldSemaphore::RELEASE => Operation::Release as u32,
            OldSemaphore::ACQUIRE_CIRCULAR => Operation::AcquireCircular as u32,
            OldSemaphore::ACQUIRE_AND => Operation::AcquireAnd as u32,
            OldSemaphore::REDUCTION => REDUCTION,
            other => {
                let text = format!("there is no semaphore operation {:#x}", other.bits());
                return Err(Exception::bad_command(text));
            }
        };
        let mut new_flags = Semaphore::from_bits_retain(operation);
        new_flags.set(Semaphore::TIMESTAMP, !flags.contains(OldSemaphore::FOUR_BYTES));
        let address = self.wide_value(SUBCHANNEL, SEMAPHORE_A, SEMAPHORE_B);
        self.semaphore(address, self.value(SUBCHANNEL, SEMAPHORE_C).into(), new_flags).await
    }

    async fn semaphore(
        &self,
        address: u64,
        payload: u64,
        flags: Semaphore,
    ) -> Result<(), Exception> {
        let address = address & !3;
        let len = if flags.contains(Semaphore::PAYLOAD_64) { 8 } else { 4 };
        let unused_bits = 64 - 8 * len;
        let payload = payload << unused_bits >> unused_bits;
        let number = (flags & Semaphore::OPERATION).bits();
        let operation = Operation::from_repr(number).ok_or_else(|| match number {
            REDUCTION => self.unsupported(format!("semaphore operation {number}")),
            _ => Exception::bad_command(format!("there is no semaphore operation {number}")),
        })?;
        let is_met: fn(u64, u64, usize) -> bool = match operation {
            Operation::Release => {
                let len = if flags.contains(Semaphore::TIMESTAMP) { 16 } else { len };
                return self.release(address, payload, len).await;
            }
            Operation::AcquireEqual => |value, payload, _| value == payload,
            Operation::AcquireAtLeast => |value, payload, _| value >= payload,
            Operation::AcquireCircular => {
                |value, payload, unused| (value.wrapping_sub(payload) << unused).cast_signed() >= 0
            }
            Operation::AcquireAnd => |value, payload, _| value & payload != 0,
            Operation::AcquireNor => |value, payload, unused| !(value | payload) << unused != 0,
        };
        self.acquire(address, len, |value| is_met(value, payload, unused_bits)).await
    }

    async fn acquire(
        &self,
        address: u64,
        len: usize,
        is_met: impl Fn(u64) -> bool,
    ) -> Result<(), Exception> {
        let mut poll = FIRST_POLL;
        loop {
            // Watching begins before the read, so that a change during it is not missed.
            let in_vram = matches!(self.extent(address, 1, false)?.location, Location::Vram(_));
            self.watch(in_vram, true);
            if is_met(little_endian(&self.read(address, len).await?)) {
                self.watch(in_vram, false);
                self.use_engine(Some(Engine::Front));
                return Ok(());
            }
            self.use_engine(None);
            if !self.watch(in_vram, true) {
                self.task.park(if in_vram { Time::NEVER } else { self.task.now() + poll }).await;
                poll = SLOWEST_POLL.min(poll * 2);
            }
        }
    }

    /// Starts or stops watching VRAM or host memory, and says whether that was a change.
    fn watch(&self, in_vram: bool, on: bool) -> bool {
        self.task.with(|board| {
            let channels = &mut board.channels;
            let set =
                if in_vram { &mut channels.watching_vram } else { &mut channels.watching_host };
            if on { set.insert(self.token) } else { set.remove(&self.token) }
        })
    }
}
