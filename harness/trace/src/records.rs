//! The kinds of entry that only a trace has.

use egpusim_sim::Kind;

egpusim_sim::records! {
    /// One of the run's counters, named by the sentence.
    COUNTER = Wire "trace" "counter" ["count"];
    /// One reason why the run failed.
    PROBLEM = Notable "trace" "problem" [];
    /// The last entry of a whole trace. Its sentence is the outcome.
    END = Notable "trace" "end" ["digest", "passed"];
    PACKETS_SKIPPED = Wire "trace" "packets-skipped" ["count"];
    /// The DMA bytes of a stretch of time that ends here.
    TRAFFIC = Wire "host" "traffic" ["picoseconds", "to-gpu", "to-host"];
}

/// The kind that an entry stands for, if this release has one of its name and fields.
pub fn known(source: &str, name: &str, fields: &[String]) -> Option<Kind> {
    let mut kinds = ALL.iter().chain(egpusim_testbed::records::kinds());
    kinds.find(|kind| (kind.source, kind.name) == (source, name) && kind.fields == fields).copied()
}
