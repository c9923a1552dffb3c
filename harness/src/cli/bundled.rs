//! `egpusim scenarios`: the scenarios that the program carries, so that none needs a checkout.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use egpusim_scenario::{DataFile, Folder, Scenario};
use include_dir::{Dir, DirEntry, File, include_dir};

use super::{Result, print};

static BUNDLE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../scenarios");

/// What marks a path as a bundled scenario's name.
const PREFIX: &str = "bundled:";

#[derive(clap::Args)]
#[command(
    after_help = "`egpusim run bundled:NAME` runs one or a folder, and `bundled:` alone all."
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List them with their descriptions (the default)
    List {
        /// A folder, such as `cable` [default: all]
        name: Option<String>,
    },
    /// Print one
    Show {
        /// Such as `cable/pulled-during-upload`
        name: String,
    },
    /// Copy one or a folder, with the files that they use, as a starting point
    Copy {
        /// A scenario, a folder, or `.` for all
        name: String,
        /// A folder, or for one scenario a *.toml file. Nothing is overwritten
        #[arg(default_value = ".")]
        to: PathBuf,
    },
}

pub fn run(args: &Args) -> Result {
    match &args.command {
        None => list(""),
        Some(Command::List { name }) => list(name.as_deref().unwrap_or_default()),
        Some(Command::Show { name }) => print(text(find_one(name)?).trim_end()),
        Some(Command::Copy { name, to }) => copy(name, to),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// The scenarios that `path` stands for, if it is a bundled name.
pub fn expand(path: &Path) -> Option<Result<Vec<PathBuf>>> {
    let paths = |(_, files): (_, Vec<&File<'_>>)| {
        let scenarios = files.into_iter().filter(|file| is_scenario(file));
        scenarios.map(|file| format!("{PREFIX}{}", name_of(file)).into()).collect()
    };
    Some(find(path.to_str()?.strip_prefix(PREFIX)?).map(paths))
}

/// Reads a scenario from the bundle if `path` is a bundled name, and otherwise from the disk.
pub fn load(path: &Path) -> Result<Scenario> {
    match path.to_str().and_then(|path| path.strip_prefix(PREFIX)) {
        Some(name) => parse(find_one(name)?),
        None => Ok(egpusim_testbed::reader().load(path)?),
    }
}

fn parse(file: &'static File<'static>) -> Result<Scenario> {
    let stored = |(name, data): (&str, &File<'_>)| DataFile {
        path: name.into(),
        bytes: data.contents().into(),
    };
    let stored = Vec::from_iter(data_files(file).map(stored));
    let folder = Folder { path: Path::new(""), stored: Some(&stored) };
    Ok(Scenario::parse(text(file), file.path(), folder)?)
}

fn list(name: &str) -> Result<()> {
    let files = Vec::from_iter(find(name)?.1.into_iter().filter(|file| is_scenario(file)));
    let width = files.iter().map(|file| name_of(file).len()).max().unwrap_or(0);
    files.into_iter().try_for_each(|file| {
        let description = parse(file)?.description;
        let summary = description.trim().lines().next().unwrap_or_default();
        print(format_args!("{:width$}  {summary}", name_of(file)))
    })
}

fn copy(name: &str, to: &Path) -> Result<()> {
    let (root, files) = find(name)?;
    let is_renamed = files.len() == 1 && to.extension().is_some_and(|it| it == "toml");
    let mut copies = BTreeMap::new();
    for file in files {
        let path = if is_renamed { to.into() } else { to.join(file.path().strip_prefix(root)?) };
        let mut contents = file.contents().to_vec();
        if is_scenario(file) {
            // Its files go beside it, since the folders around it may not be copied.
            let mut scenario = text(file).to_owned();
            for (reference, data) in data_files(file) {
                let beside = reference.rsplit('/').next().unwrap_or(reference);
                scenario = scenario.replace(reference, beside);
                copies.insert(path.with_file_name(beside), data.contents().to_vec());
            }
            contents = scenario.into_bytes();
        }
        copies.insert(path, contents);
    }
    copies.retain(|path, contents| !fs::read(path).is_ok_and(|present| present == *contents));
    if let Some(path) = copies.keys().find(|path| path.symlink_metadata().is_ok()) {
        return Err(format!("{} exists, so nothing was copied", path.display()).into());
    }
    copies.iter().try_for_each(|(path, contents)| {
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::File::create_new(path)?.write_all(contents))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        print(path.display())
    })
}

/// The files of a folder, or one scenario, and the folder that they are in. A scenario's own
/// folder may be left out of its name.
fn find(name: &str) -> Result<(&'static Path, Vec<&'static File<'static>>)> {
    let name = name.strip_prefix(PREFIX).unwrap_or(name);
    let wanted = normalized(Path::new(name.strip_suffix(".toml").unwrap_or(name)));
    let is_everything = wanted.as_os_str().is_empty();
    if let Some(folder) = if is_everything { Some(&BUNDLE) } else { BUNDLE.get_dir(&wanted) } {
        return Ok((folder.path(), files_in(folder)));
    }
    let mut scenarios = Vec::from_iter(files_in(&BUNDLE).into_iter().filter(|it| is_scenario(it)));
    scenarios.retain(|file| Path::new(&name_of(file)).ends_with(&wanted));
    match scenarios[..] {
        [file] => Ok((file.path().parent().unwrap_or(BUNDLE.path()), scenarios)),
        [] => {
            Err(format!("no bundled scenario is named {name}; `egpusim scenarios` lists them")
                .into())
        }
        _ => {
            let names = Vec::from_iter(scenarios.into_iter().map(name_of)).join(" or ");
            Err(format!("{name} could be {names}").into())
        }
    }
}

fn find_one(name: &str) -> Result<&'static File<'static>> {
    match find(name)?.1[..] {
        [file] if is_scenario(file) => Ok(file),
        _ => Err(format!("{name} is a folder; `egpusim scenarios list {name}` lists it").into()),
    }
}

fn files_in(folder: &'static Dir<'static>) -> Vec<&'static File<'static>> {
    let files = folder.entries().iter().flat_map(|entry| match entry {
        DirEntry::Dir(folder) => files_in(folder),
        DirEntry::File(file) => vec![file],
    });
    files.collect()
}

/// Each quoted string in a scenario that leads to another file of the bundle, and that file.
fn data_files(
    scenario: &'static File<'static>,
) -> impl Iterator<Item = (&'static str, &'static File<'static>)> {
    let at = |name| BUNDLE.get_file(normalized(&scenario.path().with_file_name("").join(name)));
    text(scenario).split('"').filter_map(move |name| Some((name, at(name)?)))
}

fn normalized(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            part => path.push(part),
        }
        path
    })
}

fn is_scenario(file: &File<'_>) -> bool {
    file.path().extension().is_some_and(|it| it == "toml")
}

fn name_of(file: &File<'_>) -> String {
    file.path().with_extension("").display().to_string()
}

fn text(file: &'static File<'static>) -> &'static str {
    file.contents_utf8().unwrap_or_default()
}
