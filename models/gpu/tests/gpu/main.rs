//! The GPU model on a bare bench: a small driver, host memory and a link of fixed speed.

mod bench;
mod boot;
mod channels;
mod faults;
mod findings;
mod heat;
mod hostile;
mod kernels;
mod rig;
