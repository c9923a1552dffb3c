//! `egpusim trace`: show, compare and export recorded runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use egpusim_machine::records::gpu;
use egpusim_scenario::{Overwrites, remove_output, remove_stale, spelling};
use egpusim_sim::Span;
use egpusim_trace::{Class, Detail, Ending, Error, Filter, Format, Reader};

use super::replay::{conclude, in_trace};
use super::{Result, print, tell};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a trace's entries; the notable ones, unless --level or --kind says otherwise
    Show(Show),
    /// List each kernel's simulated time, and what bounded it
    Kernels { trace: PathBuf },
    /// Name the first place where two traces differ
    Diff(Diff),
    /// Write a trace for Perfetto, for Wireshark, or as the HTML report
    Export(Export),
}

#[derive(clap::Args)]
pub struct Show {
    trace: PathBuf,
    /// Print one JSON object for each entry, and nothing else
    #[arg(long)]
    json: bool,
    /// Print all of each entry's bytes
    #[arg(long)]
    bytes: bool,
    /// Stop after N entries
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print the scenario that the trace holds, and no entries
    #[arg(long, conflicts_with_all = ["json", "bytes", "limit", "Filter"])]
    scenario: bool,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
pub struct Diff {
    first: PathBuf,
    second: PathBuf,
    /// Print one JSON object, and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
pub struct Export {
    trace: PathBuf,
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format [default: from the output's extension]
    #[arg(long, short, ignore_case = true, required_unless_present = "output")]
    format: Option<Format>,
}

pub fn run(command: Command) -> Result {
    match command {
        Command::Show(args) => show(&args).map(|()| ExitCode::SUCCESS),
        Command::Kernels { trace } => kernels(&trace).map(|()| ExitCode::SUCCESS),
        Command::Diff(args) => diff(args),
        Command::Export(args) => export(&args).map(|()| ExitCode::SUCCESS),
    }
}

fn open(path: &Path) -> Result<Reader> {
    Ok(Reader::open(path).map_err(in_trace(path))?)
}

fn show(args: &Show) -> Result<()> {
    let mut trace = open(&args.trace)?;
    if args.scenario {
        return print(trace.inputs().scenario.trim_end());
    }
    match list(&mut trace, args, BufWriter::new(io::stdout().lock())) {
        Ok(0) if args.limit != Some(0) => note(&why_nothing_matches(&trace, &args.filter)),
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
        listed => _ = listed.map_err(in_trace(&args.trace))?,
    }
    note_cut(&trace);
    Ok(())
}

/// Gives the number of entries printed.
fn list(trace: &mut Reader, args: &Show, mut out: impl Write) -> std::result::Result<u64, Error> {
    let mut printed = 0;
    while Some(printed) != args.limit
        && let Some(entry) = trace.next().transpose()?
    {
        if args.filter.accepts(&entry, Class::Notable) {
            printed += 1;
            match (args.json, args.bytes) {
                (true, _) => writeln!(out, "{}", entry.to_json())?,
                (_, true) => writeln!(out, "{entry:#}")?,
                _ => writeln!(out, "{entry}")?,
            }
        }
    }
    out.flush()?;
    Ok(printed)
}

fn why_nothing_matches(trace: &Reader, filter: &Filter) -> String {
    let spellings =
        trace.kinds().flat_map(|it| [it.source.clone(), it.name.clone(), it.to_string()]);
    let known = Vec::from_iter(spellings.collect::<BTreeSet<_>>());
    let unknown = filter.kind.iter().find(|&kind| !known.contains(kind));
    match unknown.and_then(|kind| spelling::nearest(kind, &known)) {
        Some(nearest) => format!("no entry matches; did you mean `--kind {nearest}`?"),
        None => "no entry matches".into(),
    }
}

/// One line for each kernel and bound, the longest first.
fn kernels(path: &Path) -> Result<()> {
    let mut trace = open(path)?;
    let mut totals = BTreeMap::<String, (u64, u64)>::new();
    while let Some(entry) = trace.next().transpose().map_err(in_trace(path))? {
        if let (Some(gpu::KERNEL), &[_, start, busy, _]) = (entry.known(), &entry.values[..]) {
            let (text, elapsed) = (entry.text(), entry.time.as_picos().saturating_sub(start));
            let busy = if text.ends_with(" link") { elapsed } else { busy };
            let (picos, launches) = totals.entry(text).or_default();
            (*picos, *launches) = (picos.saturating_add(busy), *launches + 1);
        }
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, total)| std::cmp::Reverse(total));
    print(format_args!(
        "{:>8}  {:>12}  {:>12}  {:17}  kernel",
        "launches", "total", "mean", "bound"
    ))?;
    for (sentence, (picos, launches)) in totals {
        let sentence = sentence.replace(char::is_control, " ");
        let (name, bound) = sentence.rsplit_once(' ').unwrap_or((&sentence, ""));
        let (total, mean) = (Span::picos(picos), Span::picos(picos / launches));
        print(format_args!("{launches:8}  {total:>12}  {mean:>12}  {bound:17}  {name}"))?;
    }
    note_cut(&trace);
    Ok(())
}

fn diff(args: Diff) -> Result {
    let traces = [open(&args.first)?, open(&args.second)?];
    let [first, second] = traces.each_ref().map(Reader::inputs);
    if !args.json {
        show_own_lines("first", &first.scenario, &second.scenario)?;
        show_own_lines("second", &second.scenario, &first.scenario)?;
    }
    // What only one of them set out to record is no difference between the runs.
    let lowest = match first.detail.min(second.detail) {
        Detail::Events => Class::Activity,
        Detail::Accesses => Class::Access,
        _ if first.detail != second.detail => Class::Access,
        _ => Class::Packet,
    };
    let wanted = move |entry: &_| args.filter.accepts(entry, lowest);
    let comparison = egpusim_trace::replay::diff(traces, wanted)
        .map_err(|(index, error)| in_trace([&args.first, &args.second][index])(error))?;
    conclude(&comparison, ["first", "second"], args.json.then(|| serde_json::json!({})))
}

fn show_own_lines(name: &str, scenario: &str, other: &str) -> Result<()> {
    let shared = BTreeSet::from_iter(other.lines().chain([""]));
    let mut own = scenario.lines().filter(|line| !shared.contains(line));
    own.try_for_each(|line| {
        print(format_args!("Only the {name} scenario has: {}", line.replace(char::is_control, " ")))
    })
}

fn export(args: &Export) -> Result<()> {
    let format = args.format.or(args.output.as_deref().and_then(Format::of)).ok_or(
        "the output's extension names no format: use .pftrace, .pcapng or .html, or give --format",
    )?;
    let mut trace = open(&args.trace)?;
    if let Some(path) = &args.output {
        let mut overwrites = Overwrites::default();
        overwrites.protect(&args.trace);
        overwrites.claim("--output", path)?;
        remove_stale(path);
    }
    format.check(&trace).map_err(in_trace(&args.trace))?;
    let out: Box<dyn Write> = match &args.output {
        Some(path) => Box::new(egpusim_trace::create_output(path)?),
        None if io::stdout().is_terminal() => return Err("name a file with --output".into()),
        None => Box::new(io::stdout().lock()),
    };
    if let Err(error) = egpusim_trace::export(&mut trace, format, BufWriter::new(out)) {
        if let Some(path) = &args.output {
            remove_output(path);
        }
        return Err(format!("cannot export {}: {error}", args.trace.display()).into());
    }
    note_cut(&trace);
    Ok(())
}

fn note_cut(trace: &Reader) {
    if let Some(Ending::CutAt(time)) = trace.ending() {
        note(&format!("the trace is cut off at {time}, before its run ended"));
    }
}

fn note(text: &str) {
    tell(format_args!("note: {text}"));
}
