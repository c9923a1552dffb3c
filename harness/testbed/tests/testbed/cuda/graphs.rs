//! Capturing work, and launching it again.

use egpusim_cuda::{Code, Event, Extent, Graph, Mismatch, NodeKind, Op, Step};

use super::check;

#[test]
fn a_capture_that_forks_and_joins_runs_only_when_it_is_launched() {
    check(async |program| {
        let (context, event) = (&program.context, Event::untimed());
        let (main, side) = (context.create_stream().await?, context.create_stream().await?);
        let (a, b, one) =
            (program.words(1).await?, program.words(2).await?, program.words(1).await?);
        context.captures().begin(context, &main, Graph::default()).await?;
        context.record(&main, &event).await?;
        context.wait_event(&side, &event).await?;
        program.launch(&main, "mix", &[a, one]).await?;
        program.launch(&side, "mix", &[b, one]).await?;
        context.record(&side, &event).await?;
        context.wait_event(&main, &event).await?;
        program.launch(&main, "mix", &[a, b]).await?;
        let graph = context.captures().end(context, &main).await?;
        assert_eq!((graph.nodes().len(), graph.edges().len()), (3, 2));
        assert_eq!(program.first_word(a).await?, 1);

        let executable = graph.instantiate()?;
        for expected in [19, 196] {
            executable.launch(context, &side).await?;
            context.synchronize().await?;
            assert_eq!(program.first_word(a).await?, expected);
        }
        Ok(())
    });
}

#[test]
fn a_fork_that_is_not_joined_spoils_a_capture() {
    check(async |program| {
        let (context, event) = (&program.context, Event::untimed());
        let (main, side) = (context.create_stream().await?, context.create_stream().await?);
        context.captures().begin(context, &main, Graph::default()).await?;
        context.record(&main, &event).await?;
        context.wait_event(&side, &event).await?;
        program.launch(&side, "count", &[]).await?;
        assert_eq!(
            context.captures().end(context, &main).await.err().unwrap().code,
            Code::StreamCaptureUnjoined
        );
        assert!(!side.is_capturing());
        Ok(())
    });
}

#[test]
fn waiting_for_a_capturing_stream_spoils_its_capture() {
    check(async |program| {
        let (context, stream) = (&program.context, program.context.create_blocking_stream().await?);
        context.captures().begin(context, &stream, Graph::default()).await?;
        let code = |result: egpusim_cuda::Result<()>| result.unwrap_err().code;
        assert_eq!(code(context.synchronize_stream(&stream).await), Code::StreamCaptureUnsupported);
        assert_eq!(code(program.run("count", &[]).await), Code::StreamCaptureImplicit);
        assert_eq!(
            code(program.launch(&stream, "count", &[]).await),
            Code::StreamCaptureInvalidated
        );
        assert_eq!(
            code(context.captures().end(context, &stream).await.map(drop)),
            Code::StreamCaptureInvalidated
        );
        program.run("count", &[]).await
    });
}

#[test]
fn a_graph_reuses_the_memory_that_it_frees_and_the_program_frees_the_rest() {
    check(async |program| {
        let (context, stream) = (&program.context, program.context.create_blocking_stream().await?);
        context.captures().begin(context, &stream, Graph::default()).await?;
        let first = context.graph_heap().allocate_in_capture(context, &stream, 4).await?;
        context.free_in_order(&stream, first).await?;
        let second = context.graph_heap().allocate_in_capture(context, &stream, 4).await?;
        context.fill(&stream, second, 1, 4).await?;
        let graph = context.captures().end(context, &stream).await?;
        assert_eq!((first, graph.step(graph.nodes()[1])?.kind()), (second, NodeKind::Free));

        let executable = graph.instantiate()?;
        assert_eq!(graph.instantiate().err().unwrap().code, Code::NotSupported);
        executable.launch(context, &stream).await?;
        let again = executable.launch(context, &stream).await;
        assert_eq!(again.unwrap_err().code, Code::InvalidValue);
        drop((graph, executable));
        context.graph_heap().trim(context).await?;
        assert_eq!(program.first_word(second).await?, 0x0101_0101);
        context.free(second).await?;
        context.graph_heap().trim(context).await?;
        assert_eq!((context.graph_heap().bytes(), context.graph_heap().peak_bytes()), (0, 4));
        Ok(())
    });
}

#[test]
fn a_late_edge_reorders_the_nodes_and_a_cycle_is_refused() {
    check(async |program| {
        let (context, graph, word) = (&program.context, Graph::default(), program.words(0).await?);
        let set = |value, bytes| Op::fill(context, word, 0, &[value], Extent::line(bytes));
        let a = graph.add(context.step(set(0xaa, 2)?), &[])?;
        let b = graph.add(context.step(set(0xbb, 3)?), &[])?;
        let c = graph.add(context.step(set(0xcc, 1)?), &[a])?;
        graph.set_edge(b, a, true)?;
        graph.instantiate()?.launch(context, &context.default_stream()).await?;
        assert_eq!(program.first_word(word).await?, 0xbb_aa_cc);
        graph.set_edge(c, b, true)?;
        assert_eq!(graph.instantiate().err().unwrap().code, Code::InvalidValue);
        Ok(())
    });
}

#[test]
fn an_update_needs_the_same_edges_and_kinds() {
    let chain = |last: Op, linked: bool| {
        let graph = Graph::default();
        let first = graph.add(Step::Op(Op::nothing(), None), &[]).unwrap();
        let last = graph.add(Step::Op(last, None), &[first][..linked.into()]).unwrap();
        (graph, last)
    };
    let executable = chain(Op::host_function(1), true).0.instantiate().unwrap();
    assert_eq!(executable.update(&chain(Op::host_function(2), true).0), Ok(()));
    assert_eq!(executable.update(&chain(Op::host_function(2), false).0), Err(Mismatch::Topology));
    let (other, last) = chain(Op::nothing(), true);
    assert_eq!(executable.update(&other), Err(Mismatch::Kind(last)));
}
