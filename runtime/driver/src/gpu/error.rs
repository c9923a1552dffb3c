//! How work on a GPU fails.
use serde::{Deserialize, Serialize};

use crate::Cause;

/// Why a call on a card failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// This boot of the GPU is over, and its memory is gone.
    #[error("the GPU was lost: {0}")]
    Lost(Cause),
    /// A kernel ended this address space. The GPU's other users work on.
    #[error("{0}")]
    Fault(Fault),
    /// Not enough VRAM is free.
    #[error("the GPU is out of memory")]
    OutOfVram,
    /// The host refused to pin pages.
    #[error("the host cannot pin any more memory")]
    OutOfPinned,
    /// The caller asked for something impossible.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// An [`Error::Invalid`].
    pub fn invalid(why: &str) -> Self {
        Self::Invalid(why.into())
    }
}

/// What an application did to end its own address space.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{detail}")]
pub struct Fault {
    /// What sort of mistake it was.
    pub kind: FaultKind,
    /// The GPU's own words.
    pub detail: String,
}

/// The mistakes that a kernel can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// It used an address at which nothing is mapped, or one past its shared or local memory.
    IllegalAddress,
    /// It used an address that is not a multiple of the access's size.
    MisalignedAddress,
    /// The GPU cannot run its code.
    IllegalInstruction,
    /// It ran `trap`.
    Trap,
    /// One of its assertions failed.
    Assertion,
    /// It ran for longer than the policy's `kernel_timeout_ms`.
    Timeout,
}

/// A failure of the whole device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    /// Its class.
    pub cause: Cause,
    /// What was seen, as a sentence for the log.
    pub detail: String,
}

impl Failure {
    pub(crate) fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into() }
    }

    pub(super) fn off_the_bus() -> Self {
        Self::new(Cause::UnexpectedDisconnect, "the GPU's registers read as all ones (Xid 79)")
    }
}

/// Why a GPU did not start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum StartError {
    /// Its firmware is still up from an earlier boot. Reset it, and start a new card.
    #[error("the GPU is still warm from an earlier boot")]
    Warm,
    #[error(transparent)]
    Failed(#[from] Failure),
}
