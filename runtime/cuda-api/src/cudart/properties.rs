//! `cudaDeviceProp`, filled from the device's attributes so that the two cannot disagree.

use crate::attribute;
use egpusim_cuda::Result;
use egpusim_ffi::{Out, Process, entry};

use Field::{Ints, OldInt, Size};

const NAME_BYTES: usize = 256;
/// The LUID and its mask, which only Windows has, and the padding after them.
const LUID_BYTES: usize = 16;

/// The struct's whole size in CUDA 12 and 13.
const OLD_BYTES: usize = 1032;
const NEW_BYTES: usize = 1008;

/// Members of the struct, by the numbers of their attributes.
enum Field {
    Ints(&'static [i32]),
    Size(i32),
    /// An `int` that CUDA 13 dropped.
    OldInt(i32),
}

/// From `sharedMemPerBlock` to the last member that is not zero.
const FIELDS: &[Field] = &[
    Size(8),
    Ints(&[12, 10]),
    Size(11),
    Ints(&[1, 2, 3, 4, 5, 6, 7]),
    OldInt(13),
    Size(9),
    Ints(&[75, 76]),
    Size(14),
    Size(51),
    OldInt(15),
    Ints(&[16]),
    OldInt(17),
    Ints(&[18, 19]),
    OldInt(20),
    // Textures and surfaces.
    Ints(&[21, 77]),
    OldInt(69),
    Ints(&[22, 23, 73, 74, 70, 71, 72, 45, 46, 24, 25, 26, 47, 48, 49, 52, 42, 43, 27, 28, 29]),
    Ints(&[53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68]),
    Size(30),
    Ints(&[31, 32, 33, 34, 50, 35, 40, 41]),
    OldInt(36),
    Ints(&[37, 38, 108, 39, 78, 79, 80]),
    Size(81),
    Ints(&[82, 83, 84, 85, 86]),
    OldInt(87),
    Ints(&[88, 89, 90, 91, 95]),
    OldInt(96),
    Size(97),
    Ints(&[100, 101, 106, 109]),
    Size(111),
    Ints(&[99, 112, 113, 114, 115]),
];

#[entry(cudaGetDeviceProperties)]
async fn properties(process: &Process, out: Out<u8>, device: i32) -> Result<()> {
    out.required()?.set_all(encode(process, process.ordinal(device)?, false)?)
}

#[entry(cudaGetDeviceProperties_v2)]
async fn properties_of_cuda_12(process: &Process, out: Out<u8>, device: i32) -> Result<()> {
    out.required()?.set_all(encode(process, process.ordinal(device)?, true)?)
}

/// All of a machine's GPUs are alike, so the first is as good a match as any.
#[entry(cudaChooseDevice)]
async fn choose(_process: &Process, device: Out<i32>, wanted: Out<u8>) -> Result<()> {
    wanted.required()?;
    device.set(0)
}

fn encode(process: &Process, device: usize, is_old: bool) -> Result<Vec<u8>> {
    let info = process.info(device)?;
    let mut bytes = info.name.as_bytes().to_vec();
    bytes.resize(NAME_BYTES, 0);
    bytes.extend(info.uuid);
    bytes.extend([0; LUID_BYTES]);
    bytes.extend(info.vram_bytes.to_ne_bytes());
    let get = |which: i32| attribute(process, device, which);
    for field in FIELDS {
        match *field {
            Ints(numbers) => {
                for &which in numbers {
                    bytes.extend(get(which)?.to_ne_bytes());
                }
            }
            OldInt(which) if is_old => bytes.extend(get(which)?.to_ne_bytes()),
            OldInt(_) => {}
            Size(which) => {
                bytes.resize(bytes.len().next_multiple_of(size_of::<u64>()), 0);
                bytes.extend((get(which)? as u64).to_ne_bytes());
            }
        }
    }
    bytes.resize(if is_old { OLD_BYTES } else { NEW_BYTES }, 0);
    Ok(bytes)
}
