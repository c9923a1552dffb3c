//! Draws when a fault starts: in the work, in a connect, or in the recovery from an earlier fault.

use egpusim_driver::{ConnectStep, Policy, Rung};
use egpusim_machine::PacketKind;
use egpusim_scenario::{Effect, Milestone, Moment, ScheduledFault, Trigger};
use egpusim_sim::Span;
use rand::Rng;
use strum::VariantArray;

use crate::draw::Draw;

/// `earlier` holds the faults that this GPU already has.
pub fn draw(draw: &mut Draw<'_>, earlier: &[&ScheduledFault], policy: &Policy) -> Trigger {
    let ways = if earlier.is_empty() { 6 } else { 12 };
    match draw.random.random_range(0..ways) {
        0 => Trigger { moment: None, delay: draw.span(Span::micros(1), draw.work_time) },
        1..=3 => in_the_work(draw),
        4 => in_a_connect(draw, 1),
        5 => {
            let heartbeats = Span::from(policy.heartbeat_interval()) * 3;
            Trigger { moment: None, delay: draw.span(draw.work_time, heartbeats) }
        }
        6 => in_a_connect(draw, 2),
        7 | 8 => in_a_recovery(draw),
        _ => {
            let fault = *draw.pick(earlier);
            in_the_wake_of(draw, fault, policy)
        }
    }
}

fn in_the_work(draw: &mut Draw<'_>) -> Trigger {
    let packet = Milestone::Packet(*draw.pick(PacketKind::VARIANTS));
    let milestones = [
        (Milestone::Allocation, 2),
        (Milestone::Upload, 2),
        (Milestone::Launch, 1),
        (Milestone::Download, 1),
        (Milestone::Doorbell, 4),
        (Milestone::Rpc, 4),
        (packet, 30),
    ];
    let (milestone, most) = draw.pick(&milestones).clone();
    let nth = draw.magnitude(1, most) as u32;
    soon_after(draw, Moment { milestone, nth }, draw.work_time / 16)
}

fn in_a_connect(draw: &mut Draw<'_>, nth: u32) -> Trigger {
    let steps = ConnectStep::VARIANTS.iter().copied().map(Milestone::Step);
    let milestone = draw.pick(&Vec::from_iter(steps.chain([Milestone::Connected]))).clone();
    soon_after(draw, Moment { milestone, nth }, Span::millis(300))
}

fn in_a_recovery(draw: &mut Draw<'_>) -> Trigger {
    let milestone = Milestone::Rung(*draw.pick(Rung::VARIANTS));
    let nth = *draw.pick(&[1, 1, 1, 2]);
    soon_after(draw, Moment { milestone, nth }, Span::millis(500))
}

/// Shortly after another fault starts or ends, while the driver is dealing with it.
fn in_the_wake_of(draw: &mut Draw<'_>, fault: &ScheduledFault, policy: &Policy) -> Trigger {
    let end = match fault.effect {
        Effect::Apply { duration: Some(duration), .. } if draw.random.random_bool(0.3) => duration,
        _ => Span::ZERO,
    };
    let gap = draw.span(Span::micros(1), Span::from(policy.heartbeat_timeout()) * 2);
    Trigger { moment: fault.trigger.moment.clone(), delay: fault.trigger.delay + end + gap }
}

fn soon_after(draw: &mut Draw<'_>, moment: Moment, most: Span) -> Trigger {
    let at_once = draw.random.random_bool(0.4);
    let delay = if at_once { Span::ZERO } else { draw.span(most / 1000, most) };
    Trigger { moment: Some(moment), delay }
}
