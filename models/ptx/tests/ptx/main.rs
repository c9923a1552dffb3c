//! The PTX engine, driven as a GPU model drives it.

mod oracle;
mod rig;
