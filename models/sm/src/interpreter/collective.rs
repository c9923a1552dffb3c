//! Instructions for which the lanes of a warp meet: shuffles, votes, matches and reductions.
//!
//! Lanes that do not take part read as zero; PTX leaves their values undefined.

use smallvec::SmallVec;

use super::warp::Group;
use super::{Cursor, Wait, matrix};
use crate::ir::{Collective, Instr, LANES, Lanes, Op, ShuffleMode, Ty, VoteMode, lanes_of};
use crate::math::atomic_update;

pub type Values = SmallVec<[Lanes; 4]>;

impl<'a> Cursor<'a, '_> {
    fn instruction(&self, group: Group) -> &'a Instr {
        &self.setup.kernel.code[group.pc as usize]
    }

    /// The lanes that a group names in its member masks.
    pub fn members(&mut self, group: Group) -> u32 {
        self.focus(group.frame);
        self.members_in_focus(group)
    }

    pub fn members_in_focus(&self, group: Group) -> u32 {
        let masks = self.lanes(*self.instruction(group).sources.last().expect("a member mask"));
        lanes_of(group.mask).fold(0, |members, lane| members | masks[lane] as u32)
    }

    /// Brings a group to a collective. Returns whether it has executed it and can simply go on.
    pub fn meet(&mut self, group: Group) -> bool {
        let missing = if self.warp.groups.is_empty() {
            0
        } else {
            self.members_in_focus(group) & self.warp.live_lanes()
        };
        if missing == 0 {
            self.perform(&[group]);
            return true;
        }
        if self.partners(group).1 == 0 {
            self.release_members(group);
        } else {
            self.warp.add(Group { wait: Wait::Members, ..group });
        }
        false
    }

    /// The waiting lanes that a group needs, directly or not, and the lanes that are still missing.
    /// They may wait at another copy of the same instruction.
    fn partners(&mut self, group: Group) -> (u32, u32) {
        let kind = |instr: &Instr| (instr.op, instr.ty, instr.sources.len());
        let (mut needed, mut found) = (self.members(group), 0);
        while let Some(&other) = self.warp.groups.iter().find(|&&other| {
            let wanted = other.wait == Wait::Members && other.mask & needed & !found != 0;
            wanted && kind(self.instruction(other)) == kind(self.instruction(group))
        }) {
            found |= other.mask;
            needed |= self.members(other);
        }
        (found, needed & self.warp.live_lanes() & !found)
    }

    /// Executes the collective for a group and those of its partners that are there.
    pub fn release_members(&mut self, group: Group) {
        let (found, _) = self.partners(group);
        let mut groups: SmallVec<[Group; 4]> =
            self.warp.groups.iter().copied().filter(|g| g.mask & found != 0).collect();
        self.warp.groups.retain(|other| other.mask & found == 0);
        groups.push(group);
        self.focus(groups[0].frame);
        self.perform(&groups);
        for group in groups {
            self.warp.add(Group { pc: group.pc + 1, wait: Wait::Interrupted, ..group });
        }
    }

    /// The first group's call must be in focus.
    pub fn perform(&mut self, groups: &[Group]) {
        let first = self.instruction(groups[0]);
        let Op::Collective(collective) = first.op else {
            unreachable!("{:?} is not collective", first.op)
        };
        let mut sources: Values = first.sources.iter().map(|&source| self.lanes(source)).collect();
        for &group in &groups[1..] {
            self.focus(group.frame);
            for (merged, &source) in sources.iter_mut().zip(&self.instruction(group).sources) {
                let values = self.lanes(source);
                for lane in lanes_of(group.mask) {
                    merged[lane] = values[lane];
                }
            }
        }
        let present = groups.iter().fold(0, |lanes, group| lanes | group.mask);
        for lane in lanes_of(!present) {
            for values in sources.iter_mut() {
                values[lane] = 0;
            }
        }
        let results = evaluate(collective, first.ty, &sources, present);
        for &group in groups {
            if groups.len() > 1 {
                self.focus(group.frame);
            }
            let instr = self.instruction(group);
            for (&reg, values) in instr.destinations.iter().zip(&results) {
                self.registers.write(reg, reg.class.ty(), group.mask, values);
            }
        }
        if let Some(shadow) = &mut self.block.shadow {
            shadow.synchronise_warp(self.warp.index);
        }
    }
}

fn evaluate(collective: Collective, ty: Ty, sources: &[Lanes], present: u32) -> Values {
    let a = &sources[0];
    let members = |lane: usize| sources[sources.len() - 1][lane] as u32 & present;
    let holding =
        |value| (0..LANES).fold(0, |lanes, lane| lanes | u32::from(a[lane] == value) << lane);
    let mut results = Values::new();
    match collective {
        Collective::Sync => {}
        Collective::Shuffle(mode) => {
            let from: [_; LANES] =
                std::array::from_fn(|lane| shuffle(mode, lane, sources[1][lane], sources[2][lane]));
            results.push(std::array::from_fn(|lane| a[from[lane].unwrap_or(lane)]));
            results.push(from.map(|from| from.is_some().into()));
        }
        Collective::Vote(mode) => {
            let ayes = holding(1);
            results
                .push(std::array::from_fn(|lane| vote(mode, ayes & members(lane), members(lane))));
        }
        Collective::Match { all } => {
            let same: [u32; LANES] = std::array::from_fn(|lane| holding(a[lane]) & members(lane));
            let agreed: Lanes = std::array::from_fn(|lane| (same[lane] == members(lane)).into());
            results.push(std::array::from_fn(|lane| {
                u64::from(same[lane]) * if all { agreed[lane] } else { 1 }
            }));
            results.push(agreed);
        }
        Collective::Reduce(op) => {
            let combine = |total, value| atomic_update(op, ty, false, [total, value, 0]);
            let mut last = (0, 0);
            results.push(std::array::from_fn(|lane| {
                if last.0 != members(lane) {
                    let total = lanes_of(members(lane)).map(|lane| a[lane]).reduce(combine);
                    last = (members(lane), total.unwrap_or(0));
                }
                last.1
            }));
        }
        Collective::Mma(mma) => return matrix::multiply(mma, ty, sources),
        Collective::Distribute { transpose } => return matrix::distribute(sources, transpose),
        Collective::Transpose => results.push(matrix::transpose(a)),
    }
    results
}

/// The lane to read, if it is in range. `control` has the clamp and the segment mask.
#[inline]
pub fn shuffle(mode: ShuffleMode, lane: usize, b: u64, control: u64) -> Option<usize> {
    let (lane, b) = (lane as i32, b as i32 & 31);
    let (clamp, segment) = (control as i32 & 31, (control >> 8) as i32 & 31);
    let limit = lane & segment | clamp & !segment;
    let from = match mode {
        ShuffleMode::Up => lane - b,
        ShuffleMode::Down => lane + b,
        ShuffleMode::Bfly => lane ^ b,
        ShuffleMode::Idx => lane & segment | b & !segment,
    };
    (if mode == ShuffleMode::Up { from >= limit } else { from <= limit }).then_some(from as usize)
}

fn vote(mode: VoteMode, ayes: u32, members: u32) -> u64 {
    match mode {
        VoteMode::All => (ayes == members).into(),
        VoteMode::Any => (ayes != 0).into(),
        VoteMode::Uni => (ayes == 0 || ayes == members).into(),
        VoteMode::Ballot => ayes.into(),
    }
}
