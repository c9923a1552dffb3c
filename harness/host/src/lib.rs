//! A machine that outlives commands, and the way that programs attach to it.
