//! The server, as a driver on a socket meets it.

mod bad_requests;
mod client;
mod recorded;
mod removal;
mod serving;
mod unix;
