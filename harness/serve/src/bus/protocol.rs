//! The frames of tinygrad's remote PCI protocol, as of 0.14.0.

use std::fs::File;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[repr(u8)]
pub enum Command {
    Probe,
    MapBar,
    MapSysmemFd,
    CfgRead,
    CfgWrite,
    Reset,
    MmioRead,
    MmioWrite,
    MapSysmem,
    SysmemRead,
    SysmemWrite,
    ResizeBar,
    Ping,
}

impl Command {
    /// Whether bytes follow the request. Their count is its second argument.
    pub fn has_payload(self) -> bool {
        matches!(self, Self::Probe | Self::MmioWrite | Self::SysmemWrite)
    }

    /// Whether it gets no reply.
    pub fn is_posted(self) -> bool {
        matches!(self, Self::MmioWrite | Self::SysmemWrite)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Request {
    pub command: u8,
    pub device: U32,
    /// A BAR's number, or the handle of some host memory.
    pub target: U32,
    pub arguments: [U64; 3],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ReplyHeader {
    failed: u8,
    results: [U64; 2],
}

/// The answer to a request that succeeded.
#[derive(Debug, Default)]
pub struct Reply {
    pub results: [u64; 2],
    pub data: Vec<u8>,
    /// Goes with the reply as a descriptor.
    pub file: Option<File>,
}

impl Reply {
    pub fn numbers(first: u64, second: u64) -> Self {
        Self { results: [first, second], ..Self::default() }
    }

    /// The first result is the length of `data`.
    pub fn bytes(data: Vec<u8>, second: u64) -> Self {
        Self { results: [data.len() as u64, second], data, file: None }
    }
}

/// A reply or an error, as it is sent.
pub fn encode(answer: Result<Reply, String>) -> Vec<u8> {
    let failed = answer.is_err().into();
    let reply = answer.unwrap_or_else(|text| Reply::bytes(text.into(), 0));
    [ReplyHeader { failed, results: reply.results.map(U64::new) }.as_bytes(), &reply.data].concat()
}
