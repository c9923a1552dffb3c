//! A graph as a Graphviz file.

use egpusim_cuda::{Code, Graph, Kernel, Result, Step};
use egpusim_ffi::{Address, Text, entry};

use super::Open;
use crate::nvidia::*;
use crate::{Copy, Fill, HostFunction};

#[entry(cuGraphDebugDotPrint, cudaGraphDebugDotPrint)]
fn print(graph: &Open, path: Text, flags: u32) -> Result {
    let flags = if flags & CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE == 0 { flags } else { u32::MAX };
    let body = statements(graph.core(), "node", flags)?;
    let path = path.get()?;
    std::fs::write(&*path, format!("digraph dot {{\n{body}}}\n"))
        .map_err(|error| Code::OperatingSystem.because(format!("{path}: {error}")))
}

/// Nodes are named by their age, after `prefix`. A child graph is a cluster beside its node.
fn statements(graph: &Graph, prefix: &str, flags: u32) -> Result<String> {
    let nodes = graph.nodes();
    let name = |id| format!("{prefix}_{}", nodes.partition_point(|&earlier| earlier < id));
    let mut text = String::new();
    for &id in &nodes {
        let (step, name) = (graph.step(id)?, name(id));
        let label = label(&step, flags);
        text += &format!("{name} [label={label:?}];\n");
        if let Step::Graph(child) = &step {
            text +=
                &format!("subgraph cluster_{name} {{\n{}}}\n", statements(child, &name, flags)?);
        }
    }
    for (from, to) in graph.edges() {
        text += &format!("{} -> {};\n", name(from), name(to));
    }
    Ok(text)
}

/// A node's kernel or kind, and under it the particulars that `flags` ask for.
fn label(step: &Step, flags: u32) -> String {
    let mut label = format!("{:?}", step.kind());
    let mut details = Vec::new();
    match step {
        Step::Op(op, _) => {
            if let Some(Kernel { function, shape, cooperative, .. }) = op.kernel() {
                label.clone_from(&function.info().name);
                details.push((CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS, format!("{shape:?}")));
                let text = format!("cooperative: {cooperative}");
                details.push((CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_ATTRIBUTES, text));
            } else if let Some(Copy { to, from, extent, depth }) = op.note() {
                let [from, to] = [from, to].map(|side| side.start.value());
                let text = format!("{depth} of {extent:?} from {from:#x} to {to:#x}");
                details.push((CU_GRAPH_DEBUG_DOT_FLAGS_MEMCPY_NODE_PARAMS, text));
            } else if let Some(fill) = op.note::<Fill>() {
                details.push((CU_GRAPH_DEBUG_DOT_FLAGS_MEMSET_NODE_PARAMS, format!("{fill:?}")));
            } else if let Some(call) = op.note::<(HostFunction, Address)>() {
                details.push((CU_GRAPH_DEBUG_DOT_FLAGS_HOST_NODE_PARAMS, format!("{call:x?}")));
            }
        }
        Step::Allocate(memory) => {
            let text = format!("{} bytes at {:#x}", memory.bytes(), memory.address().0);
            details.push((CU_GRAPH_DEBUG_DOT_FLAGS_MEM_ALLOC_NODE_PARAMS, text));
        }
        Step::Free(memory) => {
            let text = format!("{:#x}", memory.address().0);
            details.push((CU_GRAPH_DEBUG_DOT_FLAGS_MEM_FREE_NODE_PARAMS, text));
        }
        _ => {}
    }
    for (_, text) in details.iter().filter(|(flag, _)| flags & flag != 0) {
        label += &format!("\n{text}");
    }
    label
}
