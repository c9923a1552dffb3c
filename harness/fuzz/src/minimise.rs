//! Cuts a failing input down, for as long as it fails in the same way.

use std::time::{Duration, Instant};

use egpusim_testbed::copies::{Death, in_copy};

use crate::coverage::Known;
use crate::executor::{Executor, Failure};
use crate::target::Target;

const LONGEST: Duration = Duration::from_secs(20);

/// Each try boots from power-on, as the test that is kept will. False if the input does not
/// fail so.
pub fn minimise(target: &Target<'_>, input: &mut Vec<u8>, failure: &mut Failure) -> bool {
    let (began, known, signature) = (Instant::now(), Known::default(), failure.signature());
    let same_failure = |input: &[u8]| {
        let outcome = in_copy(|| Executor::new(target, Duration::MAX).run(input, &known).err());
        let failure = outcome.unwrap_or_else(|death| {
            (!matches!(death, Death::Unborn(_))).then(|| Failure::of(&death))
        });
        failure.filter(|it| it.signature() == signature)
    };
    let original = input.clone();
    let mut try_out = |input: &mut Vec<u8>, candidate: Vec<u8>| {
        if began.elapsed() > LONGEST || candidate == *input {
            return false;
        }
        let Some(same) = same_failure(&candidate) else { return false };
        (*input, *failure) = (candidate, same);
        true
    };
    let (head, unit) = target.mutator.layout();
    let mut len = input.len().div_ceil(unit).next_power_of_two() * unit;
    while len >= unit {
        let mut at = head;
        while at < input.len() {
            let shorter = [&input[..at], input.get(at + len..).unwrap_or_default()].concat();
            at += if try_out(input, shorter) { 0 } else { len };
        }
        len /= 2;
    }
    // Zero is each field's plainest value. Text gains nothing by it.
    for at in (0..input.len()).filter(|_| unit > 1) {
        let mut plainer = input.clone();
        plainer[at] = 0;
        try_out(input, plainer);
    }
    *input != original || same_failure(input).is_some()
}
