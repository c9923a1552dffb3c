//! `egpusim decode`: PCIe packets from hex, or from the "TLP Header:" lines of a kernel log.

use std::io::Read;
use std::process::ExitCode;

use egpusim_spec::pcie::dllp::{self, Class, Dllp};
use egpusim_spec::pcie::tlp::{Header, Kind, Malformed, Message, Tlp, field};
use egpusim_spec::port::Bdf;
use serde_json::{Map, Value, json};

use super::{BAD_INPUT, Result, complain, print};

const MOST_INPUT_BYTES: u64 = 256 << 20;
/// What Linux prints before an AER header log. Newer kernels may add a word before the colon.
const LOG_MARK: &str = "TLP Header";

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, ignore_case = true)]
    layer: Layer,
    /// Packets in hex, one an argument. Without any, one a line from standard input
    packets: Vec<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Layer {
    /// A TLP, bare or with its sequence number and LCRC, or a kernel log's "TLP Header:" words
    Tlp,
    /// A DLLP with its CRC
    Dllp,
}

type Fields = Map<String, Value>;

pub fn run(args: &Args) -> Result {
    let text = input(args)?;
    let is_log = matches!(args.layer, Layer::Tlp) && text.contains(LOG_MARK);
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let mut packets = lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .filter(|(_, line)| !is_log || line.contains(LOG_MARK) || bytes(line).is_ok())
        .peekable();
    packets.peek().ok_or("no packet was given")?;
    let mut status = ExitCode::SUCCESS;
    for (number, line) in packets {
        match decode(args.layer, line) {
            Ok(fields) if args.json => print(Value::Object(fields))?,
            Ok(fields) => print(sentence(&fields))?,
            Err(error) => {
                let place = if args.packets.is_empty() { "line" } else { "packet" };
                complain(&format_args!("{place} {number}: {error}"));
                status = ExitCode::from(BAD_INPUT);
            }
        }
    }
    Ok(status)
}

fn input(args: &Args) -> Result<String> {
    if !args.packets.is_empty() {
        // No packet is as short as a word, so these are one packet that was pasted without quotes.
        let is_split =
            args.packets.iter().all(|word| !bytes(word).is_ok_and(|bytes| bytes.len() > 4));
        return Ok(args.packets.join(
            if is_split && !args.packets.iter().any(|it| it.contains(' ')) { " " } else { "\n" },
        ));
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MOST_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_INPUT_BYTES {
        return Err(format!("the input is longer than {} MiB", MOST_INPUT_BYTES >> 20).into());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn bytes(text: &str) -> Result<Vec<u8>> {
    let words = text.split(|c: char| c.is_whitespace() || ",:_".contains(c));
    let digits: String =
        words.map(|word| word.trim_start_matches("0x").trim_start_matches("0X")).collect();
    Ok(hex::decode(digits)
        .map_err(|error| format!("this is not hex: {}", error.to_string().to_lowercase()))?)
}

fn decode(layer: Layer, line: &str) -> Result<Fields> {
    let logged = line.split_once(LOG_MARK).and_then(|(_, rest)| rest.split_once(':'));
    let wire = match logged {
        Some((_, words)) => bytes(&words.split_whitespace().take(4).collect::<Vec<_>>().join(" "))?,
        None => bytes(line)?,
    };
    let mut fields = match layer {
        Layer::Tlp if logged.is_some() => logged_header(&wire)?,
        Layer::Tlp => tlp(&wire)?,
        Layer::Dllp => dllp_fields(Dllp::decode(&wire)?),
    };
    fields.insert("hex".into(), hex::encode(wire).into());
    Ok(fields)
}

fn object(value: Value) -> Fields {
    if let Value::Object(fields) = value { fields } else { Fields::new() }
}

fn logged_header(wire: &[u8]) -> Result<Fields> {
    let header = Header::decode(wire).ok_or(Malformed::ShortHeader(wire.len()))?;
    let mut fields = if wire.iter().all(|&byte| byte == 0xff) {
        object(json!({ "kind": "none", "note": "all ones: the device could not be read" }))
    } else if header == Header::default() {
        object(json!({ "kind": "none", "note": "all zeros: this error logs no header" }))
    } else {
        header_fields(header.kind().ok_or(Malformed::UnknownKind(wire[0]))?, &header)
    };
    fields.insert("header_only".into(), true.into());
    Ok(fields)
}

fn tlp(wire: &[u8]) -> Result<Fields> {
    let framed = dllp::unframe(wire);
    let tlp = Tlp::decode(framed.map_or(wire, |(_, tlp)| tlp)).map_err(|error| match error {
        Malformed::Length { found: 12 | 16, .. } => {
            format!("{error}; put `{LOG_MARK}:` before a header alone")
        }
        _ => error.to_string(),
    })?;
    let mut fields = header_fields(tlp.kind, &tlp.header);
    fields.insert("data".into(), hex::encode(tlp.payload).into());
    fields.extend(framed.map(|(sequence, _)| ("seq".into(), sequence.into())));
    Ok(fields)
}

fn header_fields(kind: Kind, header: &Header) -> Fields {
    let (get, flag) = (|field| header.get(field), |field| header.get(field) != 0);
    let is_completion = kind.class() == Class::Completion;
    let has_length = header.has_data() || !(is_completion || kind.is_message());
    let mut fields = object(json!({
        "kind": kind.to_string(), "fmt": get(field::FORMAT), "type": get(field::TYPE),
        "tc": get(field::TRAFFIC_CLASS), "attr": header.attributes().bits(),
        "at": get(field::ADDRESS_TYPE), "td": flag(field::DIGEST), "ep": header.is_poisoned(),
        "th": flag(field::HINTS), "ln": flag(field::LIGHTWEIGHT_NOTIFICATION),
        "length_dw": if has_length { header.length_words() } else { get(field::LENGTH) as usize },
        "requester_id": if is_completion { header.target().0 } else { header.sender().0 },
        "tag": header.tag(),
    }));
    let enables = json!({ "first_be": get(field::FIRST_BYTES), "last_be": get(field::LAST_BYTES) });
    let rest = if is_completion {
        vec![json!({
            "completer_id": header.sender().0, "status": header.status().to_string(),
            "bcm": flag(field::BYTE_COUNT_MODIFIED), "byte_count": header.byte_count(),
            "lower_address": get(field::LOWER_ADDRESS),
        })]
    } else if kind.is_message() {
        let code = get(field::MESSAGE_CODE);
        vec![
            json!({ "message_code": code, "message": Message::from_repr(code).map(|name| name.to_string()) }),
        ]
    } else if kind.is_config() {
        vec![
            enables,
            json!({ "completer_id": header.target().0, "register_offset": header.register() }),
        ]
    } else {
        vec![enables, json!({ "address": header.address().to_string() })]
    };
    fields.extend(rest.into_iter().flat_map(object));
    fields
}

fn dllp_fields(packet: Dllp) -> Fields {
    object(match packet {
        Dllp::Ack(sequence) => json!({ "kind": "ACK", "seq": sequence }),
        Dllp::Nak(sequence) => json!({ "kind": "NAK", "seq": sequence }),
        Dllp::FlowControl(it) => json!({
            "kind": format!("{}_{}", it.phase, it.class), "vc": it.channel,
            "hdr_scale": it.header_scale, "hdr_fc": it.headers,
            "data_scale": it.data_scale, "data_fc": it.data,
        }),
        Dllp::Signal(signal) => json!({ "kind": signal.to_string() }),
        Dllp::Feature { supported, acknowledged } => {
            json!({ "kind": "DATA_LINK_FEATURE", "feature_support": supported, "feature_ack": acknowledged })
        }
        Dllp::Other(word) => json!({ "kind": "UNKNOWN", "type": word >> 24 }),
    })
}

/// The kind, then the fields that say something.
fn sentence(fields: &Fields) -> String {
    let word = |(key, value): (&String, &Value)| match (key.as_str(), value) {
        ("fmt" | "hex", _) | (_, Value::Null | Value::Bool(false)) => None,
        ("type", _) if fields.contains_key("fmt") => None,
        ("tc" | "attr" | "at", _) if value == 0 => None,
        (_, Value::Bool(true)) => Some(key.clone()),
        ("kind" | "note", Value::String(text)) => Some(text.clone()),
        (_, Value::String(text)) => (!text.is_empty()).then(|| format!("{key}={text}")),
        ("requester_id" | "completer_id", _) => {
            value.as_u64().map(|id| format!("{key}={}", Bdf(id as u16)))
        }
        ("first_be" | "last_be" | "register_offset" | "message_code", _) => {
            value.as_u64().map(|number| format!("{key}={number:#x}"))
        }
        _ => Some(format!("{key}={value}")),
    };
    fields.iter().filter_map(word).collect::<Vec<_>>().join(" ")
}
