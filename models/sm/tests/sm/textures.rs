//! Textures and surfaces, against a real GPU's answers and against the programming guide's formulas.

use base64::prelude::{BASE64_STANDARD, Engine};
use egpusim_sm::{Access, Executor, FaultKind, KernelFault, KernelProfile};
use egpusim_spec::texture::{AddressMode, Format, Geometry, Header, Image, Sampling};
use proptest::collection::vec;
use proptest::prelude::{any, prop_assert, proptest};
use serde::Deserialize;
use zerocopy::{FromBytes, IntoBytes};

use crate::oracle::check_file;
use crate::rig::{Rig, UNMAPPED, agreed, launch, seeded};

const KERNEL: &str = include_str!("../oracle/textures.ptx");
const SAMPLE_PLANE: &str = "tex.2d.v4.f32.f32 {%o0, %o1, %o2, %o3}, [%t, {%i0, %i1}];";

type Inputs = [u32; 12];

/// Each thread's four results, the texels afterwards, and the time.
#[derive(Debug, PartialEq)]
struct Outcome {
    results: Vec<u32>,
    texels: Vec<u8>,
    profile: KernelProfile,
}

/// Runs an instruction on both executors. `place` puts the texels and then the header in memory.
fn run_placed(
    (mut header, texels): (Header, &[u8]),
    (instruction, inputs): (&str, &[Inputs]),
    place: fn(&mut Rig, &[u8]) -> u64,
) -> Result<Outcome, Box<KernelFault>> {
    let mut run = |executor: Executor| {
        let mut rig = Rig::default();
        header.image.address = place(&mut rig, texels).into();
        let (handle, threads) = (place(&mut rig, header.as_bytes()), inputs.len());
        let (from, to) = (rig.upload(inputs.as_bytes()), rig.upload(&vec![0; 16 * threads]));
        let launch =
            launch(executor, threads.div_ceil(32) as u32, 32, &[handle, from, to, threads as u64]);
        let profile = rig.run(&KERNEL.replace("INSTRUCTION", instruction), launch)?;
        let texels = rig.bytes(header.image.address.get(), texels.len()).to_vec();
        Ok(Outcome { results: rig.words(to, 4 * threads), texels, profile })
    };
    agreed(&mut run)
}

/// One line of the file that `textures.py` recorded on an H200.
#[derive(Deserialize)]
struct Case {
    name: String,
    memory: String,
    size: [u32; 3],
    array_flags: u32,
    levels: u8,
    format: u8,
    channels: u8,
    modes: [u8; 3],
    linear: u8,
    linear_levels: u8,
    flags: u8,
    level_bias: f32,
    level_range: [f32; 2],
    border: [f32; 4],
    instruction: String,
    texels: String,
    inputs: String,
    expected: String,
    expected_texels: Option<String>,
}

/// Where results are not the hardware's to the bit: the start of the cases' names, and by how much.
/// Their texels are within ±125, or ±1 if normalised.
const TOLERANCES: &[(&str, f32)] = &[
    ("srgb", 0.004),
    ("float s8", 3.1e-5),
    ("seamless", 1.0),
    ("gradient", 1.0),
    ("level 3d 1 1", 1.0),
    ("rounding 3d f32", 1e-6),
    ("rounding 3d f16", 1e-4),
];

impl Case {
    fn header(&self) -> Header {
        let format = Format::from_repr(self.format).unwrap();
        let layered = self.array_flags & 1 != 0;
        let geometry = match self.size {
            _ if self.memory == "linear" => Geometry::Buffer,
            _ if self.array_flags & 4 != 0 => Geometry::Cube,
            [_, 0, _] => Geometry::Line,
            [_, _, depth] if depth == 0 || layered => Geometry::Plane,
            _ => Geometry::Volume,
        };
        let switches = [
            (Sampling::NORMALIZED_READS, self.flags & 1 == 0),
            (Sampling::NORMALIZED_COORDINATES, self.flags & 2 != 0),
            (Sampling::SRGB, self.flags & 0x10 != 0),
            (Sampling::SEAMLESS, self.flags & 0x40 != 0),
            (Sampling::LINEAR, self.linear != 0),
            (Sampling::LINEAR_LEVELS, self.linear_levels != 0),
        ];
        let image =
            Image { format, channels: self.channels, geometry, layered, ..Image::default() };
        let size = self.size.map(|size| size.max(1).into());
        let pitch = self.size[0] * image.texel_bytes();
        Header {
            image: Image { size, pitch: pitch.into(), levels: self.levels.max(1), ..image },
            address_modes: self.modes.map(|mode| AddressMode::from_repr(mode).unwrap()),
            sampling: switches
                .into_iter()
                .filter_map(|(switch, on)| on.then_some(switch))
                .collect(),
            border: self.border.map(|value| value.to_bits().into()),
            level_bias: self.level_bias.into(),
            level_range: self.level_range.map(Into::into),
        }
    }

    fn check(&self) -> Result<(), String> {
        let decode = |text: &str| BASE64_STANDARD.decode(text).unwrap();
        let (header, mut packed, mut texels) = (self.header(), decode(&self.texels), Vec::new());
        for level in (0..header.image.levels).map(|level| header.image.level(level)) {
            texels.resize(level.address.get() as usize, 0);
            texels.extend(packed.drain(..level.bytes() as usize));
        }
        let inputs = decode(&self.inputs);
        let inputs: Vec<_> =
            inputs.chunks(48).map(|row| Inputs::read_from_bytes(row).unwrap()).collect();
        let outcome = run_placed((header, &texels), (&self.instruction, &inputs), Rig::upload);
        let outcome = outcome.map_err(|fault| fault.to_string())?;
        if outcome.texels != self.expected_texels.as_deref().map_or(texels, decode) {
            return Err("the texels differ afterwards".into());
        }
        let tolerance = TOLERANCES.iter().find(|(start, _)| self.name.starts_with(start));
        let expected = decode(&self.expected);
        let expected = expected.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        let floats = |(got, want)| (f32::from_bits(got), f32::from_bits(want));
        let wrong: Vec<_> = (outcome.results.into_iter().zip(expected).enumerate())
            .filter(|(_, (got, want))| got != want)
            .map(|(index, pair)| (index, floats(pair)))
            .filter(|(_, (got, want))| {
                !tolerance.is_some_and(|(_, most)| (got - want).abs() <= *most)
            })
            .collect();
        let first = &wrong[..wrong.len().min(3)];
        if wrong.is_empty() { Ok(()) } else { Err(format!("{} wrong: {first:?}", wrong.len())) }
    }
}

#[test]
fn lookups_and_surface_accesses_match_the_gpu_on_both_executors() {
    check_file("textures.jsonl.gz", 411, Case::check);
}

fn filtered_plane(width: u32, height: u32) -> Header {
    let image = Image {
        size: [width, height, 1].map(Into::into),
        pitch: (4 * width).into(),
        format: Format::F32,
        channels: 1,
        geometry: Geometry::Plane,
        levels: 1,
        ..Image::default()
    };
    Header { image, sampling: Sampling::LINEAR, ..Header::default() }
}

fn at(x: f32, y: f32) -> Inputs {
    std::array::from_fn(|index| [x, y].get(index).map_or(0, |value| value.to_bits()))
}

/// Linear filtering at normalised coordinates, as the CUDA programming guide defines it.
fn guide(texels: &[f32], size: [usize; 2], mode: AddressMode, place: [f32; 2]) -> f64 {
    let weights = |axis: usize| {
        let (count, at) = (size[axis] as f64, f64::from(place[axis]));
        let at = match mode {
            AddressMode::Mirror if at.floor() % 2.0 != 0.0 => 1.0 - (at - at.floor()),
            AddressMode::Mirror | AddressMode::Wrap => at - at.floor(),
            _ => at,
        };
        let first = (at * count - 0.5).floor();
        let fraction = at * count - 0.5 - first;
        [(first, 1.0 - fraction), (first + 1.0, fraction)].map(|(index, weight)| match mode {
            AddressMode::Wrap => (index.rem_euclid(count) as usize, weight),
            AddressMode::Border if !(0.0..count).contains(&index) => (0, 0.0),
            _ => (index.clamp(0.0, count - 1.0) as usize, weight),
        })
    };
    let row = |(y, down): (usize, f64)| {
        weights(0).map(|(x, along)| along * down * f64::from(texels[y * size[0] + x]))
    };
    weights(1).into_iter().flat_map(row).sum()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn filtering_follows_the_guide_as_closely_as_eight_bit_weights_can(
        size in [1..12usize, 1..12usize],
        mode in 0..4u8,
        texels in vec(0.0..1.0f32, 144),
        places in vec([-2.5..2.5f32, -2.5..2.5f32], 100),
    ) {
        let mode = AddressMode::from_repr(mode).unwrap();
        let mut header = Header { address_modes: [mode; 3], ..filtered_plane(size[0] as u32, size[1] as u32) };
        header.sampling |= Sampling::NORMALIZED_COORDINATES;
        let inputs: Vec<_> = places.iter().map(|&[x, y]| at(x, y)).collect();
        let outcome = run_placed((header, texels.as_bytes()), (SAMPLE_PLANE, &inputs), Rig::upload).unwrap();
        for (&place, results) in places.iter().zip(outcome.results.chunks(4)) {
            let (got, want) = (f64::from(f32::from_bits(results[0])), guide(&texels, size, mode, place));
            prop_assert!((got - want).abs() <= 2.0 / 256.0, "{got} for {want} at {place:?}");
        }
    }

    #[test]
    fn no_header_or_operand_does_worse_than_fault(
        sizes in [0..18u32, 0..17u32, 0..16u32],
        (geometry, levels, sampling, mode) in (1..6u8, 1..33u8, any::<u8>(), 0..4u8),
        limits in any::<[u32; 3]>(),
        inputs in vec(any::<Inputs>(), 8),
    ) {
        let mut header = filtered_plane(1, 1);
        header.image.size = [(1 << sizes[0]) - 1, 1 << sizes[1], (1 << sizes[2]) / 6 * 6].map(Into::into);
        (header.image.geometry, header.image.levels) = (Geometry::from_repr(geometry).unwrap(), levels);
        header.sampling = Sampling::from_bits_retain(sampling);
        header.address_modes = [AddressMode::from_repr(mode).unwrap(); 3];
        [header.level_bias, header.level_range[0], header.level_range[1]] = limits.map(|bits| f32::from_bits(bits).into());
        let place = "[%t, {%i0, %i1, %i2, %i3}]";
        let reads = ["a2d", "3d"].map(|geometry| {
            format!("tex.grad.{geometry}.v4.f32.f32 {{%o0, %o1, %o2, %o3}}, {place}, {{%i4, %i5, %i6}}, {{%i7, %i8, %i9}}, {{%i9, %i10, %i11}};")
        });
        let code = format!("{} tex.level.acube.v4.f32.f32 {{%o0, %o1, %o2, %o3}}, {place}, %i4; suld.b.3d.b8.clamp %h0, {place};", reads.concat());
        if let Err(fault) = run_placed((header, &[0; 1 << 16]), (&code, &inputs), Rig::upload) {
            prop_assert!(matches!(fault.kind, FaultKind::Mmu { .. } | FaultKind::InvalidImage), "{fault}");
        }
    }
}

#[test]
fn a_texture_in_host_memory_is_read_across_the_link() {
    let texels: Vec<f32> = (0..4096).map(|index| index as f32).collect();
    let inputs: Vec<_> = (0..70).map(|lane| at(lane as f32 * 0.9, 63.0 - lane as f32)).collect();
    let plane = (filtered_plane(64, 64), texels.as_bytes());
    let run = |place| run_placed(plane, (SAMPLE_PLANE, &inputs), place).unwrap().results;
    let from_host = run(Rig::pin);
    assert_eq!(from_host, run(Rig::upload));
    assert_eq!(f32::from_bits(from_host[0]), 62.5 * 64.0);
}

#[test]
fn each_way_of_misusing_an_object_has_its_own_fault() {
    let fault = |header, instruction: &str| {
        let ran = run_placed((header, &[0; 4096]), (instruction, &[at(0.0, 999.0)]), Rig::upload);
        ran.unwrap_err().kind
    };
    let small = filtered_plane(4, 4);
    let unmapped = FaultKind::Mmu { access: Access::Read, fault: UNMAPPED };
    assert_eq!(fault(filtered_plane(1024, 2), SAMPLE_PLANE), unmapped);
    let moved = |by| fault(small, &format!("add.u64 %t, %t, {by}; {SAMPLE_PLANE}"));
    assert_eq!([moved(4096), moved(64)], [unmapped, FaultKind::InvalidImage]);
    assert_eq!(fault(small, "suld.b.2d.b32.trap %o0, [%t, {16, 0}];"), FaultKind::OutsideSurface);
    assert_eq!(fault(small, "sust.b.2d.b32.zero [%t, {2, 0}], %o0;"), FaultKind::Misaligned);
}
