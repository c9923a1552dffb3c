//! Compute methods: inline writes, launches and built-in commands.

use egpusim_sim::{Span, Time};
use egpusim_spec::nvidia::method::compute::*;
use egpusim_spec::nvidia::sensors::Engine;
use egpusim_spec::routines::Routine;
use zerocopy::FromBytes;

use super::Channel;
use crate::exception::Exception;
use crate::{RecordedKernel, records};

/// The bound of work that has waited for host memory for longer than it has had the SMs.
pub(super) const LINK_BOUND: &str = "link";

/// How long a built-in command keeps the SMs before it looks at the clocks again.
const BURN_SLICE: Span = Span::millis(10);
/// The same while another channel wants them.
const SHARED_BURN_SLICE: Span = Span::micros(500);
const MAX_INTENSITY_PERCENT: u32 = 200;

impl Channel<'_> {
    pub(super) async fn compute_method(
        &mut self,
        method: u32,
        value: u32,
    ) -> Result<(), Exception> {
        match method {
            NO_OPERATION | WAIT_FOR_IDLE | SEND_PCAS_A | LINE_LENGTH_IN..=OFFSET_OUT => {}
            _ if SHADER_MEMORY_METHODS.contains(&method) => {}
            LAUNCH_DMA => self.begin_inline(value)?,
            LOAD_INLINE_DATA => self.load_inline(value).await?,
            INVALIDATE_SHADER_CACHES | INVALIDATE_SHADER_CACHES_NO_WFI => {
                if value & INVALIDATE_INSTRUCTIONS != 0 {
                    let own = self.setup.space;
                    self.task.with(|board| board.programs.retain(|&(space, _), _| space != own));
                }
            }
            SEND_SIGNALING_PCAS2_B if matches!(value, 2 | 3 | SCHEDULE | 0xa) => {
                let mut next = Some(u64::from(self.value(SUBCHANNEL, SEND_PCAS_A)) << 8);
                while let Some(qmd) = next {
                    next = self.launch_kernel(qmd).await?;
                }
            }
            BUILT_IN_DATA if self.context.built_in_arguments.len() >= MAX_INLINE_BYTES => {
                return Err(Exception::bad_command("a built-in command has too many arguments"));
            }
            BUILT_IN_DATA => self.context.built_in_arguments.extend(value.to_le_bytes()),
            BUILT_IN_LAUNCH => self.built_in(value).await?,
            _ => {
                return Err(self.unsupported(format!("compute method {method:#x} with {value:#x}")));
            }
        }
        Ok(())
    }

    fn begin_inline(&mut self, flags: u32) -> Result<(), Exception> {
        let [len, lines] =
            [LINE_LENGTH_IN, LINE_COUNT].map(|method| self.value(SUBCHANNEL, method));
        if flags & INLINE_PITCH == 0 || lines != 1 || len as usize > MAX_INLINE_BYTES {
            return Err(
                self.unsupported(format!("an inline write of {lines} lines of {len} bytes"))
            );
        }
        self.context.inline = (len > 0).then(Vec::new);
        Ok(())
    }

    async fn load_inline(&mut self, word: u32) -> Result<(), Exception> {
        let len = self.value(SUBCHANNEL, LINE_LENGTH_IN) as usize;
        let Some(mut bytes) = self.context.inline.take().filter(|_| len <= MAX_INLINE_BYTES) else {
            return Err(Exception::bad_command("inline data outside an inline write"));
        };
        bytes.extend(word.to_le_bytes());
        if bytes.len() < len {
            self.context.inline = Some(bytes);
            return Ok(());
        }
        self.write(self.wide_value(SUBCHANNEL, OFFSET_OUT_UPPER, OFFSET_OUT), &bytes[..len]).await
    }

    async fn built_in(&mut self, number: u32) -> Result<(), Exception> {
        let arguments = std::mem::take(&mut self.context.built_in_arguments);
        let command = BuiltIn::from_repr(number).ok_or_else(|| {
            Exception::bad_command(format!("there is no built-in command {number}"))
        })?;
        let malformed = || Exception::bad_command(format!("{command} has the wrong arguments"));
        match command {
            BuiltIn::Burn => {
                self.burn(Burn::read_from_bytes(&arguments).map_err(|_| malformed())?).await
            }
            BuiltIn::Routine => {
                let routine = Routine::decode(&arguments).ok_or_else(malformed)?;
                let outcome = self.run_routine(&routine, &arguments).await;
                outcome.map_err(|exception| self.crashed(routine.name(), exception))
            }
        }
    }

    #[cfg(not(feature = "math"))]
    async fn run_routine(&self, routine: &Routine, _: &[u8]) -> Result<(), Exception> {
        let why = "egpusim was built without its `math` feature, which computes library calls";
        let text = format!("{} cannot run: {why}", routine.name());
        Err(Exception::new(egpusim_spec::nvidia::fault::FaultKind::BadProgram, text))
    }

    async fn burn(&self, burn: Burn) -> Result<(), Exception> {
        let activity = f64::from(burn.intensity_percent.get().min(MAX_INTENSITY_PERCENT)) / 100.0;
        let start = self.begin_compute("burn").await;
        let busy = self.occupy(burn.cycles.get(), activity, 0.0).await?;
        self.end_compute(start, busy, 0, ("burn", "cycles"));
        Ok(())
    }

    /// Keeps every SM for so many cycles, and gives the time that it had them. VRAM is in use for
    /// the share `dram_activity` of that.
    pub(super) async fn occupy(
        &self,
        cycles: u64,
        activity: f64,
        dram_activity: f64,
    ) -> Result<Span, Exception> {
        let (mut cycles_left, mut busy) = (cycles, Span::ZERO);
        while cycles_left > 0 {
            self.take_turn(Engine::Compute).await;
            self.set_activity(activity);
            let (mhz, is_shared) = self.task.with(|board| {
                board.check_ecc()?;
                let is_shared = board.engines.users_of(Engine::Compute) > 1;
                Ok::<_, Exception>((u64::from(board.governor.clocks.core_mhz), is_shared))
            })?;
            let slice = if is_shared { SHARED_BURN_SLICE } else { BURN_SLICE };
            let cycles = cycles_left.min(slice.as_nanos() * mhz / 1000);
            let span = Span::micros(cycles) / mhz;
            self.task.sleep(span).await;
            self.advance(Engine::Compute, cycles);
            self.count_vram_time(span, dram_activity);
            self.end_turn();
            (cycles_left, busy) = (cycles_left - cycles, busy + span);
        }
        Ok(busy)
    }

    /// Takes the time that a launch needs, and says when the work itself starts.
    pub(super) async fn begin_compute(&self, name: &str) -> Time {
        self.use_engine(Some(Engine::Compute));
        let latency = self.task.with(|board| board.config.launch_latency);
        self.task.sleep(Span::from_secs_f64(latency)).await;
        self.task.with(|board| {
            board.trace.describe(board.now, &records::KERNEL_START, &[self.token.into()], name);
            board.now
        })
    }

    pub(super) fn end_compute(
        &self,
        start: Time,
        busy: Span,
        instructions: u64,
        (name, bound): (&str, &str),
    ) {
        self.use_engine(Some(Engine::Front));
        let recorded = self.recorded(start);
        let (busy, bound) = recorded.as_ref().map_or((busy, bound), |it| (it.busy, &it.bound));
        let summary = &format!("{name} {bound}");
        let values = [self.token.into(), start.as_picos(), busy.as_picos(), instructions];
        self.task.with(|board| board.trace.describe(board.now, &records::KERNEL, &values, summary));
    }

    /// What the work that started then took in the trace that is being replayed, if that counts.
    pub(super) fn recorded(&self, start: Time) -> Option<RecordedKernel> {
        self.task.with(|board| board.config.recorded_kernels.get(&start).cloned())
    }

    pub(super) fn now(&self) -> Time {
        self.task.with(|board| board.now)
    }

    pub(super) fn count_vram_time(&self, span: Span, share: f64) {
        let busy = Span::picos((span.as_picos() as f64 * share) as u64);
        self.task.with(|board| board.engines.vram_use.add(board.now, busy));
    }

    /// Says how hard the SMs work until this channel's turn ends.
    pub(super) fn set_activity(&self, activity: f64) {
        self.task.with(|board| {
            board.engines.activity = activity;
            board.follow_load();
        });
    }
}
