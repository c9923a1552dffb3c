//! Capturing work, and launching it again.

use egpusim_cuda::{Code, Event, Graph};

use super::check;

#[test]
fn a_capture_that_forks_and_joins_runs_only_when_it_is_launched() {
    check(async |program| {
        let (context, event) = (&program.context, Event::untimed());
        let (main, side) = (context.create_stream().await?, context.create_stream().await?);
        let (a, b, one) =
            (program.words(1).await?, program.words(2).await?, program.words(1).await?);
        context.begin_capture(&main, Graph::default(), true).await?;
        context.record(&main, &event).await?;
        context.wait_event(&side, &event).await?;
        program.launch(&main, "mix", &[a, one]).await?;
        program.launch(&side, "mix", &[b, one]).await?;
        context.record(&side, &event).await?;
        context.wait_event(&main, &event).await?;
        program.launch(&main, "mix", &[a, b]).await?;
        let graph = context.end_capture(&main).await?;
        assert_eq!((graph.nodes().len(), graph.edges().len()), (3, 2));
        assert_eq!(program.first_word(a).await?, 1);

        let executable = graph.instantiate()?;
        for expected in [19, 196] {
            context.launch_graph(&side, &executable).await?;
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
        context.begin_capture(&main, Graph::default(), true).await?;
        context.record(&main, &event).await?;
        context.wait_event(&side, &event).await?;
        program.launch(&side, "count", &[]).await?;
        assert_eq!(
            context.end_capture(&main).await.err().unwrap().code,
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
        context.begin_capture(&stream, Graph::default(), true).await?;
        let code = |result: egpusim_cuda::Result<()>| result.unwrap_err().code;
        assert_eq!(code(context.synchronize_stream(&stream).await), Code::StreamCaptureUnsupported);
        assert_eq!(code(program.run("count", &[]).await), Code::StreamCaptureImplicit);
        assert_eq!(
            code(program.launch(&stream, "count", &[]).await),
            Code::StreamCaptureInvalidated
        );
        assert_eq!(
            code(context.end_capture(&stream).await.map(drop)),
            Code::StreamCaptureInvalidated
        );
        program.run("count", &[]).await
    });
}
