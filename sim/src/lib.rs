//! Time, events, random streams and trace records.
