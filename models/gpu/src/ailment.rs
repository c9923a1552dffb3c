//! Physical faults of the card. Each lasts until it is switched off, across resets.

use std::mem::{Discriminant, discriminant};

/// Something wrong with the card or its surroundings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    /// The engines take work and make no progress.
    Hang,
    /// The GSP says nothing.
    GspTimeout,
    /// The MMU fails every translation.
    MmuFault,
    /// VRAM has an uncorrectable error, which any work runs into.
    EccError,
    /// The card has dropped off its link.
    OffBus,
    /// The fan stands still.
    FanFailure,
    /// The die is held at this many degrees Celsius.
    HeldAt(f64),
    /// The supply can deliver only this many watts.
    Supply(f64),
    /// Another tenant takes all but `leave_bytes` of the VRAM that is free.
    Tenant { leave_bytes: u64 },
}

/// The ailments that are on, at most one of a kind, and the kinds that have touched something.
#[derive(Debug, Default)]
pub struct Ailments {
    present: Vec<Ailment>,
    bitten: Vec<Discriminant<Ailment>>,
}

impl Ailments {
    pub fn set(&mut self, ailment: Ailment, on: bool) {
        let kind = discriminant(&ailment);
        self.present.retain(|other| discriminant(other) != kind);
        if on {
            self.present.push(ailment);
            self.bitten.retain(|&other| other != kind);
        }
    }

    pub fn has(&self, ailment: Ailment) -> bool {
        self.present.iter().any(|other| discriminant(other) == discriminant(&ailment))
    }

    /// Whether it is on, asked by a part that it then stops.
    pub fn bites(&mut self, ailment: Ailment) -> bool {
        let present = self.has(ailment);
        if present && !self.has_bitten(ailment) {
            self.bitten.push(discriminant(&ailment));
        }
        present
    }

    pub fn has_bitten(&self, ailment: Ailment) -> bool {
        self.bitten.contains(&discriminant(&ailment))
    }
}
