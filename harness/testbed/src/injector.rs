//! Applies a scenario's faults to the machine, each at its time or moment.

use egpusim_driver::State;
use egpusim_machine::{Fault, FaultId, Machine, Probe, WatchId};
use egpusim_scenario::{Effect, Milestone, Moment, ScheduledFault};
use egpusim_sim::{EventQueue, Kind, Level, Span, Time, Trace};
use egpusim_spec::port::PortId;

const APPLIED: Kind = Kind::new("fault", "applied", Level::Notable, &["index"]);
const FIRED: Kind = Kind::new("fault", "fired", Level::Activity, &["index"]);
/// A fault has been lifted, used up or cleared by a reset.
const OVER: Kind = Kind::new("fault", "over", Level::Wire, &["index"]);
const LIFTED: Kind = Kind::new("fault", "lifted", Level::Notable, &["index"]);

/// What the driver and the hardware were doing when a fault was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Circumstance {
    pub driver: State,
    pub hardware: Hardware,
}

/// The state of one GPU's hardware, in outline.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Hardware {
    /// No PCIe path leads to the GPU.
    Unreachable,
    /// The GPU is on the bus, with no channel.
    Cold,
    Idle,
    Working,
}

pub struct Injector {
    /// The state that each GPU's driver last logged.
    pub driver_states: Vec<State>,
    pub faults: Vec<Planned>,
    agenda: EventQueue<(usize, Action)>,
    /// Whether each GPU's workload has started.
    started: Vec<bool>,
    /// When a fault was last applied, first felt or lifted.
    pub last_change: Time,
    trace: Trace,
    /// The faults in force, by index. Kept only for a recorder.
    in_force: Vec<(usize, FaultId)>,
}

/// A scheduled fault, and what has become of it.
pub struct Planned {
    pub scheduled: ScheduledFault,
    /// When it first touched anything.
    pub fired_at: Option<Time>,
    /// Set when it is first applied.
    pub circumstance: Option<Circumstance>,
    pub id: Option<FaultId>,
    /// How often its milestone has yet to be reached. Zero once it is on the agenda.
    awaited: u32,
    watch: Option<WatchId>,
}

enum Action {
    Apply(Fault, Option<Span>),
    Flap { left: u32, period: Span },
    Lift(FaultId),
}

impl Injector {
    pub fn new(faults: &[ScheduledFault], gpus: u8, trace: &Trace) -> Self {
        Self {
            faults: faults.iter().cloned().map(Planned::new).collect(),
            driver_states: vec![State::default(); gpus.into()],
            agenda: EventQueue::new(),
            started: vec![false; gpus.into()],
            last_change: Time::ZERO,
            trace: trace.clone(),
            in_force: Vec::new(),
        }
    }

    /// Whether a fault still waits for one of the moments that only the hardware's records show.
    pub fn awaits_hardware(&self) -> bool {
        self.faults.iter().filter(|planned| planned.awaited > 0).any(|planned| {
            matches!(
                planned.moment(),
                Some(Moment {
                    milestone: Milestone::Doorbell | Milestone::Rpc | Milestone::Kernel(_),
                    ..
                })
            )
        })
    }

    /// Adds a fault and applies it now.
    pub fn add(&mut self, scheduled: ScheduledFault, machine: &mut Machine) {
        self.faults.push(Planned::new(scheduled));
        self.release(self.faults.len() - 1, machine);
    }

    /// Counts a milestone, and releases the faults that waited for it.
    pub fn reach(&mut self, gpu: u8, milestone: &Milestone, machine: &mut Machine) {
        let Some(started) = self.started.get_mut(usize::from(gpu)) else { return };
        if matches!(milestone, Milestone::Doorbell | Milestone::Rpc) && !*started {
            return;
        }
        let starts_workload =
            *milestone == Milestone::Connected && !std::mem::replace(started, true);
        for index in 0..self.faults.len() {
            let planned = &mut self.faults[index];
            if planned.scheduled.gpu != gpu || planned.awaited == 0 {
                continue;
            }
            match planned.moment().cloned() {
                None if starts_workload => planned.awaited = 0,
                Some(Moment { milestone: Milestone::Packet(kind), nth }) if starts_workload => {
                    planned.watch = Some(machine.watch_packet(PortId(gpu), kind, nth.into()));
                }
                Some(moment) if moment.milestone.is_met_by(milestone) => planned.awaited -= 1,
                _ => {}
            }
            if planned.awaited == 0 {
                self.release(index, machine);
            }
        }
    }

    pub fn packet_reached(&mut self, watch: WatchId, machine: &mut Machine) {
        let waiting = |planned: &Planned| planned.watch == Some(watch) && planned.awaited > 0;
        if let Some(index) = self.faults.iter().position(waiting) {
            self.release(index, machine);
        }
    }

    pub fn fired(&mut self, id: FaultId, now: Time) {
        let Some(index) = self.faults.iter().position(|planned| planned.id == Some(id)) else {
            return;
        };
        let planned = &mut self.faults[index];
        planned.fired_at.get_or_insert(now);
        self.trace.for_unit(planned.scheduled.gpu).record(now, &FIRED, &[index as u64]);
        self.last_change = now;
    }

    /// When a fault is next applied or lifted by the clock.
    pub fn next_time(&self) -> Option<Time> {
        self.agenda.next_time()
    }

    pub fn run_due(&mut self, machine: &mut Machine) {
        while let Some((now, (index, action))) = self.agenda.pop_due(machine.now()) {
            self.last_change = now;
            match action {
                Action::Apply(fault, duration) => self.apply(index, fault, duration, machine),
                Action::Flap { left: 0, .. } => {}
                Action::Flap { left, period } => {
                    self.apply(index, Fault::LinkDrop, Some(period / 2), machine);
                    self.agenda
                        .schedule(now + period, (index, Action::Flap { left: left - 1, period }));
                }
                Action::Lift(id) => {
                    machine.heal(id);
                    let scheduled = &self.faults[index].scheduled;
                    let text = format!("{} ends", kind_of(scheduled.effect));
                    self.trace.for_unit(scheduled.gpu).describe(
                        now,
                        &LIFTED,
                        &[index as u64],
                        &text,
                    );
                }
            }
        }
    }

    /// Records the end of each fault that is no longer in force.
    pub fn record_endings(&mut self, machine: &Machine) {
        for (index, _) in self.in_force.extract_if(.., |(_, id)| !machine.is_active(*id)) {
            let trace = self.trace.for_unit(self.faults[index].scheduled.gpu);
            trace.wire(machine.now(), &OVER, &[index as u64], &[]);
        }
    }

    /// Whether a fault that `matches` accepts is in force on a GPU.
    pub fn any_active(&self, gpu: u8, machine: &Machine, matches: impl Fn(Fault) -> bool) -> bool {
        self.faults.iter().filter(|planned| planned.scheduled.gpu == gpu).any(|planned| {
            let fault = match planned.scheduled.effect {
                Effect::Apply { fault, .. } => fault,
                Effect::Flap { .. } => Fault::LinkDrop,
            };
            planned.id.is_some_and(|id| machine.is_active(id)) && matches(fault)
        })
    }

    /// Forgets the faults still to come, and heals those in force on the GPUs that `heals` accepts.
    pub fn stand_down(&mut self, machine: &mut Machine, heals: impl Fn(u8) -> bool) {
        self.agenda.retain(|_| false);
        for planned in &mut self.faults {
            planned.awaited = 0;
            if let Some(id) =
                planned.id.filter(|&id| heals(planned.scheduled.gpu) && machine.is_active(id))
            {
                machine.heal(id);
                self.last_change = machine.now();
            }
        }
    }

    fn release(&mut self, index: usize, machine: &mut Machine) {
        let planned = &mut self.faults[index];
        planned.awaited = 0;
        let action = match planned.scheduled.effect {
            Effect::Apply { fault, duration } => Action::Apply(fault, duration),
            Effect::Flap { count, period } => Action::Flap { left: count, period },
        };
        self.agenda.schedule(machine.now() + planned.scheduled.trigger.delay, (index, action));
        self.run_due(machine);
    }

    fn apply(&mut self, index: usize, fault: Fault, duration: Option<Span>, machine: &mut Machine) {
        let (now, planned) = (machine.now(), &mut self.faults[index]);
        let (gpu, kind) = (planned.scheduled.gpu, kind_of(planned.scheduled.effect));
        let text = duration.map_or(kind.to_owned(), |duration| format!("{kind} for {duration}"));
        self.trace.for_unit(gpu).describe(now, &APPLIED, &[index as u64], &text);
        planned.circumstance.get_or_insert_with(|| Circumstance {
            driver: self.driver_states[usize::from(gpu)],
            hardware: Hardware::of(&machine.probe(PortId(gpu))),
        });
        let id = machine.inject(PortId(gpu), fault);
        planned.id = Some(id);
        // Noise is there from the start, whether or not chance flips a bit.
        if matches!(fault, Fault::BitErrors { .. }) {
            planned.fired_at.get_or_insert(now);
        }
        self.in_force.extend(self.trace.wants_wire().then_some((index, id)));
        if let Some(duration) = duration {
            self.agenda.schedule(now + duration, (index, Action::Lift(id)));
        }
    }
}

impl Hardware {
    fn of(probe: &Probe) -> Self {
        match probe {
            Probe { links_up: false, .. } => Self::Unreachable,
            Probe { working: true, .. } => Self::Working,
            Probe { live_channels: 0, .. } => Self::Cold,
            _ => Self::Idle,
        }
    }
}

impl Planned {
    fn new(scheduled: ScheduledFault) -> Self {
        let awaited = scheduled.trigger.moment.as_ref().map_or(1, |moment| moment.nth);
        Self { scheduled, fired_at: None, circumstance: None, id: None, awaited, watch: None }
    }

    fn moment(&self) -> Option<&Moment> {
        self.scheduled.trigger.moment.as_ref()
    }

    /// Why it has not fired, if it has not.
    pub fn excuse(&self) -> Option<String> {
        let reason = match (self.fired_at, self.circumstance, self.moment()) {
            (Some(_), ..) => return None,
            (_, Some(_), _) => "nothing that it could hit came by".to_owned(),
            (_, _, Some(moment)) => format!("the moment `{moment}` never came"),
            (_, _, None) => "the workload never started".to_owned(),
        };
        Some(format!("the {} fault never fired: {reason}", kind_of(self.scheduled.effect)))
    }
}

fn kind_of(effect: Effect) -> &'static str {
    match effect {
        Effect::Apply { fault, .. } => fault.into(),
        Effect::Flap { .. } => "link-flap",
    }
}
