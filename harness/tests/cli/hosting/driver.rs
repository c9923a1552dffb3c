//! The driver's handles, from another process.

use egpusim_cuda::{Context, Event};
use egpusim_driver::gpu::Limits;
use egpusim_driver::{Cause, Rung, State};

use super::{Site, eventually, until};

#[test]
fn a_reader_that_looks_late_finds_every_change_with_its_cause() {
    let site = Site::up(&[]);
    let ((watcher, watched), (machine, gpu)) = (site.attach(), site.attach());
    let before = watched.status().changes;
    machine.inject(0, "link-drop", &["for=50ms".into()]).unwrap();
    until(&machine, &gpu, |status| status.boots == 2);
    machine.block_on(gpu.force_disconnect_because("the desk is moving")).unwrap();
    until(&watcher, &watched, |status| status.state == State::Disconnected);
    let changes = watched.changes_after(before);
    assert!(changes.iter().map(|it| it.number).eq(before + 1..=gpu.status().changes));
    assert_eq!(
        (changes[0].state, changes[0].error),
        (State::Error, Some(Cause::UnexpectedDisconnect))
    );
    let forced = changes.iter().find(|it| it.state == State::ForceDisconnect).unwrap();
    assert_eq!(forced.text, "the desk is moving");
}

#[test]
fn limits_are_checked_and_survive_a_reset() {
    let site = Site::up(&[]);
    let (machine, gpu) = site.attach();
    let watts = |watts: u32| Limits { power_milliwatts: Some(watts * 1000), ..Limits::default() };
    machine.block_on(async {
        gpu.set_limits(watts(200)).await.unwrap();
        assert!(gpu.set_limits(watts(9000)).await.is_err());
        let old = gpu.card().unwrap();
        gpu.recover(Rung::SoftReset).await.unwrap();
        assert!(old.check().is_err());
        assert_eq!(gpu.card().unwrap().sensors().await.unwrap().power_limit_watts, 200.0);
    });
}

#[test]
fn a_new_policy_acts_at_once() {
    let site = Site::up(&["--policy", "heartbeat_interval_ms=3600000"]);
    let (machine, gpu) = site.attach();
    let mut policy = gpu.policy();
    policy.thermal_limit = 10;
    gpu.set_policy(policy);
    let status = until(&machine, &gpu, |status| status.state == State::Disconnected);
    assert_eq!(status.error, Some(Cause::ThermalShutdown));
}

#[test]
fn copies_show_in_the_link_figures() {
    let site = Site::up(&["--policy", "heartbeat_interval_ms=50"]);
    let (machine, gpu) = site.attach();
    machine.block_on(async {
        let context = machine.runtime().create_context(0).await.unwrap();
        let (device, before) = (context.allocate(1 << 20).await.unwrap(), gpu.packets().await);
        context.download(device, 1 << 20).await.unwrap();
        assert!(gpu.packets().await.received - before.received >= (1 << 20) / 256);
    });
    eventually("a heartbeat counts the copy", || {
        machine.run_tasks();
        gpu.health().bytes_to_host >= 1 << 20
    });
}

#[test]
fn a_measurement_gives_the_modelled_time_however_slow_the_host_is() {
    async fn time_of_two_fills(context: &Context, pause_millis: u64) -> f64 {
        let (stream, device) = (context.default_stream(), context.allocate(4096).await.unwrap());
        let events = [Event::new(), Event::new()];
        for event in &events {
            context.fill(&stream, device, 0, 4096).await.unwrap();
            context.record(&stream, event).await.unwrap();
            context.synchronize().await.unwrap();
            std::thread::sleep(std::time::Duration::from_millis(pause_millis));
        }
        context.elapsed(&events[0], &events[1]).await.unwrap().as_secs_f64()
    }
    let site = Site::up(&[]);
    let (machine, _) = site.attach();
    let context = machine.block_on(machine.runtime().create_context(0)).unwrap();
    assert!(machine.measure(time_of_two_fills(&context, 50)) < 0.001);
    assert!(machine.block_on(time_of_two_fills(&context, 50)) > 0.001);
}
