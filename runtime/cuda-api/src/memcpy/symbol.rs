//! `__device__`, `__constant__` and `__managed__` variables, by their addresses on the host.

use egpusim_cuda::{Code, Result, require};
use egpusim_ffi::{Address, Handle, Out, Process, Void, entry};

use super::calls::copy_calls;
use crate::nvidia::*;
use crate::{Copy, check_kind, registered};

/// Part of a variable, and the `cudaMemcpyKind` of a copy to or from it.
#[derive(Clone, Copy)]
pub struct Part {
    pub symbol: Address,
    pub bytes: u64,
    pub offset: u64,
    pub kind: u32,
}

impl Part {
    pub async fn copy_from<'a>(self, process: &Process, from: Void<'a>) -> Result<Copy<'a>> {
        let to = self.address(process, cudaMemcpyDeviceToHost).await?;
        Copy::line(to, from, self.bytes).of_kind(process, self.kind)
    }

    pub async fn copy_to<'a>(self, process: &Process, to: Void<'a>) -> Result<Copy<'a>> {
        let from = self.address(process, cudaMemcpyHostToDevice).await?;
        Copy::line(to, from, self.bytes).of_kind(process, self.kind)
    }

    async fn address(self, process: &Process, wrong_kind: u32) -> Result<Void<'static>> {
        let (start, size) = registered::variable(process, self.symbol).await?;
        require(self.offset.checked_add(self.bytes).is_some_and(|end| end <= size))?;
        check_kind(self.kind)?;
        if [cudaMemcpyHostToHost, wrong_kind].contains(&self.kind) {
            return Err(Code::InvalidMemcpyDirection.into());
        }
        Ok(Void::of_device(start + self.offset))
    }
}

#[entry(cudaGetSymbolAddress)]
async fn address(process: &Process, out: Out<u64>, symbol: Address) -> Result<()> {
    out.set(registered::variable(process, symbol).await?.0.0)
}

#[entry(cudaGetSymbolSize)]
async fn size(process: &Process, out: Out<u64>, symbol: Address) -> Result<()> {
    out.set(registered::variable(process, symbol).await?.1)
}

copy_calls!(
    (cudaMemcpyToSymbol, _ptds),
    (cudaMemcpyToSymbolAsync, _ptsz),
    |process, symbol: Address, from: Void, bytes: u64, offset: u64, kind: u32| {
        Part { symbol, bytes, offset, kind }.copy_from(process, from).await?
    }
);

copy_calls!(
    (cudaMemcpyFromSymbol, _ptds),
    (cudaMemcpyFromSymbolAsync, _ptsz),
    |process, to: Void, symbol: Address, bytes: u64, offset: u64, kind: u32| {
        Part { symbol, bytes, offset, kind }.copy_to(process, to).await?
    }
);
