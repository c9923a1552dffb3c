#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| egpusim::fuzz::usb4_packets(bytes));
