//! The `ptx` workload: one launch of a user's kernel.

use std::fs;

use egpusim_cuda::{Code, Context, Shape};
use egpusim_scenario::{
    Argument, Buffer, Contents, DataFile, Element, Kernel, Scenario, Workload, spelling,
};
use egpusim_sim::{Seed, Trace};
use egpusim_spec::program::KernelInfo;
use rand::Rng;

use super::Failure;
use super::data::compare;
use crate::{Shipped, Testbed};

/// Finds, before any run, what is wrong with the PTX or with the arguments given for it.
pub fn check_kernel(kernel: &Kernel) -> Result<(), String> {
    let info = describe(kernel)?;
    let (name, wanted, given) = (&info.name, info.parameters.len(), kernel.arguments.len());
    if wanted != given {
        return Err(format!("`{name}` takes {wanted} arguments, but there are {given}"));
    }
    for (number, (parameter, argument)) in (1..).zip(info.parameters.iter().zip(&kernel.arguments))
    {
        let (wanted, given) = match argument {
            Argument::Scalar { element, .. } => (parameter.bytes, element.bytes() as u32),
            Argument::Buffer(_) => (parameter.bytes, 8),
        };
        if wanted != given {
            return Err(format!("argument {number} of `{name}` has {wanted} bytes, not {given}"));
        }
    }
    let workload = Workload::Ptx(kernel.clone());
    let inputs = Vec::from_iter(workload.files().iter().flat_map(|file| file.path.canonicalize()));
    let mut outputs = buffers(kernel).filter_map(|(_, buffer)| buffer.output.as_ref());
    match outputs.find(|path| path.canonicalize().is_ok_and(|path| inputs.contains(&path))) {
        Some(path) => Err(format!("the output {} would overwrite an input", path.display())),
        None => Ok(()),
    }
}

/// The scenario's workload, in which a buffer with no expected contents now expects what a run
/// without faults leaves in it.
pub fn with_reference(scenario: &Scenario, seed: Seed) -> Workload {
    let mut workload = scenario.workload.clone();
    let Workload::Ptx(kernel) = &mut workload else { return workload };
    if scenario.faults.is_empty() || buffers(kernel).all(|(_, buffer)| buffer.expected.is_some()) {
        return workload;
    }
    let testbed =
        Testbed::new(&Scenario { faults: Vec::new(), ..scenario.clone() }, Trace::default());
    let (subject, launched) = (Shipped::new(testbed.platform(), scenario.policy), kernel.clone());
    let reference = testbed.block_on(async move {
        subject.gpu(0).connect().await.ok()?;
        launch(&subject.runtime.create_context(0).await.ok()?, &launched, seed).await.ok()
    });
    // A kernel that fails with no fault fails in the real run too, which then says why.
    let results = reference.ok().flatten().unwrap_or_default();
    let buffers = kernel.arguments.iter_mut().filter_map(|argument| match argument {
        Argument::Buffer(buffer) => Some(buffer),
        Argument::Scalar { .. } => None,
    });
    for (buffer, bytes) in buffers.zip(results) {
        buffer.expected.get_or_insert(DataFile { bytes: bytes.into(), ..DataFile::default() });
    }
    workload
}

pub async fn run(context: &Context, kernel: &Kernel, seed: Seed) -> Result<(), Failure> {
    let results = launch(context, kernel, seed).await?;
    for ((_, buffer), got) in buffers(kernel).zip(&results) {
        if let Some(path) = buffer.output.as_ref().filter(|_| context.device() == 0) {
            let failure =
                |error| Failure::Host(format!("cannot write {}: {error}", path.display()));
            fs::write(path, got).map_err(failure)?;
        }
    }
    buffers(kernel).zip(&results).try_for_each(|((number, buffer), got)| match &buffer.expected {
        Some(expected) => compare(&format!("argument {number}"), got, &expected.bytes),
        None => Ok(()),
    })
}

/// Gives what each buffer holds afterwards.
async fn launch(
    context: &Context,
    kernel: &Kernel,
    seed: Seed,
) -> egpusim_cuda::Result<Vec<Vec<u8>>> {
    let name = describe(kernel).map_err(|message| Code::InvalidPtx.because(message))?.name;
    let module = context.load_module(&[&String::from_utf8_lossy(&kernel.ptx.bytes)]).await?;
    let function = module.function(&name)?;
    let (mut values, mut allocations) = (Vec::new(), Vec::new());
    for (index, argument) in (0..).zip(&kernel.arguments) {
        values.push(match argument {
            Argument::Scalar { element, bits } => bits.to_le_bytes()[..element.bytes()].to_vec(),
            Argument::Buffer(buffer) => {
                let address = context.allocate(buffer.bytes).await?;
                context.upload(address, &contents(buffer, seed.nth(index))).await?;
                allocations.push((address, buffer.bytes as usize));
                address.0.to_le_bytes().to_vec()
            }
        });
    }
    let arguments = function.pack(&Vec::from_iter(values.iter().map(Vec::as_slice)))?;
    let shape = Shape { grid: kernel.grid, block: kernel.block, shared_bytes: kernel.shared_bytes };
    context.launch(&context.default_stream(), &function, shape, &arguments).await?;
    context.synchronize().await?;
    let mut results = Vec::new();
    for (address, len) in allocations {
        results.push(context.download(address, len).await?);
    }
    Ok(results)
}

fn describe(kernel: &Kernel) -> Result<KernelInfo, String> {
    let path = kernel.ptx.path.display();
    let located = |error: egpusim_spec::program::AssemblyError| {
        format!("{path}:{}: {}", error.line, error.message)
    };
    let image =
        egpusim_ptx::assemble(&[&String::from_utf8_lossy(&kernel.ptx.bytes)]).map_err(located)?;
    let names = Vec::from_iter(image.kernels.iter().map(|info| info.name.clone()));
    let entry = match (&kernel.entry, names.as_slice()) {
        (_, []) => return Err(format!("{path} has no kernel")),
        (Some(entry), _) | (None, [entry]) => entry,
        (None, _) => return Err(format!("`entry` must choose one of: {}", names.join(", "))),
    };
    let info = image.kernels.into_iter().find(|info| info.name == *entry);
    let info = info.ok_or_else(|| spelling::unknown("entry", entry, &names))?;
    info.unsupported.clone().map_or(Ok(info), |error| Err(located(error)))
}

/// With their places among the arguments, counted from 1.
fn buffers(kernel: &Kernel) -> impl Iterator<Item = (usize, &Buffer)> {
    (1..).zip(&kernel.arguments).filter_map(|(number, argument)| match argument {
        Argument::Buffer(buffer) => Some((number, buffer)),
        Argument::Scalar { .. } => None,
    })
}

fn contents(buffer: &Buffer, seed: Seed) -> Vec<u8> {
    let mut bytes = vec![0; buffer.bytes as usize];
    let mut random = seed.stream("argument");
    match buffer.contents {
        Contents::Zeros => {}
        Contents::File(ref file) => bytes[..file.bytes.len()].copy_from_slice(&file.bytes),
        Contents::Random(element) => generate(&mut bytes, element, |_| match element {
            Element::F32 => random.random::<f32>().to_bits().into(),
            Element::F64 => random.random::<f64>().to_bits(),
            _ => random.random(),
        }),
        Contents::Sequence(element) => generate(&mut bytes, element, |index| match element {
            Element::F32 => (index as f32).to_bits().into(),
            Element::F64 => (index as f64).to_bits(),
            _ => index,
        }),
    }
    bytes
}

fn generate(bytes: &mut [u8], element: Element, mut bits: impl FnMut(u64) -> u64) {
    for (index, slot) in (0..).zip(bytes.chunks_mut(element.bytes())) {
        slot.copy_from_slice(&bits(index).to_le_bytes()[..slot.len()]);
    }
}
