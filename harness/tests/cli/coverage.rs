//! docs/cuda-coverage.md is made from the library's own list of entry points.

use std::collections::{BTreeMap, BTreeSet};

use egpusim_cuda_library as _;
use egpusim_ffi::{EntryPoint, Library};

use crate::{repository, shipped};

const PAGE: &str = "docs/cuda-coverage.md";

const HEAD: &str = "# CUDA and NVML coverage

Each call is listed under its name in the source, which stands for its `_v2`, `_ptsz` and other forms.
A call that is not supported prints its name once, and returns its library's not-supported status.
If it would have launched, copied or computed something, the run fails even if the program ignores that status.
`UPDATE_DOCS=1 cargo test coverage` makes this page from the library's list of entry points.

Every name in the headers of CUDA 12.9 and 13.5 and of their NVML is exported, and `cargo test abi` holds the signatures and
structs against a table of those headers. The driver says that it is CUDA 13.0's. Where CUDA 13 changed a call and kept its
name, the symbol's version chooses the form, so one process can have libraries of both releases. That needs glibc 2.32.
";

fn section(library: Library) -> String {
    let mut calls = BTreeMap::<_, bool>::new();
    for entry in EntryPoint::all().filter(|entry| entry.library == library) {
        *calls.entry(entry.source_name().0).or_default() |= entry.supported;
    }
    let paragraph = |title: &str, wanted: bool| {
        let names = calls.iter().filter(|&(_, &supported)| supported == wanted);
        let names: Vec<_> = names.map(|(name, _)| format!("`{name}`")).collect();
        let lines: Vec<_> = names.chunks(4).map(|line| line.join(", ")).collect();
        format!("\n**{title} ({}).**\n{}\n", names.len(), lines.join(",\n"))
    };
    format!("\n## {library}\n{}{}", paragraph("Supported", true), paragraph("Not supported", false))
}

#[test]
fn the_coverage_page_lists_what_the_library_exports() {
    let libraries: BTreeSet<_> = EntryPoint::all().map(|entry| entry.library).collect();
    let page = HEAD.to_owned() + &libraries.into_iter().map(section).collect::<String>();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repository().join(PAGE), &page).unwrap();
    }
    assert!(shipped(PAGE) == page, "{PAGE} is stale: run `UPDATE_DOCS=1 cargo test coverage`");
}
