//! What one client has been told, and so what is news to it.

use std::rc::Rc;

use egpusim_driver::Gpu;
use egpusim_driver::gpu::Card;

use super::session::Session;
use crate::daemon::protocol::{BootView, GpuUpdate, Update, View};

pub struct Reporter(Vec<Told>);

#[derive(Clone, Default)]
struct Told {
    view: Option<View>,
    /// The boot that the client knows, until it has been told of its end.
    boot: Option<(u32, Rc<Card>)>,
}

impl Reporter {
    pub fn new(gpus: usize) -> Self {
        Self(vec![Told::default(); gpus])
    }

    /// The update that the client needs, if it needs one. It counts as told.
    pub fn news(&mut self, session: &Session) -> Option<Update> {
        let machine = &session.machine;
        let mut is_news = false;
        let gpus = self.0.iter_mut().zip(machine.driver.gpus()).map(|(told, gpu)| {
            let update = told.look(gpu);
            if told.view.as_ref() != Some(&update.view) {
                (told.view, is_news) = (Some(update.view.clone()), true);
            }
            update
        });
        let update = Update {
            time: machine.rig.now().elapsed().into(),
            awaits_calls: machine.awaits_calls,
            gpus: gpus.collect(),
            ended_spaces: session.take_ended_spaces(),
            answers: session.take_answers(),
        };
        (is_news || !update.ended_spaces.is_empty() || !update.answers.is_empty()).then_some(update)
    }
}

impl Told {
    fn look(&mut self, gpu: &Gpu) -> GpuUpdate {
        let (status, card) = (gpu.status(), gpu.card());
        let lost = self.boot.take_if(|(_, card)| card.check().is_err());
        if self.boot.is_none() {
            self.boot = card.clone().ok().map(|card| (status.boots, card));
        }
        let view = View {
            status,
            is_settled: gpu.is_settled(),
            usable: card.map(drop),
            boot: self.boot.as_ref().map(describe),
            health: gpu.health(),
            enclosure: gpu.enclosure(),
            function: gpu.function(),
            policy: gpu.policy(),
            limits: gpu.limits(),
        };
        GpuUpdate {
            view,
            changes: gpu.changes_after(self.view.as_ref().map_or(0, |old| old.status.changes)),
            lost: lost.as_ref().map(describe),
            counters: self.boot.as_ref().map(|(_, card)| card.counters()).unwrap_or_default(),
        }
    }
}

fn describe((number, card): &(u32, Rc<Card>)) -> BootView {
    BootView { number: *number, info: card.info(), xids: card.xids(), check: card.check() }
}
