//! Starting a cold GPU: its falcons, then the GSP. No firmware is loaded.

use std::rc::Rc;
use std::time::Duration;

use egpusim_spec::nvidia::control::{Command, Properties};
use egpusim_spec::nvidia::falcon::{self, GSP, SEC2};
use egpusim_spec::nvidia::regs::{self, Architecture, Interrupts};
use egpusim_spec::nvidia::rpc::Class;

use super::card::Identity;
use super::gsp::Gsp;
use super::objects::{self, CLIENT, DEVICE, SUBDEVICE};
use super::vram::Vram;
use super::{Error, Failure, Info, LocalCard, StartError};
use crate::Cause;

/// The longest that one step of the boot is polled.
const STEP_LIMIT: Duration = Duration::from_millis(500);
/// Steps take milliseconds, so polling sooner would only add reads.
const FIRST_GAP: Duration = Duration::from_micros(500);
/// One lost completion should not fail a boot.
const READ_TRIES: usize = 3;
/// More than any GPU has; a larger figure is a damaged one.
const MAX_VRAM_MIB: u32 = 1 << 20;

impl LocalCard {
    /// The longest that `start` takes.
    pub const START_LIMIT: Duration = Duration::from_secs(6);

    /// Boots the GPU, which must have bus mastering and MSI switched on.
    pub(crate) async fn start(self: &Rc<Self>) -> Result<(), StartError> {
        let too_slow = || Err(not_started("its start-up took too long").into());
        self.hardware.port.within(Self::START_LIMIT, self.boot()).await.unwrap_or_else(too_slow)?;
        if let Some(limit) = self.policy.get().kernel_timeout() {
            self.hardware.port.platform.spawn(Box::pin(self.clone().time_kernels(limit)));
        }
        Ok(())
    }

    async fn boot(&self) -> Result<(), StartError> {
        let boot_42 = self.read_register(regs::BOOT_42).await?;
        let chip = Architecture::from_boot_42(boot_42).ok_or_else(|| {
            let detail = format!("the GPU is neither Ampere nor Ada (BOOT_42 is {boot_42:#x})");
            Failure::new(Cause::DriverMismatch, detail)
        })?;
        let is_complete = |progress| progress & 0xff == regs::BOOT_COMPLETE;
        self.poll_register(regs::BOOT_PROGRESS, "its own start-up", is_complete).await?;
        if self.read_register(regs::WPR2_HIGH).await? != 0 {
            return Err(StartError::Warm);
        }
        let vram_mib = self.read_register(regs::VRAM_MIB).await?;
        if !(1..=MAX_VRAM_MIB).contains(&vram_mib) {
            return Err(not_started(&format!("it claims {vram_mib} MiB of VRAM")).into());
        }
        self.start_gsp().await?;
        Ok(self.guard(self.identify(chip, u64::from(vram_mib) << 20)).await?)
    }

    async fn start_gsp(&self) -> Result<(), Failure> {
        let hardware = &self.hardware;
        let gsp = Gsp::new(hardware).map_err(|error| not_started(&error.to_string()))?;
        let arguments = gsp.boot_arguments().0;
        self.gsp.replace(Some(gsp));
        hardware.write(regs::INTERRUPT_ENABLE, Interrupts::all().bits());

        self.reset_falcon(GSP).await?;
        self.run_falcon(GSP, "FWSEC").await?;
        if self.read_register(regs::WPR2_HIGH).await? == 0 {
            return Err(not_started("FWSEC did not raise WPR2"));
        }

        self.reset_falcon(GSP).await?;
        hardware.write(GSP + falcon::RISCV_BCR_CTRL, falcon::SELECT_RISCV | falcon::CORE_VALID);
        hardware.write(GSP + falcon::MAILBOX0, arguments as u32);
        hardware.write(GSP + falcon::MAILBOX1, (arguments >> 32) as u32);

        self.reset_falcon(SEC2).await?;
        self.run_falcon(SEC2, "the booter").await?;
        match self.read_register(SEC2 + falcon::MAILBOX0).await? {
            0 => self.guard(self.until_gsp("start", || self.gsp_is_up.get())).await,
            code => Err(not_started(&format!("the booter failed with {code:#x}"))),
        }
    }

    /// Makes the objects that all others hang from, and asks what the card is.
    async fn identify(&self, chip: Architecture, vram_bytes: u64) -> Result<(), Error> {
        let requests = vec![
            objects::alloc(0, CLIENT, Class::Root, &[]),
            objects::alloc(CLIENT, DEVICE, Class::Device, &[]),
            objects::alloc(DEVICE, SUBDEVICE, Class::Subdevice, &[]),
            objects::query::<Properties>(SUBDEVICE, Command::GetProperties),
        ];
        let Some(properties) = objects::answer(&self.call(requests).await?) else {
            return Err(self.misbehaved("gave no properties").await);
        };
        let compute_class = match chip {
            Architecture::Ampere => Class::AmpereCompute,
            Architecture::Ada => Class::AdaCompute,
        };
        let info = Info::new(chip, vram_bytes, &properties);
        self.identity.get_or_init(|| Identity { info, compute_class });
        self.vram.replace(Vram::new(vram_bytes, self.hardware.bar1_bytes));
        self.declare_claim();
        Ok(())
    }

    async fn reset_falcon(&self, base: u64) -> Result<(), Failure> {
        self.hardware.write(base + falcon::ENGINE, 1);
        self.hardware.write(base + falcon::ENGINE, 0);
        let is_clean = |config| config & falcon::SCRUBBING == 0;
        self.poll_register(base + falcon::HWCFG2, "a falcon's reset", is_clean).await
    }

    async fn run_falcon(&self, base: u64, program: &str) -> Result<(), Failure> {
        self.hardware.write(base + falcon::CPUCTL, falcon::START);
        self.poll_register(base + falcon::CPUCTL, program, |state| state & falcon::HALTED != 0)
            .await
    }

    async fn read_register(&self, register: u64) -> Result<u32, Failure> {
        for _ in 0..READ_TRIES {
            if let Some(value) = self.hardware.read(register).await {
                return Ok(value);
            }
        }
        Err(Failure::off_the_bus())
    }

    async fn poll_register(
        &self,
        register: u64,
        step: &str,
        is_done: impl Fn(u32) -> bool,
    ) -> Result<(), Failure> {
        let probe = async || match self.read_register(register).await {
            Ok(value) => is_done(value).then_some(Ok(())),
            Err(failure) => Some(Err(failure)),
        };
        let outcome = self.hardware.port.poll(FIRST_GAP, STEP_LIMIT, probe).await;
        outcome.unwrap_or_else(|| Err(not_started(&format!("{step} did not finish"))))
    }
}

fn not_started(why: &str) -> Failure {
    Failure::new(Cause::GpuInitFailed, format!("the GPU did not start: {why}"))
}
