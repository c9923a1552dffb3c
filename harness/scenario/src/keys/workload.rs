//! The kinds of `[workload]` and their keys.

use std::mem::discriminant;

use egpusim_sim::Span;
use serde_json::{Value, json};

use super::{Key, Kind, key};
use crate::codec::{
    ANY_TIME, Codec, Duration, LONGEST, List, Optional, PERCENT, Real, SOME_TIME, Size, Text,
    Whole, choice,
};
use crate::{Command, CopyDirection, DataFile, Folder, HostMemory, Kernel, Linux, Workload};

/// The most that one buffer of a workload may hold.
pub const LARGEST_BUFFER: u64 = 8 << 30;

pub const WORKLOADS: &[Kind<Workload>] = &[
    Kind {
        name: "idle",
        about: "Does nothing, so that only the heartbeat runs",
        blank: || Workload::Idle { duration: Span::secs(10) },
    },
    Kind {
        name: "copy",
        about: "Copies to the GPU and back",
        blank: || Workload::Copy {
            bytes: 16 << 20,
            direction: CopyDirection::Both,
            memory: HostMemory::Pinned,
            repeat: 1,
        },
    },
    Kind {
        name: "vector-add",
        about: "Uploads two vectors, adds them in a kernel and downloads the sum",
        blank: || Workload::VectorAdd { bytes: 1 << 20, repeat: 1 },
    },
    Kind {
        name: "matmul",
        about: "Multiplies two matrices in tiles of shared memory",
        blank: || Workload::Matmul { bytes: 64 << 10, depth: 32 },
    },
    Kind {
        name: "streams",
        about: "Uploads, computes and downloads on several streams at once",
        blank: || Workload::Streams { bytes: 1 << 20, streams: 4 },
    },
    Kind {
        name: "burn",
        about: "Keeps the GPU under load, so that it heats",
        blank: || Workload::Burn { duration: Span::secs(30), intensity: 1.0 },
    },
    Kind {
        name: "ptx",
        about: "Launches a kernel of your own",
        blank: || {
            Workload::Ptx(Kernel {
                ptx: DataFile::default(),
                entry: None,
                grid: [1; 3],
                block: [1; 3],
                shared_bytes: 0,
                arguments: Vec::new(),
            })
        },
    },
    Kind {
        name: "command",
        about: "Runs a program on the simulated GPU",
        blank: || Workload::Command(Command::default()),
    },
    Kind {
        name: "linux",
        about: "Boots Linux, whose own drivers copy to the GPU and back, or run a command",
        blank: || Workload::Linux(Box::default()),
    },
];

impl Workload {
    /// The row of [`WORKLOADS`] that this is an instance of.
    pub fn kind(&self) -> Option<&'static Kind<Self>> {
        WORKLOADS.iter().find(|kind| discriminant(&(kind.blank)()) == discriminant(self))
    }
}

pub fn workload_keys<'a>(workload: &'a mut Workload, folder: Folder<'a>) -> Vec<Key<'a>> {
    let size = |bytes, least, about| key("size", bytes, Size(least..=LARGEST_BUFFER), about);
    let times = |repeat| key("repeat", repeat, Whole(1..=1_000_000), "How many times");
    let lasts = |duration| key("duration", duration, SOME_TIME, "How long");
    match workload {
        Workload::Outside => vec![],
        Workload::Idle { duration } => vec![lasts(duration)],
        Workload::Copy { bytes, direction, memory, repeat } => vec![
            size(bytes, 1, "The size of one copy"),
            key("direction", direction, choice("direction"), "Which copy is repeated"),
            key("memory", memory, choice("kind of memory"), "The kind of host memory"),
            times(repeat),
        ],
        Workload::VectorAdd { bytes, repeat } => {
            vec![size(bytes, 4, "The size of each vector"), times(repeat)]
        }
        Workload::Matmul { bytes, depth } => vec![
            size(bytes, 4, "The size of the square product"),
            key("depth", depth, Whole(1..=4096), "The inner dimension"),
        ],
        Workload::Streams { bytes, streams } => vec![
            size(bytes, 4, "The size of all the streams' data"),
            key("streams", streams, Whole(1..=64), "How many streams"),
        ],
        Workload::Burn { duration, intensity } => vec![
            lasts(duration),
            key("intensity", intensity, Real(0.0..=1.0, PERCENT), "The share of full power"),
        ],
        Workload::Ptx(Kernel { ptx, entry, grid, block, shared_bytes, arguments: _ }) => vec![
            key("file", ptx, folder, "The PTX, relative to the scenario").required(),
            key("entry", entry, Optional(Text), "Which kernel, if the file has several"),
            key("grid", grid, Extent([i32::MAX as u32, 65_535, 65_535]), "Blocks in x, y and z"),
            key("block", block, Extent([1024, 1024, 64]), "Threads of a block in x, y and z"),
            key("shared", shared_bytes, Size(0..=1 << 20), "Dynamic shared memory"),
        ],
        Workload::Command(command) => {
            let about = "A program and its arguments as a list, or one line for the shell";
            vec![key("command", &mut command.words, Words, about).required()]
        }
        Workload::Linux(linux) => linux_keys(linux, folder),
    }
}

fn linux_keys<'a>(linux: &'a mut Linux, folder: Folder<'a>) -> Vec<Key<'a>> {
    let (driver, patience) = (Optional(choice("driver")), Duration(Span::secs(1)..=LONGEST));
    vec![
        key("driver", &mut linux.driver, driver, "The kernel's own driver for the GPU"),
        key("kernel", &mut linux.kernel, Optional(folder), "A kernel of your own"),
        key("modules", &mut linux.modules, Optional(folder), "The folder of its modules"),
        key("module", &mut linux.extra_modules, List(folder), "Module files to load"),
        key("append", &mut linux.append, Text, "More words for the kernel's command line"),
        key("command", &mut linux.command.words, Words, "What to run in place of the copies"),
        key("size", &mut linux.bytes, Size(1..=Linux::MOST_BYTES), "The size of one copy"),
        key("repeat", &mut linux.repeat, Whole(1..=1_000_000), "How many times"),
        key("duration", &mut linux.duration, ANY_TIME, "The least time to stay up"),
        key("patience", &mut linux.patience, patience, "How long without progress is a hang"),
    ]
}

/// One to three numbers, each with its limit.
struct Extent([u32; 3]);

impl Codec<[u32; 3]> for Extent {
    fn read(&self, value: &Value) -> Result<[u32; 3], String> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        if !(1..=3).contains(&items.len()) {
            return Err("expected one to three numbers, like [16, 16]".into());
        }
        let mut extent = [1; 3];
        for (axis, item) in items.iter().enumerate() {
            extent[axis] = Whole(1..=self.0[axis]).read(item)?;
        }
        Ok(extent)
    }

    fn write(&self, extent: &[u32; 3]) -> Value {
        json!(extent)
    }

    fn schema(&self) -> Value {
        let number = json!({ "type": "integer", "minimum": 1 });
        json!({ "anyOf": [{ "type": "array", "items": number, "maxItems": 3 }, number] })
    }
}

struct Words;

impl Codec<Vec<String>> for Words {
    fn read(&self, value: &Value) -> Result<Vec<String>, String> {
        match value {
            Value::String(line) => Ok(vec!["sh".into(), "-c".into(), line.clone()]),
            Value::Array(words) if !words.is_empty() => List(Text).read(value),
            _ => Err("expected a program and its arguments, like [\"./app\", \"--quick\"]".into()),
        }
    }

    fn write(&self, words: &Vec<String>) -> Value {
        json!(words)
    }

    fn schema(&self) -> Value {
        List(Text).schema()
    }
}
