//! The collectives, and sends and receives: checking their arguments.

use egpusim_cuda::{Context, DevicePtr, Stream, require};
use egpusim_ffi::{Address, Handle, Process, entry};
use egpusim_spec::routines::nccl::{Number, Operator};

use super::communicator::Communicator;
use super::group::{self, Task};
use super::schedule::Pattern::{self, *};
use super::schedule::Work;
use super::{Result, Status, insist};

/// The `ncclDataType_t` of the two 8-bit floats, which can be moved but not reduced.
const FLOAT8: [u32; 2] = [10, 11];

#[entry(ncclReduce(Reduce))]
#[entry(ncclAllReduce(AllReduce), ncclReduceScatter(ReduceScatter); root = 0)]
#[entry(ncclBroadcast(Broadcast), ncclGather(Gather), ncclScatter(Scatter); operator = None)]
#[entry(ncclAllGather(AllGather), ncclAlltoAll(AllToAll); operator = None, root = 0)]
async fn collective(
    process: &Process,
    pattern: Pattern,
    buffers: [Address; 2],
    (count, number): (u64, u32),
    operator: Option<u32>,
    root: i32,
    [communicator, stream]: [Handle; 2],
) -> Result {
    let task = async {
        let communicator = process.handles.get::<Communicator>(communicator)?;
        let Communicator { context, rank, ranks, exchange, .. } = &*communicator;
        require((0..*ranks as i32).contains(&root))?;
        let is_byte = operator.is_none() && FLOAT8.contains(&number);
        let number = if is_byte { Some(Number::U8) } else { Number::from_repr(number as usize) };
        let operator = Operator::from_repr(operator.unwrap_or(0) as usize);
        let (number, operator) = number.zip(operator).ok_or(Status::InvalidArgument)?;
        let [from, to] = buffers.map(Address::on_device);
        let work = Work { pattern, from, to, count, number, operator, root: root as usize };
        context.status().and_then(|()| exchange.status())?;
        let blocks = pattern.blocks(*ranks as u64, *rank == work.root);
        for (buffer, blocks) in [from, to].into_iter().zip(blocks) {
            let bytes = count.saturating_mul(blocks * number.bytes());
            let why = "a buffer is not within an allocation that the GPU can reach";
            insist(is_allocated(process, buffer, bytes), Status::UnhandledCudaError, why)?;
        }
        let stream = stream_in(process, context, stream).await?;
        Ok(Task { communicator, stream, work })
    };
    group::submit(process, task.await).await
}

#[entry(ncclBcast(Broadcast), ncclSend(Send), ncclRecv(Receive))]
async fn with_one_buffer(
    process: &Process,
    pattern: Pattern,
    buffer: Address,
    count_and_type: (u64, u32),
    peer: i32,
    communicator_and_stream: [Handle; 2],
) -> Result {
    collective(process, pattern, [buffer; 2], count_and_type, None, peer, communicator_and_stream)
        .await
}

/// A default stream is that of the communicator's GPU, whichever is the current one.
async fn stream_in(process: &Process, context: &Context, handle: Handle) -> Result<Stream> {
    process.with_stack(|stack| stack.push(process.handle_of(context)));
    let found = process.stream(handle).await;
    process.with_stack(Vec::pop);
    let (owner, stream) = found?;
    insist(owner == *context, Status::UnhandledCudaError, "a stream is on another GPU")?;
    Ok(stream)
}

fn is_allocated(process: &Process, start: DevicePtr, bytes: u64) -> bool {
    let room = process.runtime().region(start).map(|it| it.address.0 + it.bytes - start.0);
    bytes <= room.unwrap_or(0)
}
