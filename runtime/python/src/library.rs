//! The calls that need no context: devices, their sensors, and the machine itself.

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;

use crate::c::{C, TEXT_BYTES, output, text};
use crate::context::Context;

/// The shared library, once loaded.
#[pyclass(frozen, module = "cudabridge._native")]
pub struct Library(Arc<C>);

impl Library {
    fn with_cuda<T: Send>(
        &self,
        py: Python<'_>,
        calls: impl FnOnce(&C) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| self.0.cuInit(0).and_then(|()| calls(&self.0)))
    }
}

#[pymethods]
impl Library {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        Ok(Self(Arc::new(C::load(&path)?)))
    }

    fn device_count(&self, py: Python<'_>) -> PyResult<u32> {
        self.with_cuda(py, |c| output(|count| c.cuDeviceGetCount(count)))
    }

    fn device_name(&self, py: Python<'_>, device: i32) -> PyResult<String> {
        let mut name = [0; TEXT_BYTES];
        self.with_cuda(py, |c| c.cuDeviceGetName(&mut name, TEXT_BYTES as u32, device))?;
        Ok(text(&name))
    }

    fn attribute(&self, py: Python<'_>, device: i32, which: u32) -> PyResult<i32> {
        self.with_cuda(py, |c| output(|value| c.cuDeviceGetAttribute(value, which, device)))
    }

    /// Utilisation in per cent, and temperature in °C.
    fn sensors(&self, py: Python<'_>, device: i32) -> PyResult<(u32, u32)> {
        self.with_cuda(py, |c| {
            // NVML's indexes ignore CUDA_VISIBLE_DEVICES.
            let mut id = [0; TEXT_BYTES];
            c.cuDeviceGetPCIBusId(&mut id, TEXT_BYTES as u32, device)?;
            c.nvmlInit_v2()?;
            let readings =
                output(|it| c.nvmlDeviceGetHandleByPciBusId_v2(&id, it)).and_then(|gpu| {
                    let [load, _] = output(|it| c.nvmlDeviceGetUtilizationRates(gpu, it))?;
                    Ok((load, output(|it| c.nvmlDeviceGetTemperature(gpu, 0, it))?))
                });
            c.nvmlShutdown().and(readings)
        })
    }

    /// Waits for a recovery that is under way.
    fn create_context(&self, py: Python<'_>, device: i32) -> PyResult<Context> {
        let handle = self.with_cuda(py, |c| {
            output(|context| c.cuCtxCreate_v2(context, 0, device))?;
            output(|context| c.cuCtxPopCurrent_v2(context))
        })?;
        Ok(Context::new(self.0.clone(), handle))
    }

    /// With no scenario, the next call finds a machine as the first did.
    fn replace_machine(&self, py: Python<'_>, scenario: Option<String>) -> PyResult<()> {
        let scenario = scenario.map(CString::new).transpose()?;
        let pointer = || scenario.as_ref().map_or(std::ptr::null(), |text| text.as_ptr());
        py.detach(|| self.0.egpusimReplaceMachine(pointer()))
    }

    fn inject(&self, py: Python<'_>, gpu: u32, kind: &str, keys: Vec<String>) -> PyResult<()> {
        let kind = CString::new(kind)?;
        let keys = keys.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
        py.detach(|| {
            let keys = Vec::from_iter(keys.iter().map(|key| key.as_ptr()));
            self.0.egpusimInject(gpu, kind.as_ptr(), keys.as_ptr(), keys.len())
        })
    }

    fn sleep(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        py.detach(|| self.0.egpusimSleep(seconds))
    }

    fn is_attached(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(py.detach(|| self.0.egpusimIsAttached())? != 0)
    }

    fn time(&self, py: Python<'_>) -> PyResult<f64> {
        py.detach(|| self.0.egpusimTime())
    }
}
