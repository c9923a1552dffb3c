//! Reads a scenario file, and refuses what is misspelt or does not apply.

use std::path::Path;

use egpusim_machine::MachineConfig;

use crate::document::Table;
use crate::error::Mistake;
use crate::keys::{self, ArgumentForm, FaultForm, Key};
use crate::{
    Argument, Effect, Error, Expect, FAULTS, Folder, Lifetime, Outcome, Scenario, ScheduledFault,
    WORKLOADS, Workload, files,
};

const LARGEST_FILE: u64 = 4 << 20;
const MOST_FAULTS: usize = 10_000;
const TABLES: [&str; 5] = ["machine", "policy", "workload", "fault", "expect"];

/// A caller's own reason to refuse a workload, which is reported at the `[workload]` line.
type Check = fn(&Workload) -> Result<(), String>;

impl Scenario {
    /// Reads the file at `path`, and the files that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::load_checked(path, |_| Ok(()))
    }

    pub fn load_checked(path: &Path, check: Check) -> Result<Self, Error> {
        let bytes =
            files::read_limited(path, LARGEST_FILE).map_err(|cause| Error::in_file(path, cause))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        // Text copied from a web page has no-break spaces where TOML allows only plain ones.
        let text = text.replace('\u{a0}', " ");
        Self::parse_checked(&text, path, Folder::on_disk(path.parent().unwrap_or(path)), check)
    }

    /// Reads a scenario's text. Errors name `path`.
    pub fn parse(text: &str, path: &Path, folder: Folder<'_>) -> Result<Self, Error> {
        Self::parse_checked(text, path, folder, |_| Ok(()))
    }

    pub fn parse_checked(
        text: &str,
        path: &Path,
        folder: Folder<'_>,
        check: Check,
    ) -> Result<Self, Error> {
        read(text, folder, check).map_err(|mistake| mistake.locate(path, text))
    }
}

fn read(text: &str, folder: Folder<'_>, check: Check) -> Result<Scenario, Mistake> {
    let mut root = Table::parse(text)?;
    let (mut scenario, mut version) = (Scenario::default(), keys::VERSION);
    {
        // A newer version explains unknown keys, so it is reported first.
        let mut keys = keys::top_keys(&mut scenario, &mut version);
        root.fill(&mut keys)?;
        root.only(&keys, &TABLES, home_of)?;
    }
    if let Some(table) = root.take_table("machine")? {
        scenario.machine = machine(&table)?;
    }
    if let Some(table) = root.take_table("policy")? {
        exactly(&table, keys::policy_keys(&mut scenario.policy))?;
    }
    let at_workload = root.mistake("workload", "");
    if let Some(table) = root.take_table("workload")? {
        scenario.workload = workload(table, folder)?;
    }
    let faults = root.take_tables("fault")?;
    if let Some(table) = faults.get(MOST_FAULTS) {
        return Err(table.mistake("", format!("more faults than the limit of {MOST_FAULTS}")));
    }
    for table in &faults {
        scenario.faults.push(fault(table, &scenario.machine)?);
    }
    if let Some(table) = root.take_table("expect")? {
        scenario.expect = expect(&table, &scenario.workload)?;
    }
    check(&scenario.workload).map_err(|message| Mistake { message, ..at_workload })?;
    Ok(scenario)
}

fn exactly(table: &Table<'_>, mut keys: Vec<Key<'_>>) -> Result<(), Mistake> {
    table.only(&keys, &[], home_of)?;
    table.fill(&mut keys)
}

fn names(keys: &[Key<'_>]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}

/// Says where a key that is spelt right, but in the wrong table, belongs.
fn home_of(name: &str) -> Option<String> {
    let mut blank = Scenario::default();
    let homes = [
        ("before the first table", names(&keys::top_keys(&mut Scenario::default(), &mut 0))),
        ("under [machine]", names(&keys::preset_keys(&mut blank.machine))),
        ("under [policy]", names(&keys::policy_keys(&mut blank.policy))),
        ("under [expect]", names(&keys::expect_keys(&mut blank.expect))),
    ];
    let (home, _) = homes.iter().find(|(_, keys)| keys.contains(&name))?;
    Some(format!("`{name}` belongs {home}"))
}

fn machine(table: &Table<'_>) -> Result<MachineConfig, Mistake> {
    let mut config = MachineConfig::default();
    let presets = names(&keys::preset_keys(&mut config));
    table.fill(&mut keys::preset_keys(&mut config))?;
    if table.has("security") && !config.link.is_tunnelled() {
        return Err(table.mistake("security", no_tunnel("security", &config)));
    }
    let mut figures = keys::known_figures(&config);
    table.only(&keys::figure_keys(&mut figures), &presets, home_of)?;
    table.fill(&mut keys::figure_keys(&mut figures))?;
    for entry in table.entries() {
        if let Some(figure) = figures.iter().find(|figure| figure.key == entry.name) {
            config
                .set(figure.key, figure.value)
                .map_err(|error| entry.mistake(error.to_string()))?;
        }
    }
    Ok(config)
}

fn no_tunnel(name: &str, machine: &MachineConfig) -> String {
    format!("`{name}` applies only to a Thunderbolt link, and `{}` is plain PCIe", machine.link)
}

fn workload(mut table: Table<'_>, folder: Folder<'_>) -> Result<Workload, Mistake> {
    let kind = table.kind("kind", "workload", WORKLOADS)?;
    let mut workload = (kind.blank)();
    let mut others = vec!["kind"];
    match &mut workload {
        Workload::Ptx(kernel) => {
            others.push("arg");
            for table in table.take_tables("arg")? {
                kernel.arguments.push(argument(&table, folder)?);
            }
        }
        Workload::Command(command) => command.folder = folder.path.into(),
        _ => {}
    }
    let mut keys = keys::workload_keys(&mut workload, folder);
    table.only(&keys, &others, |name| {
        let takes = |mut other| names(&keys::workload_keys(&mut other, folder)).contains(&name);
        let own = names(&keys).join("`, `");
        let elsewhere = || format!("`{name}` does not apply to `{kind}`, which takes `{own}`");
        WORKLOADS.iter().any(|other| takes((other.blank)())).then(elsewhere).or(home_of(name))
    })?;
    table.fill(&mut keys)?;
    drop(keys);
    Ok(workload)
}

fn argument(table: &Table<'_>, folder: Folder<'_>) -> Result<Argument, Mistake> {
    let mut form = table.kind("type", "argument", ArgumentForm::blanks())?;
    table.only(&form.keys(folder), &["type"], home_of)?;
    table.fill(&mut form.keys(folder))?;
    form.finish().map_err(|message| table.mistake("", message))
}

fn fault(table: &Table<'_>, machine: &MachineConfig) -> Result<ScheduledFault, Mistake> {
    let effect = (table.kind("kind", "fault", FAULTS)?.blank)();
    if effect.needs_thunderbolt() && !machine.link.is_tunnelled() {
        return Err(table.mistake("kind", no_tunnel(effect.kind().name, machine)));
    }
    let mut form = FaultForm::blank(effect);
    table.only(&form.keys(), &["kind"], |name| not_for_fault(name, effect).or(home_of(name)))?;
    table.fill(&mut form.keys())?;
    let fault = form.finish().map_err(|message| table.mistake("", message))?;
    if fault.gpu >= machine.gpus {
        let message = format!("gpu: GPUs count from 0, and [machine] has gpus = {}", machine.gpus);
        return Err(table.mistake("gpu", message));
    }
    Ok(fault)
}

/// Explains a key that another kind of fault takes.
pub(crate) fn not_for_fault(name: &str, effect: Effect) -> Option<String> {
    let keys_of = |mut effect| names(&keys::effect_keys(&mut effect));
    let kind = effect.kind();
    if ["duration", "lasts"].contains(&name) && effect.lifetime() == Lifetime::Timed {
        return Some(format!("unknown key `{name}`; did you mean `for`?"));
    }
    FAULTS.iter().find(|other| keys_of((other.blank)()).contains(&name))?;
    let nature = match effect.lifetime() {
        Lifetime::Timed => "lasts for a time",
        Lifetime::Counted => "hits a number of packets",
        Lifetime::Latched => "stays until a reset",
        Lifetime::Repeating => "repeats",
    };
    let own = keys_of(effect).join("`, `");
    Some(format!("`{name}` does not apply to `{kind}`, which {nature} and takes `{own}`"))
}

fn expect(table: &Table<'_>, workload: &Workload) -> Result<Expect, Mistake> {
    let mut expect = Expect::default();
    exactly(table, keys::expect_keys(&mut expect))?;
    let is_program = matches!(workload, Workload::Outside | Workload::Command(_));
    let program_key = ["exit_status", "output"].into_iter().find(|name| table.has(name));
    if let Some(name) = program_key.filter(|_| !is_program) {
        return Err(table.mistake(name, format!("`{name}` applies only to a program")));
    }
    if expect.rung.is_some()
        && matches!(expect.outcome, Some(Outcome::Unaffected | Outcome::Refused))
    {
        return Err(table.mistake("rung", "`rung` does not apply to an outcome with no recovery"));
    }
    Ok(expect)
}
