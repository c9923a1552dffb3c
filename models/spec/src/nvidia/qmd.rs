//! A kernel launch: the QMD, version 3.

/// The size and alignment of a QMD.
pub const QMD_BYTES: usize = 256;

/// The fields of a QMD that mean something to a GPU that runs PTX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qmd {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Static and dynamic together.
    pub shared_bytes: u32,
    /// Where the [`KernelDescriptor`](crate::program::KernelDescriptor) is.
    pub program_address: u64,
    /// Where constant buffer 0 is. [`program`](crate::program) says what it holds.
    pub constants_address: u64,
    /// Written when the grid has finished.
    pub releases: [Option<Release>; 2],
    /// The address of a QMD to launch after this one.
    pub next: Option<u64>,
    /// Invented: a grid goes before those with a lower number. It lies in NVIDIA's group id.
    pub priority: u8,
}

/// A semaphore that a QMD releases, below 2^40.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub address: u64,
    pub payload: u64,
    pub size: ReleaseSize,
}

/// How much a release writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum ReleaseSize {
    /// The payload, then the time in nanoseconds.
    FourWords = 0,
    OneWord = 1,
    TwoWords = 2,
}

/// The highest and the lowest bit.
#[derive(Clone, Copy)]
struct Field(usize, usize);

const PRIORITY: Field = Field(133, 128);
const GRID: [Field; 3] = [Field(415, 384), Field(431, 416), Field(463, 448)];
const NEXT: Field = Field(511, 480);
const NEXT_ENABLE: Field = Field(512, 512);
const SHARED_BYTES: Field = Field(561, 544);
const MAJOR_VERSION: Field = Field(583, 580);
const BLOCK: [Field; 3] = [Field(607, 592), Field(623, 608), Field(639, 624)];
const RELEASE_ADDRESS: [Field; 2] = [Field(807, 768), Field(935, 896)];
const RELEASE_ENABLE: [Field; 2] = [Field(823, 823), Field(951, 951)];
const RELEASE_IS_WIDE: [Field; 2] = [Field(829, 829), Field(957, 957)];
const RELEASE_SIZE: [Field; 2] = [Field(831, 830), Field(959, 958)];
const RELEASE_PAYLOAD: [Field; 2] = [Field(895, 832), Field(1023, 960)];
const CONSTANTS: Field = Field(1072, 1024);
const PROGRAM: Field = Field(1584, 1536);

impl Field {
    fn mask(self) -> u64 {
        u64::MAX >> (63 - (self.0 - self.1))
    }

    fn get(self, qmd: &[u8; QMD_BYTES]) -> u64 {
        let bytes = qmd[self.1 / 8..=self.0 / 8].iter().rev();
        bytes.fold(0, |word, &byte| word << 8 | u64::from(byte)) >> (self.1 % 8) & self.mask()
    }

    fn set(self, qmd: &mut [u8; QMD_BYTES], value: u64) {
        let bits = ((value & self.mask()) << (self.1 % 8)).to_le_bytes();
        for (byte, bits) in qmd[self.1 / 8..=self.0 / 8].iter_mut().zip(bits) {
            *byte |= bits;
        }
    }
}

impl Qmd {
    /// The bytes to store.
    pub fn encode(&self) -> [u8; QMD_BYTES] {
        let mut qmd = [0; QMD_BYTES];
        let mut set = |field: Field, value| field.set(&mut qmd, value);
        set(MAJOR_VERSION, 3);
        for axis in 0..3 {
            set(GRID[axis], self.grid[axis].into());
            set(BLOCK[axis], self.block[axis].into());
        }
        set(SHARED_BYTES, self.shared_bytes.into());
        set(PRIORITY, self.priority.into());
        set(PROGRAM, self.program_address);
        set(CONSTANTS, self.constants_address);
        set(NEXT_ENABLE, self.next.is_some().into());
        set(NEXT, self.next.unwrap_or(0) >> 8);
        for (index, release) in self.releases.iter().enumerate() {
            let Some(release) = release else { continue };
            set(RELEASE_ENABLE[index], 1);
            set(RELEASE_IS_WIDE[index], 1);
            set(RELEASE_ADDRESS[index], release.address);
            set(RELEASE_SIZE[index], release.size as u64);
            set(RELEASE_PAYLOAD[index], release.payload);
        }
        qmd
    }

    /// Reads a QMD, if it is of version 3.
    pub fn decode(qmd: &[u8; QMD_BYTES]) -> Option<Self> {
        let release = |index: usize| {
            let size = ReleaseSize::from_repr(RELEASE_SIZE[index].get(qmd) as u32)?;
            let kept = if RELEASE_IS_WIDE[index].get(qmd) == 1 { u64::MAX } else { 0xffff_ffff };
            (RELEASE_ENABLE[index].get(qmd) == 1).then(|| Release {
                address: RELEASE_ADDRESS[index].get(qmd),
                payload: RELEASE_PAYLOAD[index].get(qmd) & kept,
                size,
            })
        };
        (MAJOR_VERSION.get(qmd) == 3).then(|| Self {
            grid: GRID.map(|field| field.get(qmd) as u32),
            block: BLOCK.map(|field| field.get(qmd) as u32),
            shared_bytes: SHARED_BYTES.get(qmd) as u32,
            program_address: PROGRAM.get(qmd),
            constants_address: CONSTANTS.get(qmd),
            releases: [0, 1].map(release),
            next: (NEXT_ENABLE.get(qmd) == 1).then(|| NEXT.get(qmd) << 8),
            priority: PRIORITY.get(qmd) as u8,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_lie_at_nvidias_offsets_and_read_back() {
        let release =
            Release { address: 0xab_1234_5678, payload: u64::MAX, size: ReleaseSize::TwoWords };
        let qmd = Qmd {
            grid: [0x7fff_ffff, 0xffff, 3],
            block: [1024, 2, 64],
            shared_bytes: 228 << 10,
            program_address: 0x1_7654_3210_0000,
            constants_address: 0x7fff_0000_0100,
            releases: [None, Some(release)],
            next: Some(0xff_ffff_ff00),
            priority: 5,
        };
        let bytes = qmd.encode();
        assert_eq!(bytes[48..54], [0xff, 0xff, 0xff, 0x7f, 0xff, 0xff]);
        assert_eq!(bytes[112..117], [0x78, 0x56, 0x34, 0x12, 0xab]);
        assert_eq!(Qmd::decode(&bytes), Some(qmd));
    }
}
