//! Streams that write a word of memory, or wait for one.

use egpusim_cuda::{Code, Condition, Context, Extent, Op, Result, require};
use egpusim_ffi::{Address, Handle, In, Process, c_struct, entry};
use egpusim_spec::host::HostPages;

use crate::check_flags;
use crate::nvidia::*;

const MOST_IN_A_BATCH: u32 = 256;

/// `CUstreamBatchMemOpParams`.
#[c_struct]
struct Operation {
    kind: u32,
    address: Address,
    value: u64,
    flags: u32,
    _reserved: [u64; 2],
}

impl Operation {
    fn op(self, process: &Process, context: &Context) -> Result<Op> {
        let address = process.alias_of(self.address, 0).unwrap_or(self.address.on_device());
        let bytes = if self.kind < CU_STREAM_MEM_OP_WAIT_VALUE_64 { 4 } else { 8 };
        let value = self.value & u64::MAX >> (64 - 8 * bytes);
        match self.kind {
            CU_STREAM_MEM_OP_WAIT_VALUE_32 | CU_STREAM_MEM_OP_WAIT_VALUE_64 => {
                let condition = Condition::from_repr(self.flags).ok_or(Code::InvalidValue)?;
                Op::watch(context, address, bytes, condition, value)
            }
            CU_STREAM_MEM_OP_WRITE_VALUE_32 | CU_STREAM_MEM_OP_WRITE_VALUE_64 => {
                check_flags(self.flags, CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER)?;
                require(address.0.is_multiple_of(bytes))?;
                let word = HostPages::new(value.to_le_bytes().to_vec());
                Op::copy(context, address.into(), word.into(), Extent::line(bytes))
            }
            // A stream's work is in order already.
            CU_STREAM_MEM_OP_BARRIER => Ok(Op::nothing()),
            _ => Err(Code::InvalidValue.into()),
        }
    }
}

async fn queue(process: &Process, stream: Handle, operations: &[Operation]) -> Result {
    let (context, stream) = process.stream(stream).await?;
    let ops = operations.iter().map(|operation| operation.op(process, &context));
    context.enqueue(&stream, Op::sequence(ops.collect::<Result<Vec<_>>>()?)).await.map(drop)
}

#[entry(cuStreamWaitValue64, cuStreamWaitValue64_v2, _ptsz; kind = CU_STREAM_MEM_OP_WAIT_VALUE_64)]
#[entry(cuStreamWriteValue64, cuStreamWriteValue64_v2, _ptsz;
    kind = CU_STREAM_MEM_OP_WRITE_VALUE_64)]
async fn wide(process: &Process, kind: u32, stream: Handle, word: (Address, u64, u32)) -> Result {
    let (address, value, flags) = word;
    queue(process, stream, &[Operation { kind, address, value, flags, _reserved: [0; 2] }]).await
}

#[entry(cuStreamWaitValue32, cuStreamWaitValue32_v2, _ptsz; kind = CU_STREAM_MEM_OP_WAIT_VALUE_32)]
#[entry(cuStreamWriteValue32, cuStreamWriteValue32_v2, _ptsz;
    kind = CU_STREAM_MEM_OP_WRITE_VALUE_32)]
async fn narrow(process: &Process, kind: u32, stream: Handle, word: (Address, u32, u32)) -> Result {
    let (address, value, flags) = word;
    wide(process, kind, stream, (address, value.into(), flags)).await
}

#[entry(cuStreamBatchMemOp, cuStreamBatchMemOp_v2, _ptsz)]
async fn batch(
    process: &Process,
    stream: Handle,
    count: u32,
    operations: In<Operation>,
    flags: u32,
) -> Result {
    require(flags == 0 && count <= MOST_IN_A_BATCH)?;
    queue(process, stream, &operations.array(count as usize)?).await
}
