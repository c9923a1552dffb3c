//! How `egpusim fuzz` has a test program search, and hears what came of it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, io, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{Options, Summary, Target};

/// Holds the options of a search, and the file for its result.
const VARIABLE: &str = "EGPUSIM_FUZZ";

/// A flag that Ctrl-C or SIGTERM sets. A second Ctrl-C ends the process at once.
pub(crate) fn interruption() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, interrupted.clone())?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// Runs a test program. `None` if it passed, and no target in it took up the search.
pub fn ask(test: &mut Command, options: &Options) -> io::Result<Option<Result<Summary, String>>> {
    let (file, interrupted) = (tempfile::NamedTempFile::new()?, interruption()?);
    let mut test = test.env(VARIABLE, serde_json::to_string(&(options, file.path()))?).spawn()?;
    while test.try_wait()?.is_none() {
        if interrupted.load(Ordering::Relaxed) {
            _ = kill(Pid::from_raw(test.id().cast_signed()), Signal::SIGTERM);
        }
        thread::sleep(Duration::from_millis(50));
    }
    let (status, answer) = (test.wait()?, serde_json::from_slice(&fs::read(file.path())?).ok());
    let is_clean = |it: &Result<Summary, _>| it.as_ref().is_ok_and(|it| it.failures.is_empty());
    if !status.success() && answer.as_ref().is_none_or(is_clean) {
        let name = &options.target;
        return Ok(Some(Err(format!("the test `{name}` has failed outside a search ({status})"))));
    }
    Ok(answer)
}

/// Searches, if this program has been asked to.
pub(crate) fn answer(target: &Target<'_>) -> bool {
    let asked = env::var(VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok());
    let Some::<(Options, PathBuf)>((options, file)) = asked else { return false };
    // A second answer would replace the first, and its failures.
    let has_answered = fs::metadata(&file).is_ok_and(|it| it.len() > 0);
    assert!(!has_answered, "a test can fuzz only once; give each target a test of its own");
    let result = if options.target == target.name {
        target.search(&options).map_err(|error| error.to_string())
    } else {
        Err(format!(
            "the test `{}` fuzzes as `{}`; give both one name",
            options.target, target.name
        ))
    };
    let result = serde_json::to_vec(&result).expect("it is plain data");
    fs::write(file, result).expect("the asker has made the file");
    true
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;
    use crate::search::tests::replay;

    #[test]
    fn a_test_that_fails_before_it_fuzzes_is_told_from_one_that_is_missing() {
        let options = replay("mine".as_ref(), PathBuf::new());
        assert!(ask(&mut Command::new("true"), &options).unwrap().is_none());
        let answer = ask(&mut Command::new("false"), &options).unwrap();
        assert!(answer.unwrap().unwrap_err().contains("failed outside a search"));
    }

    #[test]
    fn a_second_search_in_a_test_does_not_hide_the_first_ones_failure() {
        const NAME: &str = "TARGET_NAME";
        if let Ok(name) = env::var(NAME) {
            Target::new(&name, |input| assert!(!input.is_empty())).test(0);
            return Target::new(&name, |_| {}).test(0);
        }
        let folder = tempfile::tempdir().unwrap();
        let mut test = Command::new(env::current_exe().unwrap());
        test.arg("a_second_search").env(NAME, folder.path()).stdout(Stdio::null());
        let answer = ask(&mut test, &replay(folder.path(), folder.path().join("corpus"))).unwrap();
        assert_eq!(answer.unwrap().unwrap().failures.len(), 1);
    }
}
