//! `config`: checks a setting against the card, saves it, and gives it to the machine that is up.

mod change;
mod listing;

use std::fmt::Display;

use egpusim_admin::Settings;
use egpusim_driver::gpu::Info;
use egpusim_driver::{Gpu, Policy};
use egpusim_scenario::Scenario;
use egpusim_testbed::Rig;
use tracing::subscriber::NoSubscriber;

use crate::arguments::Action;
use crate::failure::{Exit, Failure, Result};
use crate::machine::Machine;
use crate::output::GOOD;
use crate::{Session, help};
use listing::Listing;

pub const KEYS_HELP: &str = "Keys for `config set`:
  thermal_limit       The temperature that disconnects the GPU, 1 to 150 °C
  auto_recovery       Whether a failure starts a recovery, 0 or 1
  data_integrity      Whether transfers are checksummed, 0 or 1
  heartbeat_interval  How often health is checked, 1 to 3600000 ms
  max_retries         How many recoveries are tried, 0 to 1000
  log_level           trace, debug, info, warn, error, fatal or off";

pub fn run(session: &Session, action: Option<Action>) -> Result {
    let (out, home) = (&session.out, egpusim_admin::log::home());
    let Some(action) = action else { return help::show(out, Some("config")) };
    let machine = Machine::find(session)?;
    let policy = machine.as_ref().map_or_else(Policy::default, |machine| machine.gpu.policy());
    let card = card(machine.as_ref())?;
    let change = match action {
        Action::Change(change) => Some(change),
        Action::Reset => None,
        Action::Show => {
            let settings = Settings::load(&home)?;
            let policy = if machine.is_some() { policy } else { settings.policy(policy) };
            let listing = Listing::new(&policy, &settings, &card);
            return out.either(&listing.to_json(), listing.to_text(out));
        }
    };
    let unsaved =
        |error| refusal(format!("cannot save the settings in {}: {error}", home.display()));
    let _lock = Settings::lock(&home).map_err(unsaved)?;
    let (settings, base, news) = match change {
        None => (Settings::default(), Settings::undo(policy), "the defaults are restored".into()),
        Some(change) => {
            let mut settings = Settings::load(&home)?;
            let news = change::apply(change, &mut settings, &card)?;
            (settings, policy, news)
        }
    };
    let policy = settings.policy(base);
    if let Some(machine) = &machine {
        set_limits(machine, &settings)?;
    }
    settings.save(&home).map_err(unsaved)?;
    if let Some(machine) = &machine {
        set_policy(machine, policy);
    }
    tracing::info!("config: {news}");
    let json = Listing::new(&policy, &settings, &card).to_json();
    out.either(&json, out.paint(GOOD, format!("Saved: {news}.")))
}

fn refusal(why: impl Display) -> Failure {
    Failure::new(Exit::Configuration, why)
}

/// The card that is connected, or else the one that `connect` would start.
fn card(machine: Option<&Machine>) -> Result<Info> {
    if let Some(Ok(card)) = machine.map(|machine| machine.gpu.card()) {
        return Ok(card.info());
    }
    // The log tells of the user's machine, and not of this passing one.
    let asked = tracing::subscriber::with_default(NoSubscriber::new(), || {
        Rig::new(&Scenario::default()).connect().gpu(0).card().map(|card| card.info())
    });
    asked.ok().ok_or(Failure::new(Exit::Unknown, "no card would start"))
}

fn set_limits(machine: &Machine, settings: &Settings) -> Result {
    let set = |gpu: &Gpu| machine.block_on(gpu.set_limits(settings.limits()));
    let all = machine.attached.driver().gpus().iter().try_for_each(set);
    all.map_err(|error| refusal(format!("the GPU did not take the settings: {error}")))
}

fn set_policy(machine: &Machine, policy: Policy) {
    for gpu in machine.attached.driver().gpus() {
        gpu.set_policy(policy);
    }
    machine.attached.keep_policies();
}
