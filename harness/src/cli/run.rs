//! `egpusim run`: scenario files, in parallel, reported in order.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use egpusim_scenario::{Scenario, Workload};
use egpusim_testbed::Report;
use egpusim_trace::Outputs;
use walkdir::{DirEntry, WalkDir};

use super::output::RunJson;
use super::recording::Recording;
use super::{BAD_INPUT, FAILED, Result, bundled, complain, import, junit, print};

#[derive(clap::Args)]
pub struct Args {
    /// Scenario files, or folders that are searched for *.toml; bundled:NAME for bundled ones
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Use this seed in place of each file's own
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print one JSON object for each scenario, and nothing else
    #[arg(long)]
    json: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// How many scenarios run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print every scenario's whole timeline and its counters
    #[arg(long, short, conflicts_with = "json")]
    verbose: bool,
    /// Write one scenario's run as a kernel log, to lay beside a real one
    #[arg(long, value_name = "FILE", conflicts_with_all = ["trace", "report"])]
    kernel_log: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

/// One file, and what came of it.
pub struct Case<'a> {
    pub path: &'a Path,
    pub description: String,
    /// An error is bad input.
    pub result: Result<Report>,
    pub wall_time: Duration,
}

pub fn run(args: &Args) -> Result {
    let paths = find_scenarios(&args.paths)?;
    import::check_kernel_log(args.kernel_log.as_deref(), &paths)?;
    let recording = Recording::plan(&args.outputs, &paths)?;
    let junit = args.junit.as_deref().map(|path| junit::create(path, &paths)).transpose()?;
    let is_alone = paths.len() == 1;
    let mut cases = Vec::new();
    in_order(
        &paths,
        args.jobs,
        |path| run_case(path, args, &recording.outputs_of(path)),
        |case| {
            show(&case, args, is_alone)?;
            cases.push(case);
            Ok(())
        },
    )?;
    recording.write_index(&cases)?;
    if let Some(file) = junit {
        junit::write(file, &cases)
            .map_err(|error| format!("cannot write the JUnit file: {error}"))?;
    }

    let reports = || cases.iter().flat_map(|case| &case.result);
    let failed = reports().filter(|report| !report.passed()).count();
    let unread = cases.len() - reports().count();
    if !args.json && !is_alone {
        let unread =
            if unread > 0 { format!(", {unread} could not be run") } else { String::new() };
        print(format_args!("\n{} passed, {failed} failed{unread}", reports().count() - failed))?;
    }
    Ok(match (unread, failed) {
        (0, 0) => ExitCode::SUCCESS,
        (0, _) => FAILED.into(),
        _ => BAD_INPUT.into(),
    })
}

fn run_case<'a>(path: &'a Path, args: &Args, outputs: &Outputs) -> Case<'a> {
    let (start, mut description) = (Instant::now(), String::new());
    let result = bundled::load(path).and_then(|mut scenario| {
        scenario.seed = args.seed.unwrap_or(scenario.seed);
        description.clone_from(&scenario.description);
        match &args.kernel_log {
            Some(path) => import::run_with_kernel_log(&scenario, path),
            None => simulate(&scenario, outputs),
        }
    });
    Case { path, description, result, wall_time: start.elapsed() }
}

fn simulate(scenario: &Scenario, outputs: &Outputs) -> Result<Report> {
    match &scenario.workload {
        Workload::Command(command) => Ok(egpusim_launch::run_command(scenario, command, outputs)?),
        _ => Ok(egpusim_trace::run(scenario, outputs)?),
    }
}

fn show(case: &Case<'_>, args: &Args, is_alone: bool) -> Result<()> {
    let report = match &case.result {
        Ok(report) => report,
        Err(error) => {
            complain(error);
            return Ok(());
        }
    };
    if args.json {
        return print(serde_json::to_string(&RunJson::new(case.path, report))?);
    }
    if args.verbose {
        let counters = report.counters.iter().map(|(name, count)| format!("{name} {count}"));
        print(format_args!("{}{report:#}", heading(case)))?;
        print(format_args!("Counters: {}", Vec::from_iter(counters).join(", ")))?;
    } else if is_alone {
        print(format_args!("{}{report}", heading(case)))?;
    }
    let word = if report.passed() { "PASS" } else { "FAIL" };
    print(format_args!("{word} {} ({})", case.path.display(), report.verdict()))?;
    if report.passed() {
        return Ok(());
    }
    if !is_alone && !args.verbose {
        report.problems.iter().try_for_each(|problem| print(format_args!("     {problem}")))?;
    }
    print(format_args!("     run it again: {}", rerun_command(case.path, report)))
}

fn heading(case: &Case<'_>) -> String {
    match case.description.trim() {
        "" => String::new(),
        description => format!("{description}\n\n"),
    }
}

pub fn rerun_command(path: &Path, report: &Report) -> String {
    let path = path.to_string_lossy();
    let quoted = shlex::try_quote(&path).unwrap_or_default();
    format!("egpusim run {quoted} --seed {}", report.seed)
}

/// Files as they are named, and the `*.toml` of each folder by name, hidden ones left out.
fn find_scenarios(roots: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    };
    let mut paths = Vec::new();
    for root in roots {
        if let Some(bundled) = bundled::expand(root) {
            paths.extend(bundled?);
            continue;
        }
        if !root.is_dir() {
            paths.push(root.clone());
            continue;
        }
        let found_before = paths.len();
        let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(is_visible) {
            let path = entry?.into_path();
            if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml")) && path.is_file()
            {
                paths.push(path);
            }
        }
        if paths.len() == found_before {
            return Err(format!("{}: this folder has no *.toml file", root.display()).into());
        }
    }
    Ok(paths)
}

/// Maps `items` on several threads, and hands each result on as soon as those before it are done.
pub fn in_order<'a, T: Sync, R: Send>(
    items: &'a [T],
    jobs: Option<NonZeroUsize>,
    work: impl Fn(&'a T) -> R + Sync,
    mut take: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    let jobs = jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let (next, work) = (&AtomicUsize::new(0), &work);
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, jobs.min(items.len())) {
            scope.spawn(move || {
                let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                let mut claims = claims.map_while(|index| Some((index, items.get(index)?)));
                // Sending fails only once the caller has given up.
                _ = claims
                    .try_for_each(|(index, item)| sender.send((index, work(item))).map_err(drop));
            });
        }
        let (mut early, mut due) = (BTreeMap::new(), 0);
        for (index, result) in receiver {
            early.insert(index, result);
            while let Some(result) = early.remove(&due) {
                take(result)?;
                due += 1;
            }
        }
        Ok(())
    })
}
