//! Results as JUnit XML, for CI servers.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::Result;
use super::run::Case;

pub fn write(file: File, cases: &[Case<'_>]) -> Result<()> {
    Ok(write_suite(file, cases).map_err(|error| format!("cannot write the JUnit file: {error}"))?)
}

fn write_suite(file: File, cases: &[Case<'_>]) -> io::Result<()> {
    let count = |wanted: fn(&Case<'_>) -> bool| cases.iter().filter(|it| wanted(it)).count();
    let seconds: f64 = cases.iter().map(|case| case.wall_time.as_secs_f64()).sum();
    let totals = [
        ("name", "egpusim".to_string()),
        ("tests", cases.len().to_string()),
        ("failures", count(|case| case.result.as_ref().is_ok_and(|it| !it.passed())).to_string()),
        ("errors", count(|case| case.result.is_err()).to_string()),
        ("time", format!("{seconds:.3}")),
    ];
    let totals = || totals.iter().map(|(name, value)| (*name, value.as_str()));

    let mut xml = Writer::new_with_indent(BufWriter::new(file), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals()).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals());
        suite
            .write_inner_content(|xml| cases.iter().try_for_each(|it| write_case(xml, it)))
            .map(drop)
    })?;
    writeln!(xml.get_mut())?;
    xml.get_mut().flush()
}

fn write_case<W: Write>(xml: &mut Writer<W>, case: &Case<'_>) -> io::Result<()> {
    let path = |path: &Path| printable(&path.to_string_lossy());
    let element = xml.create_element("testcase").with_attributes([
        ("name", path(case.path).as_str()),
        ("classname", &path(case.path.parent().unwrap_or(case.path))),
        ("time", &format!("{:.3}", case.wall_time.as_secs_f64())),
    ]);
    let (tag, message, text) = match &case.result {
        Ok(report) if report.passed() => {
            ("system-out", None, format!("{}\n{report}", case.description))
        }
        Ok(report) => {
            let text = format!("{}\n{report}\n{}", case.description, case.rerun_command(report));
            let problems = Vec::from_iter(report.problems.iter().map(|problem| &*problem.text));
            ("failure", Some(problems.join("; ")), text)
        }
        Err(error) => ("error", Some(error.to_string()), error.to_string()),
    };
    let message = message.as_deref().map(printable);
    let detail = |xml: &mut Writer<W>| {
        let element =
            xml.create_element(tag).with_attributes(message.as_deref().map(|it| ("message", it)));
        element.write_text_content(BytesText::new(&printable(&text))).map(drop)
    };
    element.write_inner_content(detail).map(drop)
}

/// XML 1.0 cannot hold most control characters, even escaped.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' || "\u{fffe}\u{ffff}".contains(c), " ")
}
