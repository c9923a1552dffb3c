//! A small GPU: VRAM in scattered pages, some host memory, and a loop that runs slices.

use egpusim_ptx::{Program, assemble};
use egpusim_sm::{
    Access, Chip, Clocks, Executor, Grid, HostRequest, KernelFault, KernelProfile, Launch,
    Location, Mmu, MmuFault, Page, Region, Slice, Status,
};
use proptest::test_runner::{Config, RngSeed};

pub const EXECUTORS: [Executor; 4] =
    [Executor::Interpreter, Executor::Jit, Executor::NarrowJit, Executor::WaryJit];
pub const CLOCKS: Clocks = Clocks { core_mhz: 1980, memory_mhz: 2619 };
pub const UNMAPPED: MmuFault = MmuFault(2);
const PAGE_BYTES: u64 = 4096;
const FIRST_ADDRESS: u64 = 0x7f00_0000_0000;

#[derive(Default)]
pub struct Rig {
    vram: Vec<u8>,
    host: Vec<u8>,
    mappings: Mappings,
    pub now_ps: u64,
}

/// An unmapped page follows each.
#[derive(Default)]
struct Mappings(Vec<Page>);

impl Mmu for Mappings {
    fn translate(&mut self, _: Region, address: u64, _: Access) -> Result<Page, MmuFault> {
        let mapping = self.0.iter().find(|m| (m.base..m.base + m.bytes).contains(&address));
        let mapping = mapping.ok_or(UNMAPPED)?;
        let skipped = (address - mapping.base) / PAGE_BYTES * PAGE_BYTES;
        let location = match mapping.location {
            Location::Vram { offset } => Location::Vram { offset: offset + skipped },
            Location::Host { bus_address } => Location::Host { bus_address: bus_address + skipped },
        };
        Ok(Page { base: mapping.base + skipped, bytes: PAGE_BYTES, location })
    }
}

impl Rig {
    fn map(&mut self, location: Location, contents: &[u8]) -> u64 {
        let last = self.mappings.0.last();
        let base = last.map_or(FIRST_ADDRESS, |last| last.base + last.bytes + PAGE_BYTES);
        let bytes = (contents.len() as u64).max(1).next_multiple_of(PAGE_BYTES);
        let store =
            if matches!(location, Location::Vram { .. }) { &mut self.vram } else { &mut self.host };
        store.resize(store.len() + bytes as usize, 0);
        self.mappings.0.push(Page { base, bytes, location });
        self.bytes(base, contents.len()).copy_from_slice(contents);
        base
    }

    pub fn upload(&mut self, contents: &[u8]) -> u64 {
        self.map(Location::Vram { offset: self.vram.len() as u64 }, contents)
    }

    pub fn pin(&mut self, contents: &[u8]) -> u64 {
        self.map(Location::Host { bus_address: self.host.len() as u64 }, contents)
    }

    pub fn bytes(&mut self, address: u64, count: usize) -> &mut [u8] {
        let page = self.mappings.translate(Region::new(&mut []), address, Access::Read).unwrap();
        let (store, start) = match page.location {
            Location::Vram { offset } => (&mut self.vram, offset),
            Location::Host { bus_address } => (&mut self.host, bus_address),
        };
        &mut store[(start + address - page.base) as usize..][..count]
    }

    pub fn words(&mut self, address: u64, count: usize) -> Vec<u32> {
        let (words, _) = self.bytes(address, 4 * count).as_chunks();
        words.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }

    /// Loads the modules, and makes a grid of their kernel `entry`.
    pub fn grid(&mut self, sources: &[&str], entry: &str, launch: Launch) -> Result<Grid, String> {
        let image = assemble(sources).map_err(|error| error.to_string())?;
        let mut data = image.tables.initial_data.clone();
        data.resize(image.tables.data_bytes as usize, 0);
        let data_address = self.upload(&data);
        for offset in &image.tables.relocations {
            let word: &mut [u8; 8] = self.bytes(data_address + offset, 8).try_into().unwrap();
            *word = (u64::from_le_bytes(*word) + data_address).to_le_bytes();
        }
        let kernel = image.kernel(image.find(entry).ok_or("no such kernel")?);
        let shared_bytes = launch.shared_bytes + kernel.info.static_shared_bytes;
        let launch = Launch { data_address, shared_bytes, ..launch };
        Grid::new(&Program::load(&kernel.text).unwrap(), launch, &Chip::H100)
            .map_err(|error| error.to_string())
    }

    /// A grid of kernel `k`, from one valid module.
    pub fn start(&mut self, text: &str, launch: Launch) -> Grid {
        self.grid(&[text], "k", launch).unwrap()
    }

    /// The same, run to its end.
    pub fn run(&mut self, text: &str, launch: Launch) -> Result<KernelProfile, Box<KernelFault>> {
        let grid = self.start(text, launch);
        self.finish(grid)
    }

    /// Runs one slice, and serves its requests.
    pub fn step(&mut self, grid: &mut Grid) -> Slice {
        let slice = grid.run(&mut self.vram, &mut self.mappings, CLOCKS, self.now_ps);
        self.now_ps += slice.duration_ps;
        for request in &slice.host_requests {
            match request {
                HostRequest::Read { id, bus_address, bytes } => {
                    grid.complete_read(*id, &self.host[*bus_address as usize..][..*bytes as usize]);
                }
                HostRequest::Write { bus_address, data } => {
                    self.host[*bus_address as usize..][..data.len()].copy_from_slice(data);
                }
            }
        }
        slice
    }

    pub fn finish(&mut self, mut grid: Grid) -> Result<KernelProfile, Box<KernelFault>> {
        for _ in 0..100_000 {
            match self.step(&mut grid).status {
                Status::Running | Status::WaitingForHost => {}
                Status::Finished => return Ok(grid.profile()),
                Status::Faulted(fault) => return Err(fault),
            }
        }
        panic!("the kernel never finished");
    }
}

/// A one-dimensional launch whose arguments are all 64 bits.
pub fn launch(executor: Executor, blocks: u32, threads: u32, arguments: &[u64]) -> Launch {
    let arguments = arguments.iter().flat_map(|argument| argument.to_le_bytes()).collect();
    Launch {
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        arguments,
        executor,
        ..Launch::default()
    }
}

/// A module whose kernel `k` has its arguments in `%a` and `%b`, and `%tid.x` in `%t`. The first
/// line of `declarations` is line 1, and `body` starts on the line after their last.
pub fn module(declarations: &str, body: &str) -> String {
    let header = ".entry k(.param .u64 a, .param .u64 b) { .reg .b64 %a, %b, %d<9>; \
        .reg .b32 %t, %r<9>; .reg .pred %p<9>; \
        ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; mov.u32 %t, %tid.x;";
    format!(".version 8.0 .target sm_86 {declarations} {header}\n{body}\n}}")
}

/// What every executor gives.
pub fn agreed<T: PartialEq + std::fmt::Debug>(run: impl FnMut(Executor) -> T) -> T {
    let [reference, compiled @ ..] = EXECUTORS.map(run);
    for (executor, compiled) in EXECUTORS[1..].iter().zip(compiled) {
        assert_eq!(reference, compiled, "{executor:?}");
    }
    reference
}

/// Runs `k` on every executor with a zeroed buffer in `%a`, and returns what they agree on.
pub fn run(
    sources: &[&str],
    blocks: u32,
    threads: u32,
    words: usize,
) -> Result<Vec<u32>, Box<KernelFault>> {
    let reference = agreed(|executor| {
        let mut rig = Rig::default();
        let buffer = rig.upload(&vec![0; 4 * words]);
        let grid = rig.grid(sources, "k", launch(executor, blocks, threads, &[buffer, 0])).unwrap();
        rig.finish(grid).map(|profile| (rig.words(buffer, words), profile))
    });

    reference.map(|(words, _)| words)
}

/// So many fixed cases of a property, unless `PROPTEST_CASES` asks for another number.
pub fn seeded(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
