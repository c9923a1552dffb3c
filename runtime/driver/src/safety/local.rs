//! A supervisor, as users in the driver's own process reach it.

use std::rc::Rc;

use super::{Change, GpuInterface, Health, Reply, Request, Status, Supervisor};
use crate::gpu::{Card, Error, Limits};
use crate::link::{Enclosure, GpuFunction, Packets};
use crate::task::{Call, Signal};
use crate::{Cause, Policy, PortInterface};

impl Supervisor {
    fn post(&self, request: Request) -> Reply {
        let reply = Reply::default();
        self.requests.borrow_mut().push_back((request, reply.clone()));
        self.changed.notify();
        reply
    }
}

impl GpuInterface for Supervisor {
    fn ask(&self, request: Request) -> Call<'_, Result<(), Cause>> {
        Box::pin(async {
            let reply = self.post(request);
            self.changed.until(|| reply.take()).await
        })
    }

    fn card(&self) -> Result<Rc<Card>, Cause> {
        Ok(self.usable_card()?)
    }

    fn status(&self) -> Status {
        self.status.get()
    }

    fn is_settled(&self) -> bool {
        !self.status.get().busy && self.requests.borrow().is_empty()
    }

    fn changed(&self) -> &Signal {
        &self.changed
    }

    fn changes_after(&self, number: u64) -> Vec<Change> {
        let changes = self.changes.borrow();
        changes.range(changes.partition_point(|it| it.number <= number)..).cloned().collect()
    }

    fn health(&self) -> Health {
        self.health.get()
    }

    fn packets(&self) -> Call<'_, Packets> {
        Box::pin(self.link.packets())
    }

    fn enclosure(&self) -> Option<Enclosure> {
        self.enclosure.borrow().clone()
    }

    fn function(&self) -> Option<GpuFunction> {
        self.function.get()
    }

    fn policy(&self) -> Policy {
        self.policy.get()
    }

    fn set_policy(&self, policy: Policy) {
        if self.policy.replace(policy) != policy {
            if let Some(card) = &*self.card.borrow() {
                card.policy.set(policy);
            }
            self.post(Request::Review);
        }
    }

    fn limits(&self) -> Limits {
        self.limits.get()
    }

    fn set_limits(&self, limits: Limits) -> Call<'_, Result<(), Error>> {
        Box::pin(async move {
            if limits.performance_state > Some(Limits::SLOWEST_STATE) {
                return Err(Error::invalid("there is no such P-state"));
            }
            // A boot that is under way may already have been given the old ones.
            self.changed.until(|| self.is_settled().then_some(())).await;
            if let Ok(card) = self.usable_card() {
                card.set_limits(limits).await?;
            }
            self.limits.set(limits);
            Ok(())
        })
    }

    fn port(&self) -> &(dyn PortInterface + 'static) {
        &self.port
    }
}
