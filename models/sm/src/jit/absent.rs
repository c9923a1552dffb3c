//! Stands in for the compiling executor when the `jit` feature is off. There is never any code.

use std::sync::Arc;

use crate::grid::block::{Block, Convoy};
use crate::grid::setup::Setup;
use crate::grid::worker::Core;
use crate::interpreter::{Cursor, TurnEnd};
use crate::ir::Kernel;
use crate::memory::tlb::Global;

#[derive(Default)]
pub struct Cache {}

impl Cache {
    pub fn note_retired(&self, _: u64) {}
}

pub fn code_for(_: &Setup, _: u64) -> Option<Arc<Compiled>> {
    None
}

#[derive(Debug)]
pub enum Compiled {}

impl Compiled {
    pub fn starts(&self, _: &Kernel) -> bool {
        match *self {}
    }

    pub fn hand_back(&self, _: &mut Cursor) {}
}

pub enum Frame {}

impl Frame {
    pub fn new(code: &Compiled, _: &Setup, _: &Global) -> Self {
        match *code {}
    }

    pub fn run(&self, _: &Block, _: &Core, _: usize, _: &mut u64) -> Option<TurnEnd> {
        match *self {}
    }

    pub fn run_convoy(&self, _: &Block, _: &Core, _: u64) -> Option<Convoy> {
        match *self {}
    }

    pub fn settle_leader(&self, _: &Block, _: &Core, _: usize) -> TurnEnd {
        match *self {}
    }

    pub fn settle_straggler(&self, _: &Block, _: &Core, _: u64) -> (Option<TurnEnd>, u64) {
        match *self {}
    }
}
