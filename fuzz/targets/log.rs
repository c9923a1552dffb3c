#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| egpusim_fuzz::log(bytes));
