//! The PTX engine, driven as a GPU model drives it.

mod differential;
mod oracle;
mod rig;
mod timed_cases;
mod timing;
