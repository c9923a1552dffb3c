//! Streams entries into a trace file.

use std::io::Write;
use std::rc::Rc;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use rustc_hash::FxHashMap;

use super::{DECLARATION, LARGEST_BLOCK, SIGNATURE, VERSION, frame, zigzag};
use crate::{Class, Entry, EntryKind, Error, Inputs};

/// A block is written out once it holds this much.
const BLOCK_BYTES: usize = 256 << 10;

/// Writes a trace. After an error, what it has written opens as a trace that was cut off.
pub struct Writer<W> {
    out: W,
    block: Vec<u8>,
    /// Each declared kind's tag. Holding the kind keeps its address from being used again.
    tags: FxHashMap<*const EntryKind, (u64, Rc<EntryKind>)>,
    last_picos: u64,
    written: u64,
    budget: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a file that will not grow past `budget` bytes.
    pub fn new(mut out: W, inputs: &Inputs, budget: u64) -> Result<Self, Error> {
        let signature = [&SIGNATURE[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&signature)?;
        let (written, tags) = (signature.len() as u64, FxHashMap::default());
        let mut writer = Self { out, block: Vec::new(), tags, last_picos: 0, written, budget };
        inputs.to_frames().iter().try_for_each(|payload| writer.write_frame(payload))?;
        Ok(writer)
    }

    /// Adds an entry. A notable one reaches the file at once, in case a crash is next.
    pub fn put(&mut self, entry: &Entry) -> Result<(), Error> {
        if entry.detail.len() > LARGEST_BLOCK - 2 * BLOCK_BYTES {
            return Err(Error::RecordTooLarge(entry.detail.len()));
        }
        let tag = self.tag_of(&entry.kind);
        let picos = entry.time.as_picos();
        let step = zigzag(picos.wrapping_sub(std::mem::replace(&mut self.last_picos, picos)));
        for &number in [tag, step, entry.gpu.into()].iter().chain(&entry.values) {
            self.number(number);
        }
        self.bytes(&entry.detail);
        if self.block.len() >= BLOCK_BYTES || entry.kind.class >= Class::Notable {
            self.flush()?;
        }
        Ok(())
    }

    /// Writes out the entries that are waiting.
    pub fn flush(&mut self) -> Result<(), Error> {
        if !self.block.is_empty() {
            let mut deflater = DeflateEncoder::new(Vec::new(), Compression::fast());
            deflater.write_all(&self.block)?;
            self.block.clear();
            self.write_frame(&deflater.finish()?)?;
        }
        Ok(self.out.flush()?)
    }

    fn write_frame(&mut self, payload: &[u8]) -> Result<(), Error> {
        self.written += frame::HEAD_BYTES + payload.len() as u64;
        if self.written > self.budget {
            return Err(Error::BudgetExceeded(self.budget));
        }
        Ok(frame::write(&mut self.out, payload)?)
    }

    fn tag_of(&mut self, kind: &Rc<EntryKind>) -> u64 {
        if let Some((tag, _)) = self.tags.get(&Rc::as_ptr(kind)) {
            return *tag;
        }
        for number in [DECLARATION, kind.class as u64, kind.fields.len() as u64] {
            self.number(number);
        }
        for name in [&kind.source, &kind.name].into_iter().chain(&kind.fields) {
            self.bytes(name.as_bytes());
        }
        let tag = self.tags.len() as u64 + 1;
        self.tags.insert(Rc::as_ptr(kind), (tag, kind.clone()));
        tag
    }

    fn number(&mut self, number: u64) {
        leb128::write::unsigned(&mut self.block, number).expect("a vector takes any bytes");
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.block.extend_from_slice(bytes);
    }
}
