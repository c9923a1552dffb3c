//! A graph as a Graphviz file.

use egpusim_cuda::{Code, Graph, Result, Step};
use egpusim_ffi::{Handle, Process, Text, entry};

use super::Open;

/// The flags, which ask for more detail, are not read.
#[entry(cuGraphDebugDotPrint, cudaGraphDebugDotPrint)]
async fn print(process: &Process, graph: Handle, path: Text) -> Result<()> {
    let body = statements(Open::graph(process, graph)?.core(), "node")?;
    let path = path.get()?;
    std::fs::write(&*path, format!("digraph dot {{\n{body}}}\n"))
        .map_err(|error| Code::OperatingSystem.because(format!("{path}: {error}")))
}

/// Nodes are named by their age, after `prefix`. A child graph is a cluster beside its node.
fn statements(graph: &Graph, prefix: &str) -> Result<String> {
    let nodes = graph.nodes();
    let name = |id| format!("{prefix}_{}", nodes.partition_point(|&earlier| earlier < id));
    let mut text = String::new();
    for &id in &nodes {
        let (step, name) = (graph.step(id)?, name(id));
        let kernel = if let Step::Op(op, _) = &step { op.kernel() } else { None };
        let label =
            kernel.map_or(format!("{:?}", step.kind()), |it| it.function.info().name.clone());
        text += &format!("{name} [label={label:?}];\n");
        if let Step::Graph(child) = &step {
            text += &format!("subgraph cluster_{name} {{\n{}}}\n", statements(child, &name)?);
        }
    }
    text.extend(
        graph.edges().into_iter().map(|(from, to)| format!("{} -> {};\n", name(from), name(to))),
    );
    Ok(text)
}
