//! What an executor tells the model about a few warps of one block: the addresses that they use.
//!
//! Nothing is stored. A warp's first executions of each instruction are followed through a model of
//! L1, and later ones are looked at ever more rarely.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::atomics::Update;
use super::coalesce::{BANK_BYTES, Pattern, SECTOR_BYTES, interleaved};
use super::l2::lost_share;
use super::plan::{AccessPlan, Plan};
use super::site::{Footprint, Repeats, Reuse, Site};
use crate::ir::{Lanes, Op, Space, lanes_of};

/// So many executions of an instruction by a warp go through the model of L1.
const FOLLOWED: u32 = 8;
/// The same for a warp that is watched alone, when a crew elsewhere shows more.
const GLANCED: u32 = 3;
const MOST_UPDATES: usize = 1024;
/// A line that is used again within so many accesses pushes no other towards eviction.
const RECENT: u32 = 8;

// Measured on an H100.
/// L1 looks up four lines a cycle, if they fall in different sets.
const ORDERED_TAGS_PER_CYCLE: f64 = 4.0;
const SCATTERED_TAGS_PER_CYCLE: f64 = 3.2;
const SECOND_LINE_CYCLES: f64 = 1.3;
/// Stores that cover more lines than this do not merge with the warp's next.
const MERGING_LINES: f64 = 4.0;
/// L2 updates a run of sectors faster than so many single ones.
const RUN_UPDATE_SHARE: f64 = 0.82;
/// L1 starts to lose lines when the first share of it has passed, and keeps none after the second.
const L1_KEEPS: f64 = 0.9;
const L1_LOSES: f64 = 2.0;
/// Fitted: warps drift apart, so that not all of them need their room in L2 at once.
const L2_DRIFT: f64 = 0.7;
/// A floating-point atomic in shared memory is a loop in which one lane for each bank succeeds.
const PASSES_PER_ROUND: f64 = 3.7;
/// The rounds that each other warp of the block adds, if all want one address.
const CONTENTION: f64 = 0.7;

/// How much of the caches one warp can count on, in lines.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub l1: f64,
    pub l2: f64,
}

impl Room {
    /// The chances that L1 and L2 have dropped a line, after the warp has used so many others.
    fn losses(self, lines: f64) -> (f64, f64) {
        let evicted = ((lines / self.l1 - L1_KEEPS) / (L1_LOSES - L1_KEEPS)).clamp(0.0, 1.0);
        (evicted, evicted.min(lost_share(lines / self.l2 * L2_DRIFT)))
    }
}

/// One warp's executions of one instruction.
#[derive(Clone, Copy, Debug, Default)]
struct Course {
    count: u32,
    /// The count at the last look.
    looked: u32,
    /// Sixteen bits from the addresses of each of its last four executions.
    recent: u64,
    /// Those of its first four, and the warp's clock when it last had them.
    opening: (u64, u32),
    /// Once it has come back there, the chances that L1 and L2 have dropped the data.
    losses: Option<(f64, f64)>,
}

#[derive(Clone, Copy, Debug)]
struct Line {
    sectors: u8,
    /// When it was last used, and each sector fetched. Clocks count a warp's global accesses.
    used: u32,
    fetched: [u32; 4],
}

/// What a block's turn has shown.
#[derive(Debug, Default)]
pub struct Findings {
    pub(super) sites: Vec<Site>,
    pub(super) updates: Vec<Update>,
}

#[derive(Debug)]
pub struct Trace {
    plan: Arc<Plan>,
    serial: u64,
    /// A bit for each warp that is watched.
    watched: u32,
    warps: usize,
    room: Room,
    /// For each of the plan's accesses, its place among the sites, plus one.
    slots: Vec<u32>,
    sites: Vec<Site>,
    /// For each site, and then each watched warp.
    courses: Vec<Course>,
    updates: Vec<Update>,
    clocks: [u32; 32],
    /// By number, and whether it is written.
    lines: FxHashMap<(u64, bool), Line>,
    /// Accesses that were followed, and how many lines each brought in or refreshed.
    followed: f64,
    rate: f64,
    pub(super) is_brief: bool,
    /// The global addresses that any warp has loaded from, while the grid wants to know.
    pub reads: Option<Vec<Range<u64>>>,
}

impl Trace {
    pub(super) fn new(
        plan: Arc<Plan>,
        serial: u64,
        watched: u32,
        warps: usize,
        room: Room,
    ) -> Self {
        Self {
            slots: vec![0; if watched == 0 { 0 } else { plan.accesses.len() }],
            plan,
            serial,
            watched,
            warps,
            room,
            sites: Vec::new(),
            courses: Vec::new(),
            updates: Vec::new(),
            clocks: [0; _],
            lines: FxHashMap::default(),
            followed: 0.0,
            rate: 0.0,
            is_brief: false,
            reads: None,
        }
    }

    /// The warps that must report their accesses. The others may run unobserved.
    #[inline]
    pub fn watched(&self) -> u32 {
        if self.reads.is_some() { u32::MAX } else { self.watched }
    }

    /// Takes an access that has been made. A generic one has the space of its first lane.
    #[inline]
    pub fn access(&mut self, warp: usize, pc: u32, space: Space, mask: u32, addresses: &Lanes) {
        if self.watched() >> warp & 1 != 0 {
            self.note(warp, self.plan.access_at[pc as usize], space, mask, addresses);
        }
    }

    /// Gives what has been seen since the last call.
    pub fn take_findings(&mut self) -> Findings {
        let sites =
            self.sites.iter_mut().filter(|site| site.repeats.executions > 0.0).map(|site| {
                let fresh = Site::new(site.access, site.space, site.span.clone(), self.serial);
                std::mem::replace(site, fresh)
            });
        Findings { sites: sites.collect(), updates: std::mem::take(&mut self.updates) }
    }

    fn note(&mut self, warp: usize, index: u32, space: Space, mask: u32, addresses: &Lanes) {
        let Some(&access) = self.plan.accesses.get(index as usize) else { return };
        if let (Some(reads), Space::Global, Op::Load(_)) = (&mut self.reads, space, access.op) {
            reads.extend(Pattern::new(addresses, mask, access.bytes).ranges());
        }
        if self.watched >> warp & 1 == 0 || space == Space::Param {
            return;
        }
        let (first, crew) = (addresses[mask.trailing_zeros() as usize], self.crew());
        if self.slots[index as usize] == 0 {
            self.sites.push(Site::new(index, space, first..first, self.serial));
            self.courses.resize(self.sites.len() * crew, Course::default());
            self.slots[index as usize] = self.sites.len() as u32;
        }
        let slot = self.slots[index as usize] as usize - 1;
        if self.sites[slot].space != space {
            return;
        }
        self.clocks[warp] += u32::from(space == Space::Global);
        let (now, rate) = (self.clocks[warp], self.rate);
        let rank = (self.watched & ((1 << warp) - 1)).count_ones() as usize;
        let course = &mut self.courses[slot * crew + rank];
        course.count += 1;
        let last = addresses[mask.ilog2() as usize];
        let ends = first.wrapping_add(last << 24);
        course.recent = course.recent << 16 | ends.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        if course.count == 4 {
            course.opening = (course.recent, now);
        } else if course.count > 4 && course.recent == course.opening.0 {
            course.losses = Some(self.room.losses(f64::from(now - course.opening.1) * rate));
            course.opening.1 = now;
        }
        let (repeated, (evicted, lost)) =
            course.losses.map_or((0.0, (0.0, 0.0)), |losses| (1.0, losses));
        let warps = f64::from(course.count == 1);
        self.sites[slot]
            .repeats
            .add(&Repeats { executions: 1.0, warps, repeated, evicted, lost }, 1.0);
        // Odd steps keep the looks from falling in with a loop's period.
        let step = course.count - course.looked;
        // A warp that reads one word at a time takes longer to show a pattern.
        let most = match (self.is_brief, first == last) {
            (_, true) => 4 * FOLLOWED,
            (true, _) => GLANCED,
            _ => FOLLOWED,
        };
        let is_followed = course.count <= most && course.losses.is_none();
        if !is_followed && step < (course.looked / if self.is_brief { 1 } else { 3 }) | 1 {
            self.sites[slot].cover(&(first..first));
            return;
        }
        course.looked = course.count;
        let losses = course.losses;
        let mut pattern = match space {
            Space::Local => Pattern::new(&interleaved(addresses), mask, BANK_BYTES as u32),
            _ => Pattern::new(addresses, mask, access.bytes),
        };
        self.sites[slot].cover(&if space == Space::Local { first..first } else { pattern.span() });
        let mut footprint = self.footprint(&access, space, &mut pattern);
        if space == Space::Global {
            if let Op::Atomic(..) = access.op {
                footprint.updates = self.list_updates(index, &access, &pattern, step.into());
            }
            // Scattered lanes are no likelier to hit for the executions that were skipped.
            if is_followed || footprint.scattered > 0.0 && !self.is_brief && losses.is_none() {
                let reuse = self.follow(warp, access.op, &pattern, footprint.lines);
                // Warps that are watched together show what a block's warps share.
                self.sites[slot].reuse.add(&reuse, (crew * crew) as f64 * f64::from(step));
            }
        }
        self.sites[slot].footprint.add(&footprint, step.into());
    }

    fn crew(&self) -> usize {
        self.watched.count_ones() as usize
    }

    fn footprint(&self, access: &AccessPlan, space: Space, pattern: &mut Pattern) -> Footprint {
        let mut it = Footprint { executions: 1.0, ..Footprint::default() };
        match (space, access.op) {
            (Space::Shared, Op::Atomic(..)) if access.is_float || access.bytes > 4 => {
                let depth = f64::from(pattern.depth());
                let clash = (depth - 1.0) / (depth + 2.0);
                let others = (self.warps - 1) as f64 * CONTENTION * clash * clash;
                it.rounds = f64::from(pattern.passes(false)) * (1.0 + others);
                it.passes = it.rounds * PASSES_PER_ROUND;
            }
            (Space::Shared, Op::Atomic(..)) => {
                it.passes = pattern.passes(access.is_combined).into()
            }
            (Space::Shared, _) => {
                let is_one = access.merged == 1 || pattern.widen(access.merged);
                it.passes = (pattern.passes(true) * if is_one { 1 } else { access.merged }).into();
            }
            // Constants come one address at a time.
            (Space::Const, _) => it.passes = pattern.distinct() as f64,
            _ => {
                pattern.for_each_request(|request| {
                    it.lines += 1.0;
                    it.sectors += f64::from(request.sectors.count_ones());
                    it.partial += f64::from(request.partial);
                });
                it.bytes = (pattern.distinct() * pattern.bytes) as f64;
                it.scattered = f64::from(!pattern.is_ordered && it.lines > 4.0);
                let is_random = it.scattered > 0.0 && space == Space::Global;
                let tags =
                    if is_random { SCATTERED_TAGS_PER_CYCLE } else { ORDERED_TAGS_PER_CYCLE };
                let lookups = it.lines.min(SECOND_LINE_CYCLES + it.lines / tags);
                it.passes = f64::from(pattern.passes(true)).max(lookups);
            }
        }
        it.conflicts = (it.passes - f64::from(pattern.least_passes())).max(0.0);
        if space == Space::Local {
            let word = it;
            it.add(&word, f64::from(access.bytes.div_ceil(BANK_BYTES as u32) - 1));
            it.executions = 1.0;
        }
        it
    }

    /// Gives how many there are.
    fn list_updates(
        &mut self,
        index: u32,
        access: &AccessPlan,
        pattern: &Pattern,
        weight: f64,
    ) -> f64 {
        let mut total = 0.0;
        for (sector, depth) in pattern.sectors() {
            let is_run = pattern.is_dense && pattern.distinct() * pattern.bytes > SECTOR_BYTES;
            let count = if access.is_combined { 1.0 } else { f64::from(depth) };
            let count = count * if is_run { RUN_UPDATE_SHARE } else { 1.0 };
            total += count;
            if self.updates.len() < MOST_UPDATES {
                let (address, block) = (sector * SECTOR_BYTES, self.serial);
                self.updates.push(Update { address, block, access: index, count, weight });
            }
        }
        total
    }

    fn follow(&mut self, warp: usize, op: Op, pattern: &Pattern, lines: f64) -> Reuse {
        let mut it = Reuse { executions: 1.0, ..Reuse::default() };
        let (now, mut stale) = (self.clocks[warp], 0.0);
        let (rate, may_merge) = (self.rate, !op.only_reads() && lines <= MERGING_LINES);
        pattern.for_each_request(|request| {
            let fresh = Line { sectors: 0, used: now, fetched: [0; 4] };
            let line = self.lines.entry((request.line, !op.only_reads())).or_insert(fresh);
            let bursts = |sectors: u8| (sectors | sectors >> 1) & 0b0101;
            let (new, old) = (request.sectors & !line.sectors, request.sectors & line.sectors);
            it.sectors += f64::from(request.sectors.count_ones());
            it.new_sectors += f64::from(new.count_ones());
            it.new_bursts += f64::from((bursts(new) & !bursts(line.sectors)).count_ones());
            it.new_lines += f64::from(line.sectors == 0);
            if old != 0 {
                let distance = f64::from(now.abs_diff(line.used)) * rate;
                let (evicted, lost) = self.room.losses(distance.max(lines));
                it.evicted += evicted * f64::from(old.count_ones());
                it.lost += lost * f64::from(old.count_ones());
                it.waits = it.waits.max(evicted);
            }
            for sector in lanes_of(request.sectors.into()) {
                if new >> sector & 1 != 0 {
                    line.fetched[sector] = now;
                }
                let age = now.wrapping_sub(line.fetched[sector]);
                it.merged += f64::from(may_merge && (1..=RECENT).contains(&age));
                // Warps go side by side, so another that asked at the same point is still waiting.
                if line.fetched[sector] == now {
                    it.waits = 1.0;
                }
            }
            stale += f64::from(now > line.used + RECENT);
            (line.sectors, line.used) = (line.sectors | new, now);
        });
        self.followed += 1.0;
        self.rate += (it.new_lines + stale - self.rate) / self.followed;
        it
    }
}
