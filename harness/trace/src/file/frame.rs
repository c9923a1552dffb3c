//! Runs of bytes with a length and a checksum.

use std::io::{self, Read, Write};

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;

/// The head has a checksum of its own, so that a damaged length is not taken for a cut.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    len: U32,
    payload_crc: U32,
    own_crc: U32,
}

pub const HEAD_BYTES: u64 = size_of::<Head>() as u64;

impl Head {
    fn right_crc(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..8])
    }
}

pub fn write(out: &mut impl Write, payload: &[u8]) -> io::Result<()> {
    let len = u32::try_from(payload.len()).map_err(io::Error::other)?;
    let mut head =
        Head { len: len.into(), payload_crc: crc32fast::hash(payload).into(), own_crc: 0.into() };
    head.own_crc = head.right_crc().into();
    out.write_all(head.as_bytes())?;
    out.write_all(payload)
}

/// Reads frames, and knows where in the file it is.
pub struct Frames<R> {
    source: R,
    /// Where the last frame began.
    start: u64,
    position: u64,
}

impl Frames<Box<dyn Read>> {
    /// Takes the rest into memory, so that a second reader can have it too.
    pub fn fork(&mut self) -> io::Result<Self> {
        let mut rest = Vec::new();
        self.source.read_to_end(&mut rest)?;
        let rest = io::Cursor::new(std::rc::Rc::<[u8]>::from(rest));
        self.source = Box::new(rest.clone());
        Ok(Self { source: Box::new(rest), ..*self })
    }
}

impl<R: Read> Frames<R> {
    pub fn new(source: R) -> Self {
        Self { source, start: 0, position: 0 }
    }

    /// The next payload, or `None` if the file ends before it does.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        self.start = self.position;
        let Ok(head) = Head::read_from_bytes(&self.up_to(HEAD_BYTES)?) else { return Ok(None) };
        if head.own_crc != head.right_crc() {
            return Err(self.damaged("a frame's head has the wrong checksum"));
        }
        let payload = self.up_to(head.len.get().into())?;
        if payload.len() < head.len.get() as usize {
            return Ok(None);
        }
        if head.payload_crc != crc32fast::hash(&payload) {
            return Err(self.damaged("a frame has the wrong checksum"));
        }
        Ok(Some(payload))
    }

    /// Memory grows with what the file really holds, whatever length it claims.
    pub fn up_to(&mut self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.position += self.source.by_ref().take(len).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }

    pub fn damaged(&self, what: &'static str) -> Error {
        Error::Damaged { offset: self.start, what }
    }
}
