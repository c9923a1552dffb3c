//! The order of work in and between streams.

use std::time::Duration;

use egpusim_cuda::{Code, Event, Op};

use super::check;

const LONG: Duration = Duration::from_millis(2);

#[test]
fn events_time_a_burn_on_the_gpus_clock() {
    check(async |program| {
        let (context, start, end) = (&program.context, Event::new(), Event::new());
        let stream = context.create_stream().await?;
        context.record(&stream, &start).await?;
        context.burn(&stream, LONG, 0.1).await?;
        context.record(&stream, &end).await?;
        assert_eq!(context.elapsed(&start, &end).await.unwrap_err().code, Code::NotReady);
        context.synchronize_event(&end).await?;
        let elapsed = context.elapsed(&start, &end).await?;
        assert!((LONG * 8 / 10..LONG * 12 / 10).contains(&elapsed), "{elapsed:?}");
        Ok(())
    });
}

#[test]
fn the_default_stream_waits_for_blocking_streams_only() {
    check(async |program| {
        let context = &program.context;
        let (blocking, apart) =
            (context.create_blocking_stream().await?, context.create_stream().await?);
        let (data, one) = (program.words(1).await?, program.words(1).await?);
        context.enqueue(&apart, Op::host_function(7)).await?;
        context.burn(&blocking, LONG, 0.1).await?;
        program.launch(&blocking, "mix", &[data, one]).await?;
        assert_eq!(program.first_word(data).await?, 4);
        assert!(!context.query_stream(&apart).await?);
        assert_eq!(context.runtime().take_host_call().unwrap().token, 7);
        context.synchronize().await
    });
}

#[test]
fn more_launches_than_a_ring_or_a_queue_holds_all_run() {
    check(async |program| {
        let stream = program.context.default_stream();
        program.context.burn(&stream, 4 * LONG, 0.1).await?;
        for _ in 0..1100 {
            program.launch(&stream, "count", &[]).await?;
        }
        assert_eq!(program.first_word(program.module.variable("counter")?.0).await?, 1141);
        Ok(())
    });
}

#[test]
fn a_chain_of_more_streams_than_channels_runs_in_order() {
    check(async |program| {
        let (context, event) = (&program.context, Event::untimed());
        let (data, mut expected) = (program.words(0).await?, 0_u32);
        let mut links = Vec::new();
        for value in 0..40 {
            links.push((context.create_stream().await?, program.words(value).await?));
            expected = expected.wrapping_mul(3).wrapping_add(value);
        }
        for (stream, term) in links {
            context.burn(&stream, LONG / 20, 0.1).await?;
            context.wait_event(&stream, &event).await?;
            program.launch(&stream, "mix", &[data, term]).await?;
            context.record(&stream, &event).await?;
        }
        context.synchronize_event(&event).await?;
        assert_eq!(program.first_word(data).await?, expected);
        Ok(())
    });
}
