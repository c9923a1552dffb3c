//! `benchmark`: copies and kernels on the live GPU, timed by its own clock between two events.

use std::time::Duration;

use egpusim_cuda::{Context, DevicePtr, Event, Op, Shape};
use egpusim_driver::State;
use egpusim_spec::routines::blas::{Gemm, Matrix, Place};
use egpusim_spec::routines::{Pointer, Routine, Type};
use serde::Serialize;
use zerocopy::IntoBytes;

use crate::Session;
use crate::failure::{Exit, Failure, Result};
use crate::machine::Machine;
use crate::output::Output;

const SIZES: [(&str, u64); 4] =
    [("1 KB", 1 << 10), ("1 MB", 1 << 20), ("64 MB", 64 << 20), ("256 MB", 256 << 20)];
/// Each operand is a square matrix of floats, or a vector of as many.
const SIDE: usize = 1024;
const ELEMENTS: usize = SIDE * SIDE;
const BLOCK_THREADS: u32 = 256;

#[derive(Serialize)]
struct Results {
    host_to_device: Vec<Transfer>,
    device_to_host: Vec<Transfer>,
    empty_kernel_ms: f64,
    vector_add_ms: f64,
    matrix_product_ms: f64,
}

#[derive(Serialize)]
struct Transfer {
    size: &'static str,
    bytes: u64,
    gigabytes_per_second: f64,
    latency_ms: f64,
}

pub fn run(session: &Session) -> Result {
    let machine = Machine::requiring(session, |status| status.state == State::Connected)?;
    let results = machine.attached.measure(async {
        let context = machine.attached.runtime().create_context(machine.index).await?;
        let (host_to_device, device_to_host) = copies(&context).await?;
        let [empty_kernel_ms, vector_add_ms, matrix_product_ms] =
            kernels(&context).await?.map(millis);
        context.destroy().await;
        Result::Ok(Results {
            host_to_device,
            device_to_host,
            empty_kernel_ms,
            vector_add_ms,
            matrix_product_ms,
        })
    })?;
    session.out.either(&results, results.to_text(&session.out))
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The GPU's time for the work that `queue` puts on the default stream.
async fn time(
    context: &Context,
    queue: impl Future<Output = egpusim_cuda::Result<()>>,
) -> Result<Duration> {
    let (stream, start, end) = (context.default_stream(), Event::new(), Event::new());
    context.synchronize().await?;
    context.record(&stream, &start).await?;
    queue.await?;
    context.record(&stream, &end).await?;
    context.synchronize_event(&end).await?;
    Ok(context.elapsed(&start, &end).await?)
}

/// From pinned memory, and back.
async fn copies(context: &Context) -> Result<(Vec<Transfer>, Vec<Transfer>)> {
    let (stream, (_, most)) = (context.default_stream(), SIZES[SIZES.len() - 1]);
    let device = context.allocate(most).await?;
    let host = context.allocate_pinned(most as usize).await?.address;
    // A context's first copy also makes its channel.
    context.copy(&stream, device, host, 1).await?;
    let mut both = (Vec::new(), Vec::new());
    for (results, to, from) in [(&mut both.0, device, host), (&mut both.1, host, device)] {
        for (size, bytes) in SIZES {
            let taken = time(context, context.copy(&stream, to, from, bytes)).await?;
            let gigabytes_per_second = bytes as f64 / taken.as_secs_f64() / 1e9;
            results.push(Transfer { size, bytes, gigabytes_per_second, latency_ms: millis(taken) });
        }
    }
    context.free(device).await?;
    Ok(both)
}

/// An empty kernel, a vector add and a matrix product. The results are checked.
async fn kernels(context: &Context) -> Result<[Duration; 3]> {
    let stream = context.default_stream();
    let module = context.load_module(&[include_str!("benchmark.ptx")]).await?;
    let (a, b, c) =
        (filled(context, 2.0).await?, filled(context, 3.0).await?, filled(context, 0.0).await?);
    let shape =
        |blocks, threads| Shape { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 0 };
    let run =
        async |op: Op| time(context, async { context.enqueue(&stream, op).await.map(drop) }).await;

    let empty = run(context.launch_op(&module.function("empty")?, shape(1, 1), &[])?).await?;
    let (grid, operands) = (shape(ELEMENTS as u32 / BLOCK_THREADS, BLOCK_THREADS), [a.0, b.0, c.0]);
    let add =
        run(context.launch_op(&module.function("vector_add")?, grid, operands.as_bytes())?).await?;
    check(context, c, 5.0, "vector add").await?;
    let product = run(matrix_product(operands)).await?;
    check(context, c, 6.0 * SIDE as f32, "matrix product").await?;
    Ok([empty, add, product])
}

/// The library's kernel, as a program would get from cuBLAS.
fn matrix_product(operands: [u64; 3]) -> Op {
    let matrix =
        |address| Matrix::by_columns(Type::F32, Place::Strided(Pointer(address), 0), SIDE as i64);
    let product = Gemm::plain([SIDE as u64; 3], [1.0.into(), 0.0.into()], operands.map(matrix));
    Op::routine(Routine::Blas(product.into()).encode())
}

async fn filled(context: &Context, value: f32) -> Result<DevicePtr> {
    let values = vec![value; ELEMENTS];
    let address = context.allocate(size_of_val(&values[..]) as u64).await?;
    context.upload(address, values.as_bytes()).await?;
    Ok(address)
}

async fn check(context: &Context, result: DevicePtr, value: f32, name: &str) -> Result {
    let expected = vec![value; ELEMENTS];
    if context.download(result, size_of_val(&expected[..])).await? != expected.as_bytes() {
        return Err(Failure::new(Exit::Device, format!("the {name} came out wrong")));
    }
    Ok(())
}

impl Results {
    fn to_text(&self, out: &Output) -> String {
        let copies = |title, transfers: &[Transfer]| {
            let field = |it: &Transfer| {
                (
                    it.size,
                    format!("{:7.3} GB/s  {:10.4} ms", it.gigabytes_per_second, it.latency_ms),
                )
            };
            out.section(title, &transfers.iter().map(field).collect::<Vec<_>>())
        };
        let kernels = [
            ("Empty kernel", self.empty_kernel_ms),
            ("Vector add (1M elements)", self.vector_add_ms),
            ("Matrix product (1024x1024)", self.matrix_product_ms),
        ];
        [
            copies("Host to Device", &self.host_to_device),
            copies("Device to Host", &self.device_to_host),
            out.section("Kernels", &kernels.map(|(name, ms)| (name, format!("{ms:.4} ms")))),
        ]
        .join("\n\n")
    }
}
