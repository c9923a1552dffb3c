//! Where the runtime meets the models: executor, faults and invariants.
