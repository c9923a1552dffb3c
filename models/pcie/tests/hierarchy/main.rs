//! A hierarchy with a plain DMA engine in its slot, driven as a host would drive it.

mod bursts;
mod checkers;
mod containment;
mod errors;
mod parts;
mod resets;
mod rig;
mod timeouts;
mod traffic;
