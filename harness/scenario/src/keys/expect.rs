//! The keys of `[expect]`.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};
use strum::{EnumMessage, VariantArray};

use super::{Key, key};
use crate::codec::{self, ANY_TIME, Choice, Codec, List, Optional, Text, Whole, choice};
use crate::{Bound, Counter, Expect, findings, spelling};

pub fn expect_keys(expect: &mut Expect) -> Vec<Key<'_>> {
    let Expect {
        outcome,
        error,
        within,
        states,
        rung,
        counters,
        violations,
        findings,
        exit_status,
        output,
        kernel_log,
    } = expect;
    vec![
        key("outcome", outcome, Optional(choice("outcome")), "How the run ends"),
        key("error", error, Optional(choice("error")), "The root cause that the driver names"),
        key("within", within, Optional(ANY_TIME), "The most time from first fault to outcome"),
        key("states", states, List(choice("state")), "States that the driver passes, in order"),
        key("rung", rung, Optional(choice("rung")), "The rung that ended the last recovery"),
        key("counters", counters, Counters, "Exact values, or bounds like \">= 1\""),
        key("violations", violations, List(choice("invariant")), "Invariants that must trip"),
        key("findings", findings, List(finding()), "Findings that the run is meant to show"),
        key("exit_status", exit_status, Optional(Whole(0..=255)), "A program's exit status"),
        key("output", output, Optional(Text), "Text that a program's standard output contains"),
        key("kernel_log", kernel_log, List(Text), "Texts that a Linux guest's log holds, in order"),
    ]
}

fn finding() -> Choice<&'static str> {
    static NAMES: LazyLock<Vec<&str>> =
        LazyLock::new(|| findings::kinds().map(|kind| kind.name).collect());
    Choice("finding", &NAMES)
}

struct Counters;

impl Codec<Vec<(Counter, Bound)>> for Counters {
    fn read(&self, value: &Value) -> Result<Vec<(Counter, Bound)>, String> {
        let table = value.as_object().ok_or("expected a table, like { replays = \">= 1\" }")?;
        let entry = |(name, bound): (&String, &Value)| {
            let counter = spelling::choose("counter", name, Counter::VARIANTS.iter().copied())?;
            Ok((counter, codec::text(bound, "a number, or a bound like \">= 1\"")?.parse()?))
        };
        table.iter().map(entry).collect()
    }

    fn write(&self, counters: &Vec<(Counter, Bound)>) -> Value {
        let entry = |(counter, bound): &(Counter, Bound)| {
            let exact = i64::try_from(bound.least).ok().filter(|_| bound.least == bound.most);
            (counter.to_string(), exact.map_or_else(|| json!(bound.to_string()), Value::from))
        };
        counters.iter().map(entry).collect()
    }

    fn schema(&self) -> Value {
        let entry = |counter: &Counter| {
            let about = counter.get_documentation();
            (counter.to_string(), json!({ "type": ["integer", "string"], "description": about }))
        };
        let properties: Map<_, _> = Counter::VARIANTS.iter().map(entry).collect();
        json!({ "type": "object", "properties": properties, "additionalProperties": false })
    }
}
