//! `connect`, `disconnect` and `reset`.

use egpusim_admin::{Device, Settings, state_text};
use egpusim_driver::{Cause, Rung, State};
use egpusim_serve::daemon::Home;
use serde_json::json;

use crate::failure::{Exit, Failure, Result};
use crate::machine::{Machine, NOT_CONNECTED, describe};
use crate::output::GOOD;
use crate::{Session, info};

pub fn connect(session: &Session) -> Result {
    let (out, home) = (&session.out, Home::find()?);
    let find = || Machine::find(session).map_err(|it| it.turning(Exit::Device, Exit::Connect));
    let machine = match find()? {
        Some(machine) => machine,
        None => {
            Settings::load(home.path())?;
            egpusim_serve::daemon::start_default(&home)?;
            find()?
                .ok_or(Failure::new(Exit::Initialisation, "the machine stopped as it started"))?
        }
    };
    tracing::info!("connect: device {}", machine.index);
    let failed = |cause| failure(Exit::Connect, "connect", &machine, cause);
    machine.block_on(machine.gpu.connect()).map_err(failed)?;
    let status = machine.gpu.status();
    let lost = || failed(status.error.unwrap_or(Cause::DeviceNotFound));
    let device = Device::on(&machine.gpu).ok_or_else(lost)?;
    let json = json!({ "state": state_text(status.state), "gpu": info::to_json(&device) });
    let Device { name, connection, megabits_per_second: rate, .. } = device;
    let connected = out.paint(GOOD, "Connected:");
    out.either(&json, format!("{connected} {name}, {connection}, {rate} Mbps"))
}

pub fn disconnect(session: &Session) -> Result {
    let Session { options, out } = session;
    let json = json!({ "state": state_text(State::Disconnected), "forced": options.force });
    let Some(machine) = Machine::find(session)? else {
        return out.either(&json, "No eGPU is connected.");
    };
    let (gpu, how) = (&machine.gpu, if options.force { "by force" } else { "safely" });
    let text = match gpu.status().state {
        State::Disconnected => "No eGPU is connected.".into(),
        _ => out.paint(GOOD, format!("Disconnected {how}.")),
    };
    tracing::info!("disconnect: device {}, {how}", machine.index);
    // Even a GPU that is already disconnected is asked, so that it stops waiting for its cable.
    let result = if options.force {
        machine.block_on(gpu.force_disconnect_because("the user forced a disconnect"))
    } else {
        machine.block_on(gpu.disconnect())
    };
    result.map_err(|cause| failure(Exit::Disconnect, "disconnect safely", &machine, cause))?;
    out.either(&json, text)
}

pub fn reset(session: &Session) -> Result {
    let Session { options, out } = session;
    let (rung, kind) =
        if options.force { (Rung::HardReset, "hard") } else { (Rung::SoftReset, "link") };
    let machine = Machine::find(session)?.ok_or(Failure::new(Exit::Device, NOT_CONNECTED))?;
    tracing::info!("reset: device {}, {kind}", machine.index);
    let reset = machine.block_on(egpusim_admin::reset(&machine.gpu, rung));
    reset.map_err(|cause| failure(Exit::Device, "reset", &machine, cause))?;
    let json = json!({ "state": state_text(machine.gpu.status().state), "reset": kind });
    out.either(&json, out.paint(GOOD, format!("The {kind} reset is complete.")))
}

fn failure(exit: Exit, action: &str, machine: &Machine, cause: Cause) -> Failure {
    let mut message = format!("cannot {action}: {}", describe(cause));
    if let Some(root) = machine.gpu.status().error.filter(|&root| root != cause) {
        message += &format!(" ({})", describe(root));
    }
    tracing::error!("{message}");
    Failure::new(exit, message)
}
