//! The whole stack, from CUDA calls down to packets.

mod invariants;
mod rig;
mod safety;
mod several_gpus;
