//! Reads a trace one entry at a time, in bounded memory, trusting nothing in it.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use egpusim_sim::Time;
use flate2::bufread::DeflateDecoder;

use super::frame::Frames;
use super::{
    DECLARATION, LARGEST_BLOCK, LONGEST_NAME, MOST_FIELDS, MOST_KINDS, SIGNATURE, VERSION, unzigzag,
};
use crate::records::{END, PROBLEM};
use crate::{Class, Entry, EntryKind, Error, Inputs, Verdict};

/// Of a verdict's problems, only so many are kept.
const MOST_PROBLEMS: usize = 100;

/// How a trace ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With the run's verdict.
    Whole,
    /// Early, as after a crash or at its budget. This is the time of the last entry.
    CutAt(Time),
}

/// The entries of a trace. An error is the last item.
pub struct Reader {
    frames: Frames<Box<dyn Read>>,
    inputs: Inputs,
    block: Block,
    kinds: Vec<Rc<EntryKind>>,
    last_time: Time,
    ending: Option<Ending>,
    verdict: Verdict,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let explained = |error| io::Error::other(egpusim_scenario::explain(path, &error));
        Self::new(BufReader::new(File::open(path).map_err(explained)?))
    }

    pub fn new(source: impl Read + 'static) -> Result<Self, Error> {
        let mut frames = Frames::new(Box::new(source) as Box<dyn Read>);
        if frames.up_to(SIGNATURE.len() as u64)? != SIGNATURE {
            return Err(Error::NotATrace);
        }
        match frames.up_to(4)?.try_into().map(u32::from_le_bytes) {
            Ok(VERSION) => {}
            Ok(0) => return Err(Error::NotATrace),
            Ok(later) => return Err(Error::LaterVersion(later)),
            Err(_) => return Err(Error::CutBeforeStart),
        }
        let inputs = Inputs::from_frames(&mut frames)?;
        Ok(Self::at_start(frames, inputs))
    }

    /// A second reader of a trace from which no entry has been read.
    pub(crate) fn fork(&mut self) -> Result<Self, Error> {
        Ok(Self::at_start(self.frames.fork()?, self.inputs.clone()))
    }

    fn at_start(frames: Frames<Box<dyn Read>>, inputs: Inputs) -> Self {
        let (block, kinds) = (Block::default(), Vec::new());
        Self {
            frames,
            inputs,
            block,
            kinds,
            last_time: Time::ZERO,
            ending: None,
            verdict: Verdict::default(),
        }
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// The kinds that have been declared so far.
    pub fn kinds(&self) -> impl Iterator<Item = &EntryKind> {
        self.kinds.iter().map(Rc::as_ref)
    }

    /// Known once the last entry has been read.
    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    /// Known once the last entry of a whole trace has been read.
    pub fn verdict(&self) -> Option<&Verdict> {
        (self.ending == Some(Ending::Whole)).then_some(&self.verdict)
    }

    fn note_verdict(&mut self, entry: &Entry) {
        let verdict = &mut self.verdict;
        match (entry.known(), &entry.values[..]) {
            (Some(PROBLEM), _) if verdict.problems.len() < MOST_PROBLEMS => {
                verdict.problems.push(entry.text());
            }
            (Some(END), &[_, passed]) => {
                (verdict.passed, verdict.outcome) = (passed != 0, entry.text())
            }
            _ => {}
        }
    }

    fn read_entry(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            if self.block.rest().is_empty() {
                let Some(deflated) = self.frames.next()? else { return Ok(None) };
                self.block = Block::inflate(&deflated).ok_or_else(|| {
                    self.frames.damaged("a block does not inflate, or is too large")
                })?;
                continue;
            }
            let read = match self.block.number() {
                Some(DECLARATION) => self.declare().map(|()| None),
                tag => tag.and_then(|tag| self.entry(tag)).map(Some),
            };
            if let Some(entry) =
                read.ok_or_else(|| self.frames.damaged("an entry makes no sense"))?
            {
                self.note_verdict(&entry);
                return Ok(Some(entry));
            }
        }
    }

    fn declare(&mut self) -> Option<()> {
        let block = &mut self.block;
        let class = Class::from_repr(block.number()?.try_into().ok()?)?;
        let field_count = block.number().filter(|&count| count <= MOST_FIELDS as u64)?;
        let (source, name) = (block.name()?, block.name()?);
        let fields = (0..field_count).map(|_| block.name()).collect::<Option<_>>()?;
        self.kinds.push(Rc::new(EntryKind::new(source, name, class, fields)));
        (self.kinds.len() <= MOST_KINDS).then_some(())
    }

    fn entry(&mut self, tag: u64) -> Option<Entry> {
        let block = &mut self.block;
        let kind = self.kinds.get(usize::try_from(tag - 1).ok()?)?.clone();
        let picos = self.last_time.as_picos().wrapping_add(unzigzag(block.number()?));
        let gpu = block.number()?.try_into().ok()?;
        let values = kind.fields.iter().map(|_| block.number()).collect::<Option<_>>()?;
        let detail = block.bytes()?.to_vec();
        self.last_time = Time::from_picos(picos);
        Some(Entry { time: self.last_time, gpu, kind, values, detail })
    }
}

impl Iterator for Reader {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ending.is_some() {
            return None;
        }
        let item = self.read_entry().transpose();
        self.ending = match &item {
            Some(Ok(entry)) => entry.is(&END).then_some(Ending::Whole),
            _ => Some(Ending::CutAt(self.last_time)),
        };
        item
    }
}

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    position: usize,
}

impl Block {
    fn inflate(deflated: &[u8]) -> Option<Self> {
        let mut bytes = Vec::new();
        DeflateDecoder::new(deflated)
            .take(LARGEST_BLOCK as u64 + 1)
            .read_to_end(&mut bytes)
            .ok()?;
        (bytes.len() <= LARGEST_BLOCK).then_some(Self { bytes, position: 0 })
    }

    fn rest(&self) -> &[u8] {
        &self.bytes[self.position..]
    }

    fn number(&mut self) -> Option<u64> {
        let mut rest = self.rest();
        let number = leb128::read::unsigned(&mut rest).ok()?;
        self.position = self.bytes.len() - rest.len();
        Some(number)
    }

    fn bytes(&mut self) -> Option<&[u8]> {
        let len = self.number().filter(|&len| len <= self.rest().len() as u64)? as usize;
        self.position += len;
        Some(&self.bytes[self.position - len..self.position])
    }

    fn name(&mut self) -> Option<String> {
        let bytes = self.bytes().filter(|bytes| bytes.len() <= LONGEST_NAME)?;
        str::from_utf8(bytes).ok().map(String::from)
    }
}
