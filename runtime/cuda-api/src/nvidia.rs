//! NVIDIA's constants by NVIDIA's names, which build.rs makes from `abi/nvidia.txt`.
//!
//! Where the two APIs give one number two names, the code uses the Driver API's. Besides the
//! constants there are `DEVICE_PROP_12` and `_13`, and `SINCE`: for each Driver API call, the
//! releases that brought its signatures.

/// The layout of a struct.
pub struct Struct {
    pub bytes: usize,
    pub fields: &'static [Field],
}

/// `count` integers of `bytes` each.
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub bytes: usize,
    pub count: u32,
}

include!(concat!(env!("OUT_DIR"), "/nvidia.rs"));
