//! Runs Python with tinygrad's own NVIDIA driver, on a machine in this process.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use egpusim_scenario::Scenario;
use egpusim_serve::bus::{Address, Launcher, Server};
use egpusim_serve::control::Control;
use egpusim_serve::session::Tallier;
use egpusim_trace::Outputs;

use crate::{Ended, Error, Program, Run};

const ANY_PORT: Address = Address::Tcp(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0));

/// Runs a program to its end, and judges it. In a sweep's trial it may give up.
pub fn run(
    program: &Program,
    scenario: &Scenario,
    outputs: &Outputs,
    control: Option<Control>,
    is_trial: bool,
) -> Result<Run, Error> {
    let launcher = Launcher::new()?;
    // A signal to us ends the program, and so the run.
    let server = Server::start(ANY_PORT, scenario, outputs, control, Default::default())?;
    let tallier = Rc::new(RefCell::new(Tallier::default()));
    server.rig().trace().attach(tallier.clone());
    let mut command = launcher.command(&program.words, &server.address)?;
    let mut child = program.spawn(&mut command, scenario.expect.output.as_deref())?;
    server.serve(|| child.is_over());
    let ended = child.wait()?;
    let tally = tallier.borrow().tally(server.rig().now());
    let report = server.finish(ended.to_judge(is_trial))?;
    Ok(Run { report, ended, tallies: vec![tally], unrepeatable: Vec::new() })
}

/// Runs a program on a server that is running already, and that gives the verdict.
pub fn connect(program: &Program, server: &Address) -> Result<Ended, Error> {
    let launcher = Launcher::new()?;
    Ok(program.spawn(&mut launcher.command(&program.words, server)?, None)?.wait()?)
}
