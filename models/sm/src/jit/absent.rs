//! Stands in for the compiling executor when the `jit` feature is off. There is never any code.

use std::sync::Arc;

use crate::grid::block::{Block, Context, Ran, Turns};
use crate::grid::setup::Setup;
use crate::memory::region::Region;

#[derive(Default)]
pub struct Cache {}

impl Cache {
    pub fn note_slice(&self, _: u64, _: u64, partings: impl Iterator<Item = u32>) {
        partings.for_each(drop);
    }
}

pub fn code_for(_: &Setup, _: u64) -> Option<Arc<Compiled>> {
    None
}

#[derive(Debug, Default)]
pub struct Seats {}

impl Seats {
    pub fn stack_rows(&self, _: usize, _: &[crate::interpreter::Row]) -> Option<usize> {
        None
    }
    pub fn taken(&self) -> u32 {
        0
    }

    pub fn retired(&self, _: usize) -> u64 {
        0
    }

    pub fn clear(&mut self, _: usize) {}
}

#[derive(Debug, Default)]
pub struct Workspace {}

impl Workspace {
    pub fn take_counts(&mut self, _: &mut [u64]) {}
}

#[derive(Debug, Default)]
pub struct Postponed {}

impl Postponed {
    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn apply(&mut self, _: Region) {}
}

#[derive(Debug)]
pub enum Compiled {}

impl Compiled {
    pub fn seat_all(&self, _: &mut Block, _: &Setup, _: u32) {}

    pub fn seat(&self, _: &mut Block, _: usize, _: &mut Context) -> bool {
        match *self {}
    }

    pub fn unseat(&self, _: &mut Block, _: usize, _: &mut Context) {}

    pub fn run(&self, _: &mut Block, _: Turns, _: &mut Context) -> Ran {
        match *self {}
    }
}
