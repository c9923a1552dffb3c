//! `__device__`, `__constant__` and `__managed__` variables, by their addresses on the host.

use egpusim_cuda::{Code, Result, require};
use egpusim_ffi::{Address, Handle, Out, Process, Void, entry};

use crate::groups::Part;
use crate::nvidia::*;
use crate::{Copy, check_kind, registered};

/// The copy to part of a variable.
pub async fn write<'a>(
    process: &Process,
    to: Address,
    from: Void<'a>,
    part: Part,
) -> Result<Copy<'a>> {
    let to = find(process, to, part, cudaMemcpyDeviceToHost).await?;
    Copy::line(to, from, part.bytes).of_kind(process, part.kind)
}

/// The copy from part of a variable.
pub async fn read<'a>(
    process: &Process,
    to: Void<'a>,
    from: Address,
    part: Part,
) -> Result<Copy<'a>> {
    let from = find(process, from, part, cudaMemcpyHostToDevice).await?;
    Copy::line(to, from, part.bytes).of_kind(process, part.kind)
}

async fn find(process: &Process, symbol: Address, part: Part, wrong: u32) -> Result<Void<'static>> {
    let (start, size) = registered::variable(process, symbol).await?;
    require(part.offset.checked_add(part.bytes).is_some_and(|end| end <= size))?;
    check_kind(part.kind)?;
    if [cudaMemcpyHostToHost, wrong].contains(&part.kind) {
        return Err(Code::InvalidMemcpyDirection.into());
    }
    Ok(Void::of_device(start + part.offset))
}

#[entry(cudaGetSymbolAddress)]
async fn address(process: &Process, out: Out<u64>, symbol: Address) -> Result {
    out.set(registered::variable(process, symbol).await?.0.0)
}

#[entry(cudaGetSymbolSize)]
async fn size(process: &Process, out: Out<u64>, symbol: Address) -> Result {
    out.set(registered::variable(process, symbol).await?.1)
}

#[entry(cudaMemcpyToSymbol, _ptds; on = None)]
#[entry(cudaMemcpyToSymbolAsync, _ptsz)]
async fn set(process: &Process, to: Address, from: Void, part: Part, on: Option<Handle>) -> Result {
    write(process, to, from, part).await?.run(process, on).await
}

#[entry(cudaMemcpyFromSymbol, _ptds; on = None)]
#[entry(cudaMemcpyFromSymbolAsync, _ptsz)]
async fn get(process: &Process, to: Void, from: Address, part: Part, on: Option<Handle>) -> Result {
    read(process, to, from, part).await?.run(process, on).await
}
