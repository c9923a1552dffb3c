//! journalctl's JSON: an object on each line, or with `json-pretty` a field on each.

use std::time::Duration;

use serde_json::{Map, Value};

use super::clock::Stamp;

const FIELDS: [&str; 5] =
    ["MESSAGE", "_BOOT_ID", "_TRANSPORT", "__REALTIME_TIMESTAMP", "__MONOTONIC_TIMESTAMP"];

pub struct Entry {
    pub message: String,
    pub stamp: Option<Stamp>,
    pub is_new_boot: bool,
}

#[derive(Default)]
pub struct Journal {
    fields: Map<String, Value>,
    boot_id: Option<Value>,
}

impl Journal {
    /// Whether a line is a field of a pretty object, or the object's end.
    pub fn is_field(line: &str) -> bool {
        line == "}" || line.starts_with(['\t', ' ']) && line.trim_start().starts_with('"')
    }

    /// Gives the kernel's entry that this line completes, if any.
    pub fn read(&mut self, line: &str) -> Option<Entry> {
        if line != "}" {
            let is_whole = line.starts_with('{');
            let object =
                if is_whole { line.into() } else { format!("{{{}}}", line.trim_end_matches(',')) };
            let mut fields: Map<_, _> = serde_json::from_str(&object).ok()?;
            fields.retain(|name, _| FIELDS.contains(&name.as_str()));
            self.fields.extend(fields);
            if !is_whole {
                return None;
            }
        }
        let fields = std::mem::take(&mut self.fields);
        let [message, boot_id, transport, real, monotonic] = FIELDS.map(|name| fields.get(name));
        if transport.is_some_and(|transport| transport != "kernel") {
            return None;
        }
        // The journal writes a message that is not text as an array of bytes.
        let message = match message? {
            Value::String(text) => text.clone(),
            bytes => {
                String::from_utf8_lossy(&serde_json::from_value::<Vec<u8>>(bytes.clone()).ok()?)
                    .into()
            }
        };
        let micros = |field: Option<&Value>| {
            let count = field?.as_u64().or_else(|| field?.as_str()?.parse().ok())?;
            Some(Duration::from_micros(count))
        };
        let stamp = micros(real).map(Stamp::Epoch).or(micros(monotonic).map(Stamp::Uptime));
        let is_new_boot =
            std::mem::replace(&mut self.boot_id, boot_id.cloned()).as_ref() != boot_id;
        Some(Entry { message, stamp, is_new_boot })
    }
}
