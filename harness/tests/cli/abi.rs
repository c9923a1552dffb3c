//! Our entry points against the tables of NVIDIA's headers, for CUDA 12 and 13. No header is
//! needed: `.ci/suites/cuda` checks that the tables are still theirs.

use std::collections::{BTreeMap, BTreeSet};

use egpusim_cuda::{Code, NodeKind};
use egpusim_cuda_library as _;
use egpusim_ffi::{EntryPoint, Layout, Library};

const TABLE: &str = concat!(
    include_str!("../../../runtime/cuda-api/abi/nvidia.txt"),
    include_str!("../../../runtime/cuda-api/abi/libraries.txt")
);

/// A scalar within a struct: its offset and its size.
type Leaf = (usize, usize);

/// One release's lines of one kind, by the word that follows the kind.
fn lines(release: &str, kind: &str) -> BTreeMap<&'static str, Vec<&'static str>> {
    let mut found = BTreeMap::new();
    for line in TABLE.lines() {
        if let [first, second, name, ref rest @ ..] = Vec::from_iter(line.split(' '))[..]
            && [release, "*"].contains(&first)
            && second == kind
        {
            found.insert(name, rest.to_vec());
        }
    }
    found
}

struct Headers {
    structs: BTreeMap<&'static str, Vec<&'static str>>,
    /// Whether a struct of ours may leave out members at the end. CUDA 13's later releases give
    /// names to words that 13.0, which is the one that we follow, reserves.
    allows_prefix: bool,
}

impl Headers {
    fn size(&self, kind: &str) -> usize {
        if kind.starts_with('*') {
            8
        } else if let Some((element, count)) = array(kind) {
            self.size(element) * count
        } else {
            self.structs.get(kind).map_or(&kind[1..], |words| words[0]).parse().unwrap_or(0)
        }
    }

    /// Every scalar of every member of a union, and whether a program has any use for it.
    fn leaves(&self, kind: &str, offset: usize, is_used: bool, into: &mut Vec<(Leaf, bool)>) {
        if let Some((element, count)) = array(kind) {
            for index in 0..count {
                self.leaves(element, offset + index * self.size(element), is_used, into);
            }
        } else if let Some(words) = self.structs.get(kind) {
            for field in &words[1..] {
                let [name, at, kind] = Vec::from_iter(field.split(['@', ':']))[..] else {
                    continue;
                };
                let is_used = is_used && !name.contains("reserved") && !name.contains("pad");
                self.leaves(kind, offset + at.parse::<usize>().unwrap(), is_used, into);
            }
        } else {
            into.push(((offset, self.size(kind)), is_used));
        }
    }

    /// Whether `ours` can stand for `theirs`, as an argument or behind a pointer.
    fn fits(&self, ours: &Layout, theirs: &str) -> bool {
        match (ours, theirs.strip_prefix('*')) {
            (Layout::Void, _) => true,
            (Layout::Pointer(target), Some(pointee)) => {
                pointee == "v" || self.fits(target, pointee)
            }
            // A `CUdeviceptr` is an integer, and we give out pointers and handles as such.
            (Layout::Pointer(Layout::Void), None) => theirs == "i8",
            (Layout::Pointer(_), None) => false,
            (Layout::Integer(bytes), Some(_)) => *bytes == 8,
            (Layout::Integer(bytes), None) => theirs == format!("i{bytes}"),
            (Layout::Float(bytes), _) => theirs == format!("f{bytes}"),
            (Layout::Array(..) | Layout::Struct(..), _) => self.fits_struct(ours, theirs),
        }
    }

    fn fits_struct(&self, ours: &Layout, theirs: &str) -> bool {
        let (mut our_leaves, mut their_leaves) = (Vec::new(), Vec::new());
        let bytes = leaves(ours, 0, &mut our_leaves);
        self.leaves(theirs, 0, true, &mut their_leaves);
        let is_theirs = |leaf: &Leaf| their_leaves.iter().any(|(other, _)| other == leaf);
        let is_whole =
            their_leaves.iter().all(|&((offset, _), is_used)| offset < bytes || !is_used);
        bytes <= self.size(theirs)
            && our_leaves.iter().all(is_theirs)
            && (is_whole || self.allows_prefix)
    }
}

fn array(kind: &str) -> Option<(&str, usize)> {
    let (element, count) = kind.strip_suffix(']')?.rsplit_once('[')?;
    Some((element, count.parse().ok()?))
}

/// Adds the scalars that we read or write, which are not those named `_...`, and gives the size.
fn leaves(layout: &Layout, offset: usize, into: &mut Vec<Leaf>) -> usize {
    let bytes = match *layout {
        Layout::Array(element, count) => {
            return (0..count).fold(0, |bytes, _| bytes + leaves(element, offset + bytes, into));
        }
        Layout::Struct(bytes, fields) => {
            for (_, at, field) in fields.iter().filter(|field| !field.0.starts_with('_')) {
                leaves(field, offset + at, into);
            }
            return bytes;
        }
        Layout::Integer(bytes) | Layout::Float(bytes) => bytes,
        Layout::Pointer(_) | Layout::Void => 8,
    };
    into.push((offset, bytes));
    bytes
}

fn mismatches(release: &str) -> Vec<String> {
    let entries: BTreeMap<_, _> =
        EntryPoint::all().map(|it| ((it.name, it.is_cuda_12), it)).collect();
    let headers = Headers { structs: lines(release, "struct"), allows_prefix: release == "13" };
    let mut found = Vec::new();
    for (name, theirs) in lines(release, "call") {
        let Some(entry) = entries.get(&(name, release == "12")).or(entries.get(&(name, false)))
        else {
            found.push(format!("{name} is not exported"));
            continue;
        };
        if !entry.supported || theirs.is_empty() {
            continue;
        }
        // A math library's call may leave off last arguments that it does not read.
        let is_exact = matches!(entry.library, Library::Runtime | Library::Driver | Library::Nvml);
        if entry.signature.len() > theirs.len() || is_exact && entry.signature.len() < theirs.len()
        {
            found.push(format!("{name} takes {:?}", &theirs[1..]));
            continue;
        }
        for (index, (ours, theirs)) in entry.signature.iter().zip(theirs).enumerate() {
            let is_cut = matches!(ours, Layout::Struct(bytes, _) if *bytes != headers.size(theirs));
            if is_cut || !headers.fits(ours, theirs) {
                found.push(format!("{name}'s argument {index} is {theirs}, not {ours:?}"));
            }
        }
    }
    found
}

#[test]
fn every_call_of_cuda_12_and_13_is_exported_with_its_signature_and_structs() {
    let found = [mismatches("12"), mismatches("13")].concat();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_field_out_of_place_or_left_out_is_noticed() {
    const INT: Layout = Layout::Integer(4);
    let headers = Headers { structs: lines("12", "struct"), allows_prefix: false };
    let fits = |bytes, fields| headers.fits(&Layout::Struct(bytes, fields), "CUmemLocation");
    assert!(fits(8, &[("kind", 0, INT), ("id", 4, INT)]));
    assert!(!fits(8, &[("kind", 0, INT), ("id", 2, INT)]));
    assert!(!fits(8, &[("both", 0, Layout::Integer(8))]));
    assert!(!fits(4, &[("kind", 0, INT)]));
}

/// The C layer's own constants are made from the table. These are the core's.
#[test]
fn the_cores_errors_and_node_kinds_have_nvidias_numbers() {
    let constants: BTreeSet<_> = TABLE.split([' ', '\n']).collect();
    for code in (0..1000).filter_map(Code::from_repr) {
        assert!(constants.contains(&*format!("cudaError{code:?}={}", code as u32)), "{code:?}");
    }
    use NodeKind::*;
    let kinds = [
        (Kernel, "Kernel"),
        (Copy, "Memcpy"),
        (Fill, "Memset"),
        (Host, "Host"),
        (Graph, "Graph"),
        (Empty, "Empty"),
        (Wait, "WaitEvent"),
        (Record, "EventRecord"),
        (Allocate, "MemAlloc"),
        (Free, "MemFree"),
    ];
    for (kind, name) in kinds {
        assert!(constants.contains(&*format!("cudaGraphNodeType{name}={}", kind as u32)), "{name}");
    }
}
