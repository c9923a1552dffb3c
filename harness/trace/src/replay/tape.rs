//! A trace that moves on for as long as a replay agrees with it.

use std::collections::VecDeque;
use std::rc::Rc;

use egpusim_sim::{Kind, Time};

use super::{Comparison, Divergence, Side, older};
use crate::record::Sink;
use crate::{Ending, Entry, Error, Reader};

/// How many entries are shown before a divergence.
const CONTEXT: usize = 5;

pub struct Tape {
    trace: Reader,
    wanted: Box<dyn Fn(&Entry) -> bool>,
    last_kind: Option<&'static Kind>,
    head: Option<Rc<Entry>>,
    recent: VecDeque<Rc<Entry>>,
    agreed: u64,
    is_cut: bool,
    divergence: Option<Divergence>,
    failure: Option<Error>,
}

impl Tape {
    /// The entries that `wanted` accepts.
    pub fn new(trace: Reader, wanted: impl Fn(&Entry) -> bool + 'static) -> Self {
        Self::until(trace, None, wanted)
    }

    /// As [`Self::new`], with nothing after the first wanted entry of `last_kind`.
    pub fn until(
        trace: Reader,
        last_kind: Option<&'static Kind>,
        wanted: impl Fn(&Entry) -> bool + 'static,
    ) -> Self {
        let (wanted, recent) = (Box::new(wanted), VecDeque::new());
        let (head, divergence, failure) = (None, None, None);
        let mut tape = Self {
            trace,
            wanted,
            last_kind,
            head,
            recent,
            agreed: 0,
            is_cut: false,
            divergence,
            failure,
        };
        tape.load();
        tape
    }

    /// The entry that must come next. `None` once the replay is over, for whatever reason.
    pub fn head(&self) -> Option<Rc<Entry>> {
        self.head.clone()
    }

    /// Counts the head as agreed.
    pub fn pass(&mut self) {
        let Some(entry) = self.head.take() else { return };
        if !self.last_kind.is_some_and(|kind| entry.is(kind)) {
            self.load();
        }
        self.agreed += 1;
        if self.recent.len() == CONTEXT {
            self.recent.pop_front();
        }
        self.recent.push_back(entry);
    }

    pub fn compare(&mut self, entry: &Entry) {
        if !(self.wanted)(entry) {
            return;
        }
        match &self.head {
            Some(head) if self.accepts(head, entry) => self.pass(),
            Some(_) => self.diverge(Side::Entry(entry.clone())),
            None if self.trace.ending() == Some(Ending::Whole) => {
                self.part(Side::Said("nothing more".into()), Side::Entry(entry.clone()));
            }
            None => {}
        }
    }

    fn accepts(&self, recorded: &Entry, today: &Entry) -> bool {
        recorded.agrees_with(today)
            || older::is_older(self.trace.inputs())
                && (recorded.time, recorded.gpu) == (today.time, today.gpu)
                && older::differs_by_gains(recorded, today)
    }

    pub fn diverge(&mut self, instead: Side) {
        if let Some(head) = self.head.take() {
            self.part(Side::Entry(Rc::unwrap_or_clone(head)), instead);
        }
    }

    /// Compares no more, because the other side was cut off.
    pub fn cut(&mut self) {
        (self.head, self.is_cut) = (None, true);
    }

    /// Reads the rest too, so that a damaged trace is never called sound.
    pub fn finish(&mut self) -> Result<Comparison, Error> {
        self.diverge(Side::Said("nothing more".into()));
        if let Some(error) = self.failure.take().or_else(|| self.trace.find_map(Result::err)) {
            return Err(error);
        }
        Ok(Comparison {
            agreed: self.agreed,
            until: self.recent.back().map_or(Time::ZERO, |entry| entry.time),
            cut_off: self.is_cut || self.trace.ending() != Some(Ending::Whole),
            divergence: self.divergence.take(),
            verdict: self.trace.verdict().cloned(),
        })
    }

    fn part(&mut self, recorded: Side, instead: Side) {
        let before = || self.recent.iter().map(|entry| Entry::clone(entry)).collect();
        self.divergence.get_or_insert_with(|| Divergence { before: before(), recorded, instead });
    }

    fn load(&mut self) {
        match self.trace.find(|item| item.as_ref().map_or(true, &self.wanted)) {
            Some(Ok(entry)) => self.head = Some(Rc::new(entry)),
            Some(Err(error)) => self.failure = Some(error),
            None => {}
        }
    }
}

impl Sink for Tape {
    fn put(&mut self, entry: &Entry) {
        self.compare(entry);
    }
}
