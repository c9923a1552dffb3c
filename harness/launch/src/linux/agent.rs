//! What passes between the host and the guest's first process, `guest/init`.

use std::fmt;

/// Something that the guest does in the background. A number is a GPU's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    EarlyModules,
    GpuModules,
    Command,
    Survey,
    Stacks,
    Authorize(u8),
    Work(u8),
}

/// What the guest is to do, as a line for its shell.
#[derive(Default)]
pub struct Orders(pub Vec<String>);

/// A line from the guest.
#[derive(Debug, PartialEq, Eq)]
pub enum News<'a> {
    Ready,
    Uevent(Uevent<'a>),
    Said(Job, &'a str),
    Done(Job, u8),
}

/// The kernel's word of a device, as `KEY=VALUE` words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uevent<'a>(&'a str);

const NAMES: [(Job, &str); 5] = [
    (Job::EarlyModules, "early"),
    (Job::GpuModules, "for-gpu"),
    (Job::Command, "command"),
    (Job::Survey, "survey"),
    (Job::Stacks, "stacks"),
];

impl Job {
    fn named(name: &str) -> Option<Self> {
        match name.split_once('.') {
            Some(("authorize", gpu)) => gpu.parse().ok().map(Self::Authorize),
            Some(("work", gpu)) => gpu.parse().ok().map(Self::Work),
            _ => NAMES.iter().find(|(_, known)| *known == name).map(|(job, _)| *job),
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Authorize(gpu) => write!(f, "authorize.{gpu}"),
            Self::Work(gpu) => write!(f, "work.{gpu}"),
            _ => {
                f.write_str(NAMES.iter().find(|(job, _)| job == self).map_or("", |(_, name)| name))
            }
        }
    }
}

impl Orders {
    pub fn start(&mut self, job: Job, command: &[&str]) {
        let words = shlex::try_join(command.iter().copied()).unwrap_or_default();
        self.0.push(format!("job {job} {words}"));
    }

    /// Lets a job go on that has announced a step.
    pub fn resume(&mut self, job: Job) {
        self.0.push(format!("resume {job}"));
    }
}

impl<'a> News<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (source, text) = line.split_once(' ').unwrap_or((line, ""));
        Some(match (source, text.strip_prefix("done ").and_then(|it| it.parse().ok())) {
            ("ready", _) => Self::Ready,
            ("uevent", _) => Self::Uevent(Uevent(text)),
            (_, Some(status)) => Self::Done(Job::named(source)?, status),
            (_, None) => Self::Said(Job::named(source)?, text),
        })
    }
}

impl<'a> Uevent<'a> {
    /// Empty if the key is absent.
    pub fn get(self, key: &str) -> &'a str {
        let value = |word: &'a str| word.strip_prefix(key)?.strip_prefix('=');
        self.0.split(' ').find_map(value).unwrap_or_default()
    }
}
