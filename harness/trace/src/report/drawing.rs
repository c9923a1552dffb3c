//! A timeline that fits in a page however long the run: a lane that fills up gets coarser.

use std::collections::BTreeMap;

use egpusim_sim::Time;
use serde_json::{Value, json};

use crate::timeline::{Bar, Canvas, Lane};

const MOST_LANES: usize = 256;
const MOST_IN_A_LANE: usize = 16_000;
const LONGEST_LABEL: usize = 200;

#[derive(Default)]
pub struct Drawing(BTreeMap<Lane, Marks>);

#[derive(Default)]
struct Marks {
    /// Each with how many it stands for.
    bars: Vec<(Bar, u64)>,
    points: Vec<(Time, f64)>,
    /// Marks within one stretch of 2^`grain` picoseconds have been merged.
    grain: u32,
}

impl Drawing {
    pub fn to_json(&self) -> Value {
        self.0.iter().map(|(lane, marks)| marks.to_json(lane)).collect()
    }

    fn add(&mut self, lane: Lane, add: impl FnOnce(&mut Marks)) {
        if self.0.len() < MOST_LANES || self.0.contains_key(&lane) {
            let marks = self.0.entry(lane).or_default();
            add(marks);
            if marks.len() > MOST_IN_A_LANE {
                marks.thin();
            }
        }
    }
}

impl Canvas for Drawing {
    fn bar(&mut self, lane: Lane, mut bar: Bar) {
        bar.label.truncate(bar.label.floor_char_boundary(LONGEST_LABEL));
        self.add(lane, |marks| marks.bars.push((bar, 1)));
    }

    fn point(&mut self, lane: Lane, time: Time, value: f64) {
        self.add(lane, |marks| marks.points.push((time, value)));
    }
}

impl Marks {
    fn len(&self) -> usize {
        self.bars.len() + self.points.len()
    }

    fn thin(&mut self) {
        loop {
            self.merge();
            if self.len() <= MOST_IN_A_LANE / 2 {
                return;
            }
            self.grain += 1;
        }
    }

    fn merge(&mut self) {
        let stretch = |time: Time| time.as_picos().unbounded_shr(self.grain);
        self.bars.dedup_by(|(next, more), (bar, count)| {
            let together = stretch(bar.start) == stretch(next.end);
            if together {
                (bar.end, bar.tone) = (bar.end.max(next.end), bar.tone.max(next.tone));
                *count += *more;
            }
            together
        });
        let stretches = self.points.chunk_by(|a, b| stretch(a.0) == stretch(b.0));
        self.points = stretches.flat_map(outline).collect();
    }

    fn to_json(&self, lane: &Lane) -> Value {
        let bars = self.bars.iter().map(|(bar, count)| {
            let label = if *count == 1 { bar.label.clone() } else { format!("{count} in a row") };
            json!([nanos(bar.start), nanos(bar.end), label, bar.tone])
        });
        let points =
            self.points.iter().map(|&(time, value)| (nanos(time), (value * 1e3).round() / 1e3));
        json!({
            "gpu": lane.gpu,
            "group": lane.group,
            "name": lane.name,
            "unit": lane.group.unit(),
            "bars": Vec::from_iter(bars),
            "points": Vec::from_iter(points),
        })
    }
}

/// The lowest, highest and last points, so that no peak is lost.
fn outline(points: &[(Time, f64)]) -> impl Iterator<Item = (Time, f64)> {
    let by_value = |a: &usize, b: &usize| points[*a].1.total_cmp(&points[*b].1);
    let all = || 0..points.len();
    let kept = [all().min_by(by_value), all().max_by(by_value), all().next_back()];
    all().filter(move |&index| kept.contains(&Some(index))).map(|index| points[index])
}

pub fn nanos(time: Time) -> u64 {
    time.elapsed().as_nanos()
}
