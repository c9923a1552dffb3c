//! Reading and clearing advanced error reporting.

use std::cell::Cell;

use egpusim_spec::pcie::aer::{self, Correctable, Uncorrectable};
use egpusim_spec::pcie::express::{self, DeviceStatus, PortType};

use super::function::Function;
use crate::link::Result;

/// Linux's names.
const CORRECTED_NAMES: [(Correctable, &str); 6] = [
    (Correctable::RECEIVER_ERROR, "RxErr"),
    (Correctable::BAD_TLP, "BadTLP"),
    (Correctable::BAD_DLLP, "BadDLLP"),
    (Correctable::REPLAY_ROLLOVER, "Rollover"),
    (Correctable::REPLAY_TIMEOUT, "Timeout"),
    (Correctable::ADVISORY_NON_FATAL, "NonFatalErr"),
];

const UNCORRECTED_NAMES: [(Uncorrectable, &str); 11] = [
    (Uncorrectable::DATA_LINK_PROTOCOL, "DLP"),
    (Uncorrectable::SURPRISE_DOWN, "SDES"),
    (Uncorrectable::POISONED_TLP, "TLP"),
    (Uncorrectable::FLOW_CONTROL_PROTOCOL, "FCP"),
    (Uncorrectable::COMPLETION_TIMEOUT, "CmpltTO"),
    (Uncorrectable::COMPLETER_ABORT, "CmpltAbrt"),
    (Uncorrectable::UNEXPECTED_COMPLETION, "UnxCmplt"),
    (Uncorrectable::RECEIVER_OVERFLOW, "RxOF"),
    (Uncorrectable::MALFORMED_TLP, "MalfTLP"),
    (Uncorrectable::ECRC, "ECRC"),
    (Uncorrectable::UNSUPPORTED_REQUEST, "UnsupReq"),
];

/// The errors of any number of functions.
#[derive(Clone, Copy, Debug)]
pub struct Errors {
    pub corrected: Correctable,
    pub uncorrected: Uncorrectable,
    pub fatal: bool,
}

impl Default for Errors {
    fn default() -> Self {
        Self { corrected: Correctable::empty(), uncorrected: Uncorrectable::empty(), fatal: false }
    }
}

impl Errors {
    pub fn corrected_names(&self) -> Vec<&'static str> {
        let present = CORRECTED_NAMES.iter().filter(|(error, _)| self.corrected.contains(*error));
        present.map(|&(_, name)| name).collect()
    }

    pub fn uncorrected_names(&self) -> Vec<&'static str> {
        let present =
            UNCORRECTED_NAMES.iter().filter(|(error, _)| self.uncorrected.contains(*error));
        present.map(|&(_, name)| name).collect()
    }
}

impl Function {
    /// Moves the function's errors into `sum`. With none, that takes one read.
    pub async fn take_errors(&self, sum: &Cell<Errors>) -> Result<()> {
        let status = self.read_express(express::DEVICE_STATUS).await? as u16;
        let status = DeviceStatus::from_bits_truncate(status) - DeviceStatus::TRANSACTIONS_PENDING;
        let Some(base) = self.aer.filter(|_| !status.is_empty()) else { return Ok(()) };
        let registers = &self.registers;
        // Cleared first, so that an error that comes while the details are read sets it again.
        self.write_express(express::DEVICE_STATUS, status.bits()).await;
        let corrected = registers.read(base + aer::CORRECTABLE_STATUS).await?;
        let uncorrected = registers.read(base + aer::UNCORRECTABLE_STATUS).await?;
        sum.update(|sum| Errors {
            corrected: sum.corrected | Correctable::from_bits_truncate(corrected),
            uncorrected: sum.uncorrected | Uncorrectable::from_bits_truncate(uncorrected),
            fatal: sum.fatal || status.contains(DeviceStatus::FATAL),
        });
        for (offset, bits) in
            [(aer::CORRECTABLE_STATUS, corrected), (aer::UNCORRECTABLE_STATUS, uncorrected)]
        {
            if bits != 0 {
                registers.write(base + offset, bits).await;
            }
        }
        Ok(())
    }

    /// Lets a root port interrupt for the next error message.
    pub async fn rearm_error_interrupt(&self) {
        if let (Some(PortType::RootPort), Some(base)) = (self.port_type, self.aer) {
            self.registers.write(base + aer::ROOT_STATUS, aer::RootStatus::all().bits()).await;
        }
    }
}
