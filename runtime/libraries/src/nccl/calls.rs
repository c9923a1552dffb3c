//! The collectives, and sends and receives: checking their arguments.

use egpusim_cuda::{Context, DevicePtr, Stream, require};
use egpusim_ffi::{Address, Handle, Process, entry};
use egpusim_spec::routines::nccl::{Number, Operator};

use super::communicator::Communicator;
use super::group::{self, Task};
use super::schedule::{Pattern, Work};
use super::{Result, Status, insist};

/// The `ncclDataType_t` of the two 8-bit floats, which can be moved but not reduced.
const FLOAT8: [u32; 2] = [10, 11];

/// What every call gives.
struct Arguments {
    from: Address,
    to: Address,
    count: u64,
    number: u32,
    /// Only for a reduction.
    operator: Option<u32>,
    communicator: Handle,
    stream: Handle,
}

impl Arguments {
    async fn task(self, process: &Process, pattern: Pattern, root: i32) -> Result<Task> {
        let communicator = process.handles.get::<Communicator>(self.communicator)?;
        let Communicator { context, rank, ranks, exchange, .. } = &*communicator;
        require((0..*ranks as i32).contains(&root))?;
        let is_byte = self.operator.is_none() && FLOAT8.contains(&self.number);
        let number =
            if is_byte { Some(Number::U8) } else { Number::from_repr(self.number as usize) };
        let work = Work {
            pattern,
            from: self.from.on_device(),
            to: self.to.on_device(),
            count: self.count,
            number: number.ok_or(Status::InvalidArgument)?,
            operator: Operator::from_repr(self.operator.unwrap_or(0) as usize)
                .ok_or(Status::InvalidArgument)?,
            root: root as usize,
        };
        context.status().and_then(|()| exchange.status())?;
        let blocks = pattern.blocks(*ranks as u64, *rank == work.root);
        for (buffer, blocks) in [work.from, work.to].into_iter().zip(blocks) {
            let bytes = work.count.saturating_mul(blocks * work.number.bytes());
            let why = "a buffer is not within an allocation that the GPU can reach";
            insist(is_allocated(process, buffer, bytes), Status::UnhandledCudaError, why)?;
        }
        let stream = stream_in(process, context, self.stream).await?;
        Ok(Task { communicator, stream, work })
    }

    async fn submit(self, process: &Process, pattern: Pattern, root: i32) -> Result {
        group::submit(process, self.task(process, pattern, root).await).await
    }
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

/// Exports a call whose arguments are the usual ones, with or without an operator and a root.
macro_rules! collective {
    ($name:ident, $pattern:ident $(, operator: $operator:ident)? $(, root: $root:ident)?) => {
        const _: () = {
            #[entry($name)]
            async fn call(
                process: &Process,
                from: Address,
                to: Address,
                count: u64,
                number: u32,
                $($operator: u32,)?
                $($root: i32,)?
                communicator: Handle,
                stream: Handle,
            ) -> Result {
                let (operator, root) = ([$($operator)?].first().copied(), [$($root,)? 0][0]);
                let arguments = Arguments { from, to, count, number, operator, communicator, stream };
                arguments.submit(process, Pattern::$pattern, root).await
            }
        };
    };
}

collective!(ncclAllReduce, AllReduce, operator: operator);
collective!(ncclReduce, Reduce, operator: operator, root: root);
collective!(ncclReduceScatter, ReduceScatter, operator: operator);
collective!(ncclBroadcast, Broadcast, root: root);
collective!(ncclAllGather, AllGather);
collective!(ncclAlltoAll, AllToAll);
collective!(ncclGather, Gather, root: root);
collective!(ncclScatter, Scatter, root: root);

/// Exports a call that has one buffer.
macro_rules! one_buffer {
    ($name:ident, $pattern:ident) => {
        const _: () = {
            #[entry($name)]
            async fn call(
                process: &Process,
                buffer: Address,
                count: u64,
                number: u32,
                peer: i32,
                communicator: Handle,
                stream: Handle,
            ) -> Result {
                let (from, to, operator) = (buffer, buffer, None);
                let arguments =
                    Arguments { from, to, count, number, operator, communicator, stream };
                arguments.submit(process, Pattern::$pattern, peer).await
            }
        };
    };
}

one_buffer!(ncclBcast, Broadcast);
one_buffer!(ncclSend, Send);
one_buffer!(ncclRecv, Receive);
