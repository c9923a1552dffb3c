//! What runs on the GPU while the faults arrive.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use egpusim_sim::Span;
use strum::{Display, EnumString, VariantArray};

/// The `[workload]` table.
#[derive(Clone, Debug, PartialEq)]
pub enum Workload {
    /// The file names none: a program or driver outside the scenario does the work.
    Outside,
    Idle {
        duration: Span,
    },
    Copy {
        bytes: u64,
        direction: CopyDirection,
        memory: HostMemory,
        repeat: u32,
    },
    /// Each of the three vectors has `bytes`.
    VectorAdd {
        bytes: u64,
        repeat: u32,
    },
    /// The product is the largest square matrix within `bytes`; `depth` is the inner dimension.
    Matmul {
        bytes: u64,
        depth: u32,
    },
    /// `bytes` are shared out between streams that each upload, compute and download.
    Streams {
        bytes: u64,
        streams: u32,
    },
    /// `intensity` is the share of the GPU's full power, from 0 to 1.
    Burn {
        duration: Span,
        intensity: f64,
    },
    Ptx(Kernel),
    Command(Command),
    Linux(Box<Linux>),
}

impl Workload {
    /// Whether software outside the simulator does the work.
    pub fn is_outside(&self) -> bool {
        matches!(self, Self::Outside | Self::Command(_) | Self::Linux(_))
    }

    /// The files that it reads.
    pub fn files(&self) -> Vec<&DataFile> {
        let Self::Ptx(kernel) = self else { return Vec::new() };
        let mut files = vec![&kernel.ptx];
        for argument in &kernel.arguments {
            let Argument::Buffer(buffer) = argument else { continue };
            if let Contents::File(file) = &buffer.contents {
                files.push(file);
            }
            files.extend(&buffer.expected);
        }
        files
    }

    /// The files that it writes.
    pub fn outputs(&self) -> Vec<&Path> {
        let Self::Ptx(kernel) = self else { return Vec::new() };
        let mut outputs = Vec::new();
        for argument in &kernel.arguments {
            if let Argument::Buffer(Buffer { output: Some(path), .. }) = argument {
                outputs.push(path.as_path());
            }
        }
        outputs
    }

    /// Has it write no file.
    pub fn drop_outputs(&mut self) {
        let Self::Ptx(kernel) = self else { return };
        for argument in &mut kernel.arguments {
            if let Argument::Buffer(buffer) = argument {
                buffer.output = None;
            }
        }
    }

    /// Its `size`, or that of all its buffers.
    pub fn bytes(&self) -> u64 {
        let of_argument = |it: &Argument| if let Argument::Buffer(it) = it { it.bytes } else { 0 };
        match *self {
            Self::Copy { bytes, .. }
            | Self::VectorAdd { bytes, .. }
            | Self::Matmul { bytes, .. }
            | Self::Streams { bytes, .. } => bytes,
            Self::Ptx(ref kernel) => kernel.arguments.iter().map(of_argument).sum(),
            _ => 0,
        }
    }
}

/// Which way a `copy` workload repeats its copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum CopyDirection {
    #[default]
    Both,
    Upload,
    Download,
}

/// The kind of host memory that a copy uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum HostMemory {
    #[default]
    Pinned,
    Pageable,
}

/// A user's kernel and one launch of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub ptx: DataFile,
    /// May be left out when the file has one kernel.
    pub entry: Option<String>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: Vec<Argument>,
}

/// A file that a scenario names, read when the scenario is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataFile {
    pub path: PathBuf,
    pub bytes: Arc<[u8]>,
}

/// One argument of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// A number, as the bits that the kernel gets.
    Scalar { element: Element, bits: u64 },
    /// A pointer to GPU memory.
    Buffer(Buffer),
}

/// The type of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Element {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }
}

/// GPU memory that a kernel reads or writes.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub bytes: u64,
    pub contents: Contents,
    /// What it must hold afterwards. Without this, what a run with no faults gives.
    pub expected: Option<DataFile>,
    /// Where to save what it holds afterwards.
    pub output: Option<PathBuf>,
}

/// What a buffer holds before the launch.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    Zeros,
    /// Drawn from the run's seed. Floats lie between 0 and 1.
    Random(Element),
    /// 0, 1, 2 and so on.
    Sequence(Element),
    /// A file's bytes, then zeros.
    File(DataFile),
}

/// A program that runs on the simulated GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// The program, then its arguments.
    pub words: Vec<String>,
    /// Where it starts: the scenario's own folder.
    pub folder: PathBuf,
}

/// A Linux guest, whose own drivers are the software under test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Linux {
    /// Without this, nouveau, unless one of `extra_modules` drives the GPU.
    pub driver: Option<GpuDriver>,
    pub kernel: Option<PathBuf>,
    /// The folder that holds the kernel's modules.
    pub modules: Option<PathBuf>,
    pub extra_modules: Vec<PathBuf>,
    /// More words for the kernel's command line.
    pub append: String,
    /// With no words, the guest copies `bytes` through the GPU, `repeat` times.
    pub command: Command,
    pub bytes: u64,
    pub repeat: u32,
    /// The least time that the guest stays up after it has found its GPU.
    pub duration: Span,
    /// How long the guest may get nowhere before it is taken to hang.
    pub patience: Span,
}

impl Linux {
    /// The most that the guest's memory leaves room to copy.
    pub const MOST_BYTES: u64 = 256 << 20;
}

impl Default for Linux {
    fn default() -> Self {
        Self {
            driver: None,
            kernel: None,
            modules: None,
            extra_modules: Vec::new(),
            append: String::new(),
            command: Command::default(),
            bytes: 16 << 20,
            repeat: 1,
            duration: Span::ZERO,
            patience: Span::secs(60),
        }
    }
}

/// Which of the kernel's own drivers a guest loads for the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum GpuDriver {
    Nouveau,
    None,
}
