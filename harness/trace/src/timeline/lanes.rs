//! What each kind of entry means for the picture. Kinds that are not named here are not drawn.

use egpusim_driver::State;
use egpusim_machine::records::{gpu, pcie, usb4};
use egpusim_sim::{Span, Time};
use egpusim_testbed::records as testbed;
use strum::VariantArray;

use super::{Bar, Canvas, Group, Lane, Timeline, Tone};
use crate::Entry;
use crate::records::TRAFFIC;

impl<C: Canvas> Timeline<C> {
    pub(super) fn draw_in_lane(&mut self, entry: &Entry) {
        let Some(kind) = entry.known() else { return };
        let software = || (lane(entry, Group::Software, kind.source), 0);
        let work = |start, label| {
            let start = Time::from_picos(start).min(entry.time);
            Bar { start, end: entry.time, label, tone: Tone::Busy }
        };
        match (kind, &entry.values[..]) {
            (testbed::FAULT_APPLIED, &[index]) => {
                let text = entry.text();
                let lane = lane(entry, Group::Faults, text.split(' ').next().unwrap_or_default());
                self.begin((lane, index), entry.time, text, Tone::Bad);
            }
            (testbed::FAULT_OVER, &[index]) => {
                let is_it = |key: &&(Lane, u64)| key.0.group == Group::Faults && key.1 == index;
                if let Some(key) = self.open.keys().find(is_it).cloned() {
                    self.close(&key, entry.time);
                }
            }
            (testbed::STATE, &[state, _]) => {
                self.begin(software(), entry.time, entry.text(), tone_of_state(state));
            }
            (testbed::WORKLOAD_STARTED, &[attempt]) => {
                self.begin(software(), entry.time, format!("attempt {attempt}"), Tone::Busy);
            }
            (testbed::WORKLOAD_FINISHED | testbed::WORKLOAD_FAILED, _) => {
                if let Some(bar) = self.open.get_mut(&software()) {
                    bar.label = format!("{} {}", bar.label, entry.text());
                    bar.tone =
                        if kind == testbed::WORKLOAD_FAILED { Tone::Bad } else { Tone::Good };
                }
                self.close(&software(), entry.time);
            }
            (gpu::COPY, &[_, _, start, bytes, _]) => {
                let bar = work(start, format!("{bytes} bytes"));
                self.canvas.bar(lane(entry, Group::Engines, &entry.text()), bar);
            }
            (gpu::KERNEL, &[_, start, ..]) => {
                self.canvas.bar(lane(entry, Group::Engines, "compute"), work(start, entry.text()));
            }
            (gpu::BUSY_QUEUE, &[depth]) => {
                self.curve(entry, Group::Queues, "channel", depth as f64)
            }
            (gpu::SAMPLE, &[millicelsius, milliwatts, _]) => {
                self.curve(entry, Group::Temperature, "die", millicelsius as f64 * 1e-3);
                self.curve(entry, Group::Power, "board", milliwatts as f64 * 1e-3);
            }
            (testbed::TEMPERATURE, &[millicelsius]) => {
                self.curve(entry, Group::Temperature, "die", millicelsius as f64 * 1e-3);
            }
            (TRAFFIC, &[picos, to_gpu, to_host]) => {
                self.traffic(entry.gpu, entry.time, Span::picos(picos), [to_gpu, to_host]);
            }
            _ => self.draw_link(entry),
        }
    }

    fn draw_link(&mut self, entry: &Entry) {
        let hop = |hop| if hop == 0 { "PCIe in tunnel" } else { "PCIe in slot" };
        let (name, label, tone) = match (entry.known(), &entry.values[..]) {
            (Some(usb4::LANES_UP), &[lanes, megabits]) => {
                let tone = if lanes > 1 { Tone::Good } else { Tone::Warn };
                ("USB4 cable", format!("×{lanes}, {} Gb/s", megabits as f64 / 1e3), tone)
            }
            (Some(usb4::LANES_DOWN), _) => ("USB4 cable", "down".into(), Tone::Off),
            (Some(usb4::TUNNEL_UP), _) => ("USB4 tunnel", "up".into(), Tone::Good),
            (Some(usb4::TUNNEL_DOWN), _) => ("USB4 tunnel", "down".into(), Tone::Off),
            (Some(pcie::LINK_UP), &[0, ..]) => (hop(0), "up".into(), Tone::Good),
            (Some(pcie::LINK_UP), &[number, generation, lanes]) => {
                (hop(number), format!("Gen{generation} ×{lanes}"), Tone::Good)
            }
            (Some(pcie::LINK_DOWN), &[number]) => (hop(number), "down".into(), Tone::Off),
            _ => return,
        };
        self.begin((lane(entry, Group::Link, name), 0), entry.time, label, tone);
    }

    fn curve(&mut self, entry: &Entry, group: Group, name: &str, value: f64) {
        self.canvas.point(lane(entry, group, name), entry.time, value);
    }
}

fn lane(entry: &Entry, group: Group, name: &str) -> Lane {
    Lane { gpu: entry.gpu, group, name: name.into() }
}

fn tone_of_state(number: u64) -> Tone {
    match State::VARIANTS.get(number as usize) {
        Some(State::Disconnected) => Tone::Off,
        Some(State::Connected) => Tone::Good,
        Some(State::Degraded | State::Recovering) => Tone::Warn,
        Some(State::Error | State::ForceDisconnect) => Tone::Bad,
        _ => Tone::Busy,
    }
}
