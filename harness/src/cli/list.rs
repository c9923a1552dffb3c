//! `egpusim list`: the names that a scenario can use.

use std::path::Path;
use std::process::ExitCode;

use clap::ValueEnum;
use egpusim_machine::{GpuPreset, LinkPreset, MachineConfig};
use egpusim_scenario::{Counter, FAULTS, Folder, Key, Milestone, WORKLOADS};
use egpusim_scenario::{effect_keys, figure_keys, workload_keys};
use serde_json::Value;
use strum::{EnumMessage, VariantArray};

use super::options::Presets;
use super::{Result, print};

#[derive(clap::Args)]
pub struct Args {
    /// What to list [default: everything but the figures]
    topic: Option<Topic>,
    #[command(flatten)]
    presets: Presets,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Topic {
    /// Each kind of fault, with its keys and their defaults
    Faults,
    /// What a fault's `on` can name
    Moments,
    /// The links and GPUs
    Presets,
    /// Each kind of workload, with its keys and their defaults
    Workloads,
    /// What a run counts
    Counters,
    /// The figures of one link and GPU, which [machine] can override, with their sources
    Figures,
}

impl From<Topic> for Args {
    fn from(topic: Topic) -> Self {
        Self { topic: Some(topic), presets: Presets::default() }
    }
}

pub fn run(args: &Args) -> Result {
    if args.topic != Some(Topic::Figures) && args.presets != Presets::default() {
        let option = if args.presets.link.is_some() { "--link" } else { "--gpu" };
        return Err(format!("{option} applies only to `list figures`").into());
    }
    let machine = args.presets.scenario()?.machine;
    let topics = Topic::value_variants().iter().filter(|topic| match args.topic {
        Some(wanted) => **topic == wanted,
        None => **topic != Topic::Figures,
    });
    let listings = topics.map(|topic| match topic {
        Topic::Faults => faults(),
        Topic::Moments => moments(),
        Topic::Presets => presets(),
        Topic::Workloads => workloads(),
        Topic::Counters => counters(),
        Topic::Figures => figures(&machine),
    });
    print(Vec::from_iter(listings).join("\n\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn faults() -> String {
    let rows = FAULTS.iter().flat_map(|kind| {
        let mut effect = (kind.blank)();
        let only = if effect.needs_thunderbolt() { " (Thunderbolt only)" } else { "" };
        with_keys(kind.name, format!("{}{only}", kind.about), effect_keys(&mut effect))
    });
    columns("Faults. Each needs `at`, `on` or both, and may take `gpu`.", rows)
}

fn workloads() -> String {
    let rows = WORKLOADS.iter().flat_map(|kind| {
        let folder = Folder::on_disk(Path::new(""));
        with_keys(kind.name, kind.about.into(), workload_keys(&mut (kind.blank)(), folder))
    });
    columns("Workloads.", rows)
}

fn moments() -> String {
    let named = [Milestone::Kernel("NAME".into()), Milestone::Call("NAME".into())];
    let rows = Milestone::all().into_iter().chain(named).map(|it| [it.to_string(), it.about()]);
    columns("Moments. A number picks a later one, as in on = \"launch 3\".", rows)
}

fn presets() -> String {
    let links = LinkPreset::VARIANTS.iter().map(documented);
    let gpus = GpuPreset::VARIANTS.iter().map(|&gpu| {
        let mut figures = MachineConfig { gpu, ..MachineConfig::default() }.parameters();
        let vram = figure_keys(&mut figures).into_iter().find(|key| key.name == "vram");
        [gpu.to_string(), vram.map_or(String::new(), |key| format!("{} of VRAM", plain(key.get())))]
    });
    let hint = "`egpusim list figures --link L --gpu G` shows what a preset is made of.";
    [columns("Links.", links), columns("GPUs.", gpus), hint.into()].join("\n\n")
}

fn counters() -> String {
    columns("Counters.", Counter::VARIANTS.iter().map(documented))
}

fn figures(machine: &MachineConfig) -> String {
    let mut figures = machine.parameters();
    let bases = Vec::from_iter(figures.iter().map(|figure| figure.basis.to_string()));
    let rows = figure_keys(&mut figures).into_iter().zip(bases);
    let rows =
        rows.map(|(key, basis)| [key.name.into(), plain(key.get()), basis, key.about.into()]);
    columns(&format!("Figures of {} with {}.", machine.link, machine.gpu), rows)
}

fn documented(variant: &(impl ToString + EnumMessage)) -> [String; 2] {
    [variant.to_string(), variant.get_documentation().unwrap_or_default().into()]
}

fn with_keys(name: &str, about: String, keys: Vec<Key<'_>>) -> Vec<[String; 2]> {
    let row = |key: Key<'_>| {
        let default = Some(key.get()).filter(|value| !value.is_null() && !key.required);
        let default = default.map_or(String::new(), |value| format!(" = {value}"));
        let choices = key.schema()["enum"].as_array().cloned().unwrap_or_default();
        let choices = Vec::from_iter(choices.into_iter().map(plain)).join(", ");
        let colon = if choices.is_empty() { "" } else { ": " };
        [format!("  {}{default}", key.name), format!("  {}{colon}{choices}", key.about)]
    };
    [[name.into(), about]].into_iter().chain(keys.into_iter().map(row)).collect()
}

fn plain(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn columns<const N: usize>(title: &str, rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter(rows);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
        format!("\n{}", String::from_iter(cells).trim_end())
    };
    title.to_string() + &String::from_iter(rows.iter().map(line))
}
