//! Offers a machine to other processes: the [`daemon`] shares our driver, and the [`bus`] server
//! gives the bare hardware to a driver of theirs.

pub mod bus;
pub mod daemon;
