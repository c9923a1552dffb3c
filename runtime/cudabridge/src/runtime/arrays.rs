//! `cudabridge_python.h`: arrays for bindings to other languages, with `egpusim-kernels`' kernels.
//!
//! The program's pointer to an array is only a key here, so a stale or made-up one is an error.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::rc::Rc;

use egpusim_cuda::{Code, Context, DevicePtr, Error, Function, Result, Shape};
use egpusim_ffi::{Address, Answer, EntryPoint, In, Out, Process, Void, entry};
use egpusim_kernels::{self as kernels, Dtype, Input, Launch, Operation, Reducer, Reduction};
use parking_lot::Mutex;

use super::{in_context, initialise};
use crate::value::{Succeeded, c_string};

const MOST_DIMENSIONS: usize = 8;

/// By the numbers of `CBDtype`, `CBPY_OP_` and `CBPY_REDUCE_`.
const DTYPES: [Dtype; 10] = {
    use Dtype::*;
    [Float32, Float64, Int32, Int64, Uint8, Uint32, Int8, Int16, Float16, Bool]
};
const OPERATIONS: [Operation; 4] =
    [Operation::Add, Operation::Subtract, Operation::Multiply, Operation::Divide];
const REDUCERS: [Reducer; 4] = [Reducer::Sum, Reducer::Mean, Reducer::Max, Reducer::Min];

const FLOATS: &[Dtype] = &[Dtype::Float32, Dtype::Float64];
const NUMBERS: &[Dtype] = &[Dtype::Float32, Dtype::Float64, Dtype::Int32];

/// `CBPyArray`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Description {
    device_address: u64,
    host_address: u64,
    bytes: u64,
    elements: u64,
    dtype: i32,
    dimensions: i32,
    shape: [u64; MOST_DIMENSIONS],
    is_synced: i32,
    crc32: u32,
}

struct Array {
    /// What the program's pointer points at.
    description: Cell<Description>,
    /// The elements as they last crossed the link. Until then all ones, which as floats are NaNs.
    mirror: RefCell<Vec<u8>>,
    on_gpu: kernels::Array,
    /// None once its memory has been freed.
    context: RefCell<Option<Context>>,
}

#[derive(Default)]
struct Arrays {
    is_started: Cell<bool>,
    by_pointer: RefCell<BTreeMap<u64, Rc<Array>>>,
    /// By their context and their text.
    kernels: RefCell<BTreeMap<(u64, String), Function>>,
}

fn require(condition: bool, otherwise: &str) -> Result {
    if condition { Ok(()) } else { Err(Code::InvalidValue.because(otherwise)) }
}

fn numbered<T: Copy>(table: &[T], number: i32) -> Result<T> {
    let found = usize::try_from(number).ok().and_then(|index| table.get(index)).copied();
    found.ok_or_else(|| Code::InvalidValue.because(format!("no type or operation is {number}")))
}

impl Array {
    fn remember(&self, bytes: &[u8]) {
        self.mirror.borrow_mut().copy_from_slice(bytes);
        let crc32 = crc32fast::hash(bytes);
        self.description.update(|before| Description { is_synced: 1, crc32, ..before });
    }

    async fn release(&self) {
        if let Some(context) = self.context.take() {
            // If the context has failed, the memory goes with it.
            _ = context.free(DevicePtr(self.on_gpu.address)).await;
        }
    }
}

/// One call's view of the arrays and the GPU.
struct Bench<'a> {
    arrays: &'a Arrays,
    context: &'a Context,
}

impl Bench<'_> {
    fn find(&self, pointer: Address, dtypes: &[Dtype]) -> Result<Rc<Array>> {
        let array = self.arrays.by_pointer.borrow().get(&pointer.value()).cloned();
        let array = array.ok_or_else(|| Code::InvalidValue.because("that is not an array"))?;
        array.context.borrow().as_ref().map_or(Ok(()), Context::status)?;
        let is_here = array.context.borrow().as_ref() == Some(self.context);
        require(is_here, "the array was freed by cbpy_shutdown, or is on another device")?;
        require(dtypes.contains(&array.on_gpu.dtype), "the call does not take that type")?;
        Ok(array)
    }

    fn find_pair(&self, pointers: [Address; 2], dtypes: &[Dtype]) -> Result<[kernels::Array; 2]> {
        let a = self.find(pointers[0], dtypes)?.on_gpu.clone();
        let b = self.find(pointers[1], &[a.dtype])?.on_gpu.clone();
        Ok([a, b])
    }

    /// Gives the program a new array, unless `fill` fails.
    async fn make(
        &self,
        dtype: Dtype,
        shape: &[u64],
        fill: impl AsyncFnOnce(&Array) -> Result,
    ) -> Result<u64> {
        let bytes = shape.iter().fold(dtype.bytes(), |bytes, &side| bytes.saturating_mul(side));
        let address = self.context.allocate(bytes).await?.0;
        let mirror = vec![0xff; bytes as usize];
        let description = Description {
            device_address: address,
            host_address: mirror.as_ptr() as u64,
            bytes,
            elements: bytes / dtype.bytes(),
            dtype: DTYPES.iter().position(|&it| it == dtype).unwrap_or_default() as i32,
            dimensions: shape.len() as i32,
            shape: std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(0)),
            ..Description::default()
        };
        let array = Rc::new(Array {
            description: description.into(),
            mirror: mirror.into(),
            on_gpu: kernels::Array { address, dtype, shape: shape.to_vec() },
            context: Some(self.context.clone()).into(),
        });
        if let Err(error) = fill(&array).await {
            array.release().await;
            return Err(error);
        }
        let pointer = array.description.as_ptr() as u64;
        self.arrays.by_pointer.borrow_mut().insert(pointer, array);
        Ok(pointer)
    }

    async fn compute(
        &self,
        dtype: Dtype,
        shape: &[u64],
        plan: impl FnOnce(&kernels::Array) -> Option<Launch>,
    ) -> Result<u64> {
        self.make(dtype, shape, async |result| self.run(plan(&result.on_gpu)).await).await
    }

    async fn run(&self, launches: impl IntoIterator<Item = Launch>) -> Result {
        let stream = self.context.default_stream();
        for Launch { name, ptx, grid, block, arguments } in launches {
            let key = (self.context.id(), ptx);
            let known = self.arrays.kernels.borrow().get(&key).cloned();
            let function = match known {
                Some(function) => function,
                None => self.context.load_module(&[&key.1]).await?.function(&name)?,
            };
            self.arrays.kernels.borrow_mut().insert(key, function.clone());
            let shape = Shape { grid, block, shared_bytes: 0 };
            self.context.launch(&stream, &function, shape, &arguments).await?;
        }
        self.context.synchronize_stream(&stream).await
    }
}

/// The interface has no error numbers, so the reason for a failure goes to the log.
async fn attempt<T>(
    process: &Process,
    work: impl AsyncFnOnce(Bench<'_>) -> Result<T>,
) -> Result<T> {
    let arrays = process.extension::<Arrays>();
    let result = async {
        require(arrays.is_started.get(), "cbpy_init has not been called")?;
        let work = async |context: &Context| work(Bench { arrays: &arrays, context }).await;
        in_context(process, work).await.map_err(super::core_error)
    };
    result.await.inspect_err(|error| tracing::error!(target: "python", "{error}"))
}

/// A pointer to a new array, or null.
async fn made(process: &Process, work: impl AsyncFnOnce(Bench<'_>) -> Result<u64>) -> u64 {
    attempt(process, work).await.unwrap_or(0)
}

#[entry(cbpy_init)]
async fn init(process: &Process) -> Succeeded {
    let is_started = initialise(process).await.is_ok();
    process.extension::<Arrays>().is_started.set(is_started);
    Succeeded(is_started)
}

/// The arrays' descriptions stay until the program frees them.
#[entry(cbpy_shutdown)]
async fn shutdown(process: &Process) {
    let arrays = process.extension::<Arrays>();
    arrays.is_started.set(false);
    let all = Vec::from_iter(arrays.by_pointer.borrow().values().cloned());
    for array in all {
        array.release().await;
    }
}

#[entry(cbpy_free)]
async fn free(process: &Process, array: Address) {
    let removed = process.extension::<Arrays>().by_pointer.borrow_mut().remove(&array.value());
    if let Some(array) = removed {
        array.release().await;
    }
}

#[entry(cbpy_dtype_size)]
fn dtype_size(dtype: i32) -> u64 {
    numbered(&DTYPES, dtype).map_or(0, Dtype::bytes)
}

#[entry(cbpy_device_name)]
fn device_name(process: &Process) -> &'static CStr {
    static NAMES: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
    let Ok(info) = process.device().and_then(|device| process.info(device)) else {
        return c"No device";
    };
    let (name, mut names) = (c_string(&egpusim_admin::display_name(&info)), NAMES.lock());
    let kept = names.get(name.as_c_str()).copied();
    let kept = kept.unwrap_or_else(|| Box::leak(CString::into_boxed_c_str(name)));
    names.insert(kept);
    kept
}

#[entry(cbpy_mem_info)]
async fn usage(process: &Process, free: Out<u64>, total: Out<u64>) -> Succeeded {
    let result = attempt(process, async |bench| {
        let usage = bench.context.vram_use().await?;
        free.set(usage.free_bytes).and(total.set(usage.total_bytes))
    });
    Succeeded(result.await.is_ok())
}

#[entry(cbpy_to_device)]
async fn upload(
    process: &Process,
    host: Void,
    elements: u64,
    dtype: i32,
    dimensions: i32,
    shape: In<u64>,
) -> u64 {
    made(process, async |bench| {
        let (dtype, dimensions) = (numbered(&DTYPES, dtype)?, dimensions as usize);
        require((1..=MOST_DIMENSIONS).contains(&dimensions), "an array has 1 to 8 dimensions")?;
        let shape = shape.array(dimensions)?;
        let product = shape.iter().try_fold(1_u64, |product, &side| product.checked_mul(side));
        require(elements > 0 && product == Some(elements), "the shape does not fit the count")?;
        let fill = async |array: &Array| {
            let bytes = host.host_bytes(array.description.get().bytes)?;
            array.remember(bytes);
            bench.context.upload(DevicePtr(array.on_gpu.address), bytes).await
        };
        bench.make(dtype, &shape, fill).await
    })
    .await
}

#[entry(cbpy_from_device)]
async fn download(process: &Process, array: Address, host: Void) -> Succeeded {
    let result = attempt(process, async |bench| {
        let array = bench.find(array, &DTYPES)?;
        let len = host.host_bytes(array.description.get().bytes)?.len();
        let bytes = bench.context.download(DevicePtr(array.on_gpu.address), len).await?;
        array.remember(&bytes);
        host.set_host_bytes(&bytes)
    });
    Succeeded(result.await.is_ok())
}

#[entry(cbpy_add(Operation::Add), cbpy_multiply(Operation::Multiply))]
async fn combine(process: &Process, operation: Operation, operands: [Address; 2]) -> u64 {
    made(process, async |bench| {
        let [a, b] = bench.find_pair(operands, NUMBERS)?;
        require(a.shape == b.shape, "the shapes differ")?;
        let inputs = [a.clone(), b].map(|array| Input::Array(array, a.dtype));
        bench.compute(a.dtype, &a.shape, |result| kernels::map(operation, &inputs, result)).await
    })
    .await
}

#[entry(cbpy_matmul)]
async fn matmul(process: &Process, a: Address, b: Address) -> u64 {
    made(process, async |bench| {
        let [a, b] = bench.find_pair([a, b], FLOATS)?;
        let fits = a.shape.len() == 2 && b.shape.len() == 2 && a.shape[1] == b.shape[0];
        require(fits, "a product needs two matrices of one inner size")?;
        let shape = [a.shape[0], b.shape[1]];
        bench.compute(a.dtype, &shape, |result| kernels::matmul(&a, &b, result)).await
    })
    .await
}

#[entry(cbpy_scalar_op)]
async fn with_scalar(process: &Process, array: Address, scalar: f64, operation: i32) -> u64 {
    made(process, async |bench| {
        let array = bench.find(array, FLOATS)?.on_gpu.clone();
        let (dtype, operation) = (array.dtype, numbered(&OPERATIONS, operation)?);
        let bits = match dtype {
            Dtype::Float32 => (scalar as f32).to_bits().into(),
            _ => scalar.to_bits(),
        };
        let inputs = [Input::Array(array.clone(), dtype), Input::Scalar(bits, dtype)];
        let plan = |result: &_| kernels::map(operation, &inputs, result);
        bench.compute(dtype, &array.shape, plan).await
    })
    .await
}

/// A failure gives NaN, which no one takes for an answer.
struct Reduced(Result<f64>);

impl Answer for Reduced {
    type C = f64;

    fn refused(error: Error) -> Self {
        Self(Err(error))
    }

    fn into_c(self, _: &EntryPoint) -> f64 {
        self.0.unwrap_or(f64::NAN)
    }
}

#[entry(cbpy_reduce)]
async fn reduce(process: &Process, array: Address, reducer: i32) -> Reduced {
    const BYTES: usize = size_of::<f64>();
    let result = attempt(process, async |bench| {
        let (context, array) = (bench.context, bench.find(array, &DTYPES)?);
        require(array.on_gpu.dtype != Dtype::Int64, "a double cannot hold every int64")?;
        let shape = vec![1, array.description.get().elements, 1];
        let input = kernels::Array { shape, ..array.on_gpu.clone() };
        let reducer = numbered(&REDUCERS, reducer)?;
        let reduction = Reduction { reducer, input, dtype: Dtype::Float64 };
        let result = context.allocate(BYTES as u64 + reduction.scratch_bytes()).await?;
        let ran = bench.run(reduction.launches(result.0 + BYTES as u64, result.0)).await;
        let read = context.download(result, BYTES).await;
        ran.and(context.free(result).await)?;
        Ok(read?.first_chunk().copied().map_or(f64::NAN, f64::from_le_bytes))
    });
    Reduced(result.await)
}
