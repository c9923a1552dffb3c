//! Launches whose times on a real H100 are recorded in the folder timing.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use egpusim_ptx::{Program, assemble};
use egpusim_spec::program::ModuleImage;

use crate::{
    Access, Chip, Clocks, Executor, Grid, KernelProfile, L2Contents, Launch, Location, Mmu,
    MmuFault, Page, Region, Status,
};

pub const H100_CLOCKS: Clocks = Clocks { core_mhz: 1980, memory_mhz: 2619 };
const BASE: u64 = 1 << 40;
const DATA_BYTES: usize = 1 << 20;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/timing");
const EMPTY: &str = "empty 1 32";

/// Each `NAME.txt` has cases, whose kernels are in `NAME.ptx`, or else in `kernels.ptx`.
static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let paths = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
    let mut paths = Vec::from_iter(paths.filter(|path| path.extension() == Some("txt".as_ref())));
    paths.sort();
    paths.iter().flat_map(|path| read_cases(path)).collect()
});

pub struct Case {
    pub group: String,
    pub measured_us: f64,
    /// The kernel, grid, block and arguments.
    pub launch: String,
    ptx: Arc<str>,
}

pub fn cases() -> impl Iterator<Item = &'static Case> {
    CASES.iter()
}

fn read_cases(path: &Path) -> Vec<Case> {
    let ptx = fs::read_to_string(path.with_extension("ptx"))
        .or_else(|_| fs::read_to_string(path.with_file_name("kernels.ptx")));
    let ptx = Arc::<str>::from(ptx.unwrap());
    let text = fs::read_to_string(path).unwrap();
    let case = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        let (group, measured_us) = (words[0].into(), words[1].parse().unwrap());
        Case { group, measured_us, launch: words[2..].join(" "), ptx: ptx.clone() }
    };
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(case).collect()
}

impl Case {
    /// What an empty kernel took, timed in the same way.
    pub fn overhead_us(&self) -> f64 {
        let group = if self.group == "reference" { "reference" } else { "probe" };
        cases().find(|case| case.group == group && case.launch == EMPTY).unwrap().measured_us
    }
}

/// Maps all of VRAM as one page, which keeps big grids quick.
struct OnePage;

impl Mmu for OnePage {
    fn translate(&mut self, vram: Region, address: u64, _: Access) -> Result<Page, MmuFault> {
        let page = Page { base: BASE, bytes: vram.size(), location: Location::Vram { offset: 0 } };
        (BASE..BASE + page.bytes).contains(&address).then_some(page).ok_or(MmuFault::default())
    }
}

/// A GPU with the buffers x, y and z.
pub struct Bench {
    vram: Vec<u8>,
    buffers: [u64; 3],
    l2: L2Contents,
    pub chip: Chip,
    pub clocks: Clocks,
    pub executor: Executor,
    pub host_threads: usize,
}

impl Bench {
    /// x and y have `floats` elements.
    pub fn new(floats: u32) -> Self {
        let value = |index: u32| (index.wrapping_mul(2_654_435_761) >> 8) as f32 / 16_777_216.0;
        let words = (0..floats).map(|index| value(index).to_le_bytes());
        let mut vram = Vec::with_capacity(8 * floats as usize + (4 << 20) + DATA_BYTES);
        vram.extend(words.flatten());
        let bytes = vram.len();
        vram.extend_from_within(..bytes);
        vram.extend_from_within(..bytes.min(4 << 20));
        vram.resize(vram.len() + DATA_BYTES, 0);
        let buffers = [0, 1, 2].map(|index| BASE + index * bytes as u64);
        let (chip, l2) = (Chip::H100, L2Contents::default());
        Self {
            vram,
            buffers,
            l2,
            chip,
            clocks: H100_CLOCKS,
            executor: Executor::Jit,
            host_threads: 0,
        }
    }

    /// Runs a kernel of the first file that has one of that name.
    pub fn run(&mut self, launch: &str) -> KernelProfile {
        let entry = format!(".entry {}(", launch.split(' ').next().unwrap());
        let case = cases().find(|case| case.ptx.contains(&entry)).unwrap();
        self.run_from(&case.ptx, launch)
    }

    fn run_from(&mut self, ptx: &str, launch: &str) -> KernelProfile {
        let module = &assemble(&[ptx]).unwrap();
        let kernel = module.kernel(module.find(launch.split(' ').next().unwrap()).unwrap());
        let (data_address, shared_bytes) =
            (self.load_data(module), kernel.info.static_shared_bytes);
        let setup = Launch { data_address, shared_bytes, ..self.parse(launch) };
        let mut grid = Grid::new(&Program::load(&kernel.text).unwrap(), setup, &self.chip).unwrap();
        grid.find_in_l2(&self.l2);
        loop {
            match grid.run(&mut self.vram, &mut OnePage, self.clocks, 0).status {
                Status::Running => {}
                Status::Finished => break,
                status => panic!("{launch}: {status:?}"),
            }
        }
        grid.leave_in_l2(&mut self.l2);
        grid.profile()
    }

    /// The case's time as it was measured: after a warm-up, and with the overhead of a launch.
    pub fn predict_us(&mut self, case: &Case) -> (f64, KernelProfile) {
        self.run(EMPTY);
        let empty = self.run(EMPTY);
        self.l2 = L2Contents::default();
        self.run_from(&case.ptx, &case.launch);
        let profile = self.run_from(&case.ptx, &case.launch);
        let beyond_empty = (profile.duration_ps as f64 - empty.duration_ps as f64) / 1e6;
        (case.overhead_us() + beyond_empty, profile)
    }

    /// Puts the module's variables after the buffers, and gives their address.
    fn load_data(&mut self, ModuleImage { tables, .. }: &ModuleImage) -> u64 {
        let start = self.vram.len() - DATA_BYTES;
        let (address, data) = (BASE + start as u64, &mut self.vram[start..]);
        data[..tables.data_bytes as usize].fill(0);
        data[..tables.initial_data.len()].copy_from_slice(&tables.initial_data);
        for &offset in &tables.relocations {
            let word = data[offset as usize..].first_chunk_mut().unwrap();
            *word = (u64::from_le_bytes(*word) + address).to_le_bytes();
        }
        address
    }

    fn parse(&self, launch: &str) -> Launch {
        let words: Vec<&str> = launch.split(' ').collect();
        let shape = |word: &str| {
            let mut sizes = word.split('x').map(|size| size.parse().unwrap());
            [(); 3].map(|()| sizes.next().unwrap_or(1))
        };
        let argument = |word: &&str| match "xyz".find(word) {
            Some(index) => self.buffers[index].to_le_bytes().to_vec(),
            None => (word.parse::<i64>().unwrap() as u32).to_le_bytes().to_vec(),
        };
        let mut arguments = Vec::new();
        for bytes in words[3..].iter().map(argument) {
            arguments.resize(arguments.len().next_multiple_of(bytes.len()), 0);
            arguments.extend(bytes);
        }
        Launch {
            grid: shape(words[1]),
            block: shape(words[2]),
            arguments,
            executor: self.executor,
            host_threads: self.host_threads,
            ..Launch::default()
        }
    }
}
