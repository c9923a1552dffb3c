//! What each kind of entry means for the picture. Kinds that are not named here are not drawn.

use egpusim_driver::State;
use egpusim_sim::{Span, Time};
use strum::VariantArray;

use super::{Bar, Canvas, Group, Lane, Timeline, Tone};
use crate::Entry;

impl<C: Canvas> Timeline<C> {
    pub(super) fn draw_in_lane(&mut self, entry: &Entry) {
        match entry.kind.source.as_str() {
            _ if entry.kind.name.ends_with("-queue") => {
                let name = entry.kind.name.trim_end_matches("-queue").replace('-', " ");
                self.curve(entry, Group::Queues, &name, "depth", 1.0);
            }
            "fault" => self.draw_fault(entry),
            "usb4" | "pcie" => self.draw_link(entry),
            "driver" | "workload" => self.draw_software(entry),
            "gpu" | "testbed" => self.draw_gpu(entry),
            "host" => {
                if let ("traffic", &[picos, to_gpu, to_host]) = (&*entry.kind.name, &*entry.values)
                {
                    self.traffic(entry.gpu, entry.time, Span::picos(picos), [to_gpu, to_host]);
                }
            }
            _ => {}
        }
    }

    fn draw_fault(&mut self, entry: &Entry) {
        let index = entry.field("index").unwrap_or_default();
        match entry.kind.name.as_str() {
            "applied" => {
                let text = entry.text();
                let lane = lane(entry, Group::Faults, text.split(' ').next().unwrap_or_default());
                self.begin((lane, index), entry.time, text, Tone::Bad);
            }
            "over" => {
                let is_it = |key: &&(Lane, u64)| key.0.group == Group::Faults && key.1 == index;
                if let Some(key) = self.open.keys().find(is_it).cloned() {
                    self.close(&key, entry.time);
                }
            }
            _ => {}
        }
    }

    fn draw_link(&mut self, entry: &Entry) {
        let field = |name| entry.field(name).unwrap_or_default();
        let pcie = if field("hop") == 0 { "PCIe in tunnel" } else { "PCIe in slot" };
        let (name, label, tone) = match entry.kind.name.as_str() {
            "lanes-up" => {
                let (lanes, gigabits) = (field("lanes"), field("megabits-per-second") as f64 / 1e3);
                let tone = if lanes > 1 { Tone::Good } else { Tone::Warn };
                ("USB4 cable", format!("×{lanes}, {gigabits} Gb/s"), tone)
            }
            "lanes-down" => ("USB4 cable", "down".into(), Tone::Off),
            "tunnel-up" => ("USB4 tunnel", "up".into(), Tone::Good),
            "tunnel-down" => ("USB4 tunnel", "down".into(), Tone::Off),
            "link-up" if field("hop") == 0 => (pcie, "up".into(), Tone::Good),
            "link-up" => {
                (pcie, format!("Gen{} ×{}", field("generation"), field("lanes")), Tone::Good)
            }
            "link-down" => (pcie, "down".into(), Tone::Off),
            _ => return,
        };
        self.begin((lane(entry, Group::Link, name), 0), entry.time, label, tone);
    }

    fn draw_software(&mut self, entry: &Entry) {
        let key = (lane(entry, Group::Software, &entry.kind.source), 0);
        let field = |name| entry.field(name).unwrap_or_default();
        match entry.kind.name.as_str() {
            "state" => self.begin(key, entry.time, entry.text(), tone_of_state(field("state"))),
            "started" => {
                self.begin(key, entry.time, format!("attempt {}", field("attempt")), Tone::Busy);
            }
            name @ ("finished" | "failed") => {
                if let Some(bar) = self.open.get_mut(&key) {
                    bar.label = format!("{} {}", bar.label, entry.text());
                    bar.tone = if name == "finished" { Tone::Good } else { Tone::Bad };
                }
                self.close(&key, entry.time);
            }
            _ => {}
        }
    }

    fn draw_gpu(&mut self, entry: &Entry) {
        let field = |name| entry.field(name).unwrap_or_default();
        let work = |label| {
            let start = Time::from_picos(field("start")).min(entry.time);
            Bar { start, end: entry.time, label, tone: Tone::Busy }
        };
        match entry.kind.name.as_str() {
            "copy" => {
                let bar = work(format!("{} bytes", field("bytes")));
                self.canvas.bar(lane(entry, Group::Engines, &entry.text()), bar);
            }
            "kernel" => self.canvas.bar(lane(entry, Group::Engines, "compute"), work(entry.text())),
            "sample" | "temperature" => {
                self.curve(entry, Group::Temperature, "die", "millicelsius", 1e-3);
                self.curve(entry, Group::Power, "board", "milliwatts", 1e-3);
            }
            _ => {}
        }
    }

    fn curve(&mut self, entry: &Entry, group: Group, name: &str, field: &str, scale: f64) {
        if let Some(value) = entry.field(field) {
            self.canvas.point(lane(entry, group, name), entry.time, value as f64 * scale);
        }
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
