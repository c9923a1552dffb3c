//! Why a channel or the GSP stopped.

use egpusim_pcie::DmaError;
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::mmu::FaultType;

#[derive(Clone, Debug)]
pub struct Exception {
    pub kind: FaultKind,
    pub text: String,
    pub refusal: Option<Refusal>,
    /// Whether the driver broke a rule, unless damaged data misled the GPU.
    pub is_misuse: bool,
}

/// An access that the MMU refused.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub address: u64,
    pub write: bool,
    pub cause: FaultType,
}

impl Exception {
    pub fn new(kind: FaultKind, text: impl ToString) -> Self {
        Self { kind, text: text.to_string(), refusal: None, is_misuse: false }
    }

    pub fn bad_command(text: impl ToString) -> Self {
        Self { is_misuse: true, ..Self::new(FaultKind::BadCommand, text) }
    }
}

impl From<Refusal> for Exception {
    fn from(refusal: Refusal) -> Self {
        let Refusal { address, write, cause } = refusal;
        let access = if write { "write" } else { "read" };
        let text = format!("the MMU refused a {access} at {address:#x} ({cause})");
        Self { kind: FaultKind::Unmapped, text, refusal: Some(refusal), is_misuse: true }
    }
}

impl From<DmaError> for Exception {
    fn from(error: DmaError) -> Self {
        let cause = match error {
            DmaError::Disabled => "the GPU may not use the bus",
            DmaError::Refused => "the host refused it",
            DmaError::TimedOut => "its completion timed out",
            DmaError::Poisoned => "its data was poisoned",
        };
        let kind = if error == DmaError::TimedOut { FaultKind::BusTimeout } else { FaultKind::Bus };
        Self::new(kind, format!("an access to host memory failed: {cause}"))
    }
}
