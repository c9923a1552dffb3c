//! The order of work in and between streams.

use std::time::Duration;

use egpusim_cuda::{Code, Condition, Event, Op, Result, Shape};

use super::{Program, check};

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
        assert_eq!(context.runtime().take_host_call().unwrap().function(), Some(&7));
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

/// Starts a kernel on a stream of each priority, in that order, and tells when each ended.
async fn race(program: &Program, blocks: u32, priorities: &[i32]) -> Result<Vec<Duration>> {
    let (context, start) = (&program.context, Event::new());
    let shape = Shape { grid: [blocks, 1, 1], block: [32, 1, 1], shared_bytes: 0 };
    let (kernel, gate) = (program.module.function("dawdle")?, context.create_stream().await?);
    context.burn(&gate, LONG / 2, 0.1).await?;
    context.record(&gate, &start).await?;
    let mut ends = Vec::new();
    for &priority in priorities {
        let (stream, end) = (context.create_stream().await?, Event::new());
        stream.set_priority(priority);
        context.wait_event(&stream, &start).await?;
        context.launch(&stream, &kernel, shape, &[]).await?;
        ends.push(context.record(&stream, &end).await.map(|()| end)?);
    }
    context.synchronize().await?;
    let mut times = Vec::new();
    for end in ends {
        times.push(context.elapsed(&start, &end).await?);
    }
    Ok(times)
}

#[test]
fn small_kernels_of_different_streams_run_side_by_side() {
    check(async |program| {
        // The first race makes the channels.
        race(&program, 1, &[0; 4]).await?;
        let (alone, together) = (race(&program, 1, &[0]).await?, race(&program, 1, &[0; 4]).await?);
        assert!(together[3] < alone[0] * 5 / 4, "{alone:?} {together:?}");
        Ok(())
    });
}

#[test]
fn an_urgent_kernel_overtakes_one_that_fills_the_gpu() {
    check(async |program| {
        race(&program, 1, &[0; 2]).await?;
        let (equal, urgent) =
            (race(&program, 1024, &[0, 0]).await?, race(&program, 1024, &[0, -1]).await?);
        assert!(equal[0] <= equal[1] && urgent[1] < urgent[0] * 4 / 5, "{equal:?} {urgent:?}");
        Ok(())
    });
}

#[test]
fn a_stream_waits_until_another_has_written_a_word() {
    check(async |program| {
        let (context, word) = (&program.context, program.words(u32::MAX).await?);
        let stream = context.create_stream().await?;
        context.enqueue(&stream, Op::watch(context, word, 4, Condition::AtLeast, 1)?).await?;
        context.runtime().sleep(LONG).await;
        assert!(!context.query_stream(&stream).await?);
        context.upload(word, &[2, 0, 0, 0]).await?;
        context.synchronize_stream(&stream).await
    });
}
