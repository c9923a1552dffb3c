//! The GPU model on a bare bench: a small driver, host memory and a link of fixed speed.

mod apertures;
mod bench;
mod boot;
mod channels;
mod faults;
mod findings;
mod heat;
mod hostile;
mod interrupts;
mod kernels;
mod methods;
mod rig;
mod rpcs;
