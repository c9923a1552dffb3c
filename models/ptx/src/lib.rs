//! The PTX parser and its executors.
