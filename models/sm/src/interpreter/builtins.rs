//! The device runtime. `printf` and `assert` leave records in GPU memory for the host to format.

use std::sync::atomic::Ordering;

use egpusim_spec::program::{DeviceMessage, MESSAGES_HEADER_BYTES, PrintArgument};

use super::access::Target;
use super::{Cursor, Result, Stop};
use crate::FaultKind;
use crate::ir::{Builtin, Instr, LANES, Lanes, Space, lanes_of};
use crate::memory::Access;
use crate::memory::host::LINE_BYTES;

/// Longer strings are cut short.
const MAX_TEXT_BYTES: u64 = 1 << 16;

impl Cursor<'_, '_> {
    pub fn builtin(&mut self, builtin: Builtin, instr: &Instr, mask: u32) -> Result {
        if builtin == Builtin::AssertFail {
            // The first two blocks run side by side up to their first store, and this is one.
            self.setup.guard.gap(0, 1).ok_or(Stop::Hold)?;
            self.core.order.take_turn(self.global);
        }
        let arguments: [Lanes; 4] = std::array::from_fn(|index| self.lanes(instr.sources[index]));
        let (mut results, mut messages) = ([0; LANES], Vec::new());
        // Messages are all read before any is written, because reading may park the warp.
        for lane in lanes_of(mask) {
            let [a, b, c, d] = arguments.each_ref().map(|values| values[lane]);
            match builtin {
                Builtin::Malloc => results[lane] = self.malloc(lane, a)?,
                Builtin::Free => self.free(lane, a)?,
                Builtin::GrowStack => {
                    let overflow = || Stop::fault(FaultKind::StackOverflow, lane, None);
                    results[lane] =
                        self.warp.stack.grow((self.frame, lane), a, b).ok_or_else(overflow)?;
                }
                Builtin::ShrinkStack => self.warp.stack.shrink((self.frame, lane), a),
                Builtin::Print if a == 0 => results[lane] = u64::MAX,
                Builtin::Print => {
                    let format = self.text(lane, a)?;
                    let arguments = self.print_arguments(lane, &format, b)?;
                    results[lane] = arguments.len() as u64;
                    messages.push((lane, DeviceMessage::Print { format, arguments }));
                }
                Builtin::AssertFail => {
                    let (expression, file, function) =
                        (self.text(lane, a)?, self.text(lane, b)?, self.text(lane, d)?);
                    let block = self.block.index;
                    let thread = self.setup.thread_index(self.warp.index, lane);
                    let line = c as u32;
                    let message =
                        DeviceMessage::Assert { expression, file, function, line, block, thread };
                    messages.push((lane, message));
                }
            }
        }
        if builtin == Builtin::AssertFail
            && self.global.turnstile.has_asserted.swap(true, Ordering::Relaxed)
        {
            messages.clear();
        }
        for (lane, message) in messages {
            self.append(lane, &message.encode())?;
        }
        if builtin == Builtin::AssertFail {
            return Err(Stop::fault(FaultKind::Assert, mask.trailing_zeros() as usize, None));
        }
        self.warp.reads.clear();
        self.registers.write(instr.destinations[0], instr.ty, mask, &results);
        Ok(())
    }

    /// Reads at a generic address.
    fn peek(&mut self, lane: usize, address: u64, bytes: u32) -> Result<u64> {
        let found = self.locate(lane, (Space::Generic, None), (address, bytes), Access::Read);
        let found = found.map_err(|kind| Stop::fault(kind, lane, Some(address)))?;
        let line = found.1 - found.1 % LINE_BYTES;
        self.get(lane, found, bytes).ok_or_else(|| self.park(vec![line], LINE_BYTES as u32))
    }

    /// The offset of something that the runtime promised would be in VRAM.
    pub fn in_vram(&mut self, lane: usize, address: u64, bytes: u32) -> Result<u64> {
        match self.locate(lane, (Space::Global, None), (address, bytes), Access::Write) {
            Ok((Target::Vram, offset)) => Ok(offset),
            other => {
                Err(Stop::fault(other.err().unwrap_or(FaultKind::OutOfRange), lane, Some(address)))
            }
        }
    }

    fn text(&mut self, lane: usize, address: u64) -> Result<Vec<u8>> {
        if address == 0 {
            return Ok(b"(null)".into());
        }
        let bytes = (0..MAX_TEXT_BYTES)
            .map(|index| self.peek(lane, address.wrapping_add(index), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
    }

    /// Only the format says what the packed arguments at `address` are.
    fn print_arguments(
        &mut self,
        lane: usize,
        format: &[u8],
        mut address: u64,
    ) -> Result<Vec<PrintArgument>> {
        let mut next = |cursor: &mut Self, bytes: u32| {
            let at = address.wrapping_add(u64::from(bytes) - 1) & !(u64::from(bytes) - 1);
            address = at.wrapping_add(bytes.into());
            cursor.peek(lane, at, bytes)
        };
        let (mut arguments, mut conversion_bytes) = (Vec::new(), None);
        for &byte in format {
            let Some(bytes) = conversion_bytes.take() else {
                conversion_bytes = (byte == b'%').then_some(4);
                continue;
            };
            match byte {
                b'l' | b'z' | b'j' | b't' => conversion_bytes = Some(8),
                b'0'..=b'9' | b'#' | b'-' | b'+' | b' ' | b'.' | b'h' | b'L' => {
                    conversion_bytes = Some(bytes)
                }
                b'*' => {
                    arguments.push(PrintArgument::Integer(next(self, 4)?));
                    conversion_bytes = Some(bytes);
                }
                b'c' => arguments.push(PrintArgument::Integer(next(self, 4)?)),
                b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => {
                    arguments.push(PrintArgument::Integer(next(self, bytes)?))
                }
                b'p' => arguments.push(PrintArgument::Integer(next(self, 8)?)),
                b's' => {
                    let pointer = next(self, 8)?;
                    arguments.push(PrintArgument::Text(self.text(lane, pointer)?));
                }
                _ if b"aefg".contains(&byte.to_ascii_lowercase()) => {
                    arguments.push(PrintArgument::Float(f64::from_bits(next(self, 8)?)));
                }
                _ => {}
            }
        }
        Ok(arguments)
    }

    fn append(&mut self, lane: usize, record: &[u8]) -> Result {
        let constants = &self.setup.launch.constants;
        let (buffer, vram) = (constants.messages_address.get(), self.global.vram);
        let Some(room) = constants.messages_bytes.get().checked_sub(MESSAGES_HEADER_BYTES) else {
            return Ok(());
        };
        let header = self.in_vram(lane, buffer, 8)?;
        let used = vram.load::<8>(header);
        if record.len() as u64 <= room.saturating_sub(used) {
            for (at, &byte) in (MESSAGES_HEADER_BYTES + used..).zip(record) {
                vram.store::<1>(self.in_vram(lane, buffer.wrapping_add(at), 1)?, byte.into());
            }
            vram.store::<8>(header, used + record.len() as u64);
        }
        Ok(())
    }
}
