//! The PTX engine, driven as a GPU model drives it.

mod calls;
mod common_input;
mod differential;
mod faults;
mod halves;
mod modules;
mod oracle;
mod progress;
mod rig;
mod runtime;
mod textures;
mod threads;
mod timing;
