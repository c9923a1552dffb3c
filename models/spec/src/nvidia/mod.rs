//! nvidia
