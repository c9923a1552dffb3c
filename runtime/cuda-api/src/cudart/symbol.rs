//! `__device__`, `__constant__` and `__managed__` variables, by their addresses on the host.

use crate::{Copy, check_kind, copy_calls, registered, require};
use egpusim_cuda::{Code, Result};
use egpusim_ffi::{Address, Handle, Out, Process, entry};

const HOST_TO_HOST: u32 = 0;
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;

/// Part of a variable, and the `cudaMemcpyKind` of a copy to or from it.
#[derive(Clone, Copy)]
pub struct Part {
    pub symbol: Address,
    pub bytes: u64,
    pub offset: u64,
    pub kind: u32,
}

impl Part {
    pub async fn copy_from(self, process: &Process, from: Address) -> Result<Copy> {
        let to = self.address(process, DEVICE_TO_HOST).await?;
        Copy::line(to, from, self.bytes).of_kind(process, self.kind)
    }

    pub async fn copy_to(self, process: &Process, to: Address) -> Result<Copy> {
        let from = self.address(process, HOST_TO_DEVICE).await?;
        Copy::line(to, from, self.bytes).of_kind(process, self.kind)
    }

    async fn address(self, process: &Process, wrong_kind: u32) -> Result<Address> {
        let (start, size) = registered::variable(process, self.symbol).await?;
        require(self.offset.checked_add(self.bytes).is_some_and(|end| end <= size))?;
        check_kind(self.kind)?;
        if [HOST_TO_HOST, wrong_kind].contains(&self.kind) {
            return Err(Code::InvalidMemcpyDirection.into());
        }
        Ok(Address::default() + start.0 + self.offset)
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
    (cudaMemcpyToSymbol, cudaMemcpyToSymbol_ptds),
    (cudaMemcpyToSymbolAsync, cudaMemcpyToSymbolAsync_ptsz),
    |process, symbol: Address, from: Address, bytes: u64, offset: u64, kind: u32| {
        Part { symbol, bytes, offset, kind }.copy_from(process, from).await?
    }
);

copy_calls!(
    (cudaMemcpyFromSymbol, cudaMemcpyFromSymbol_ptds),
    (cudaMemcpyFromSymbolAsync, cudaMemcpyFromSymbolAsync_ptsz),
    |process, to: Address, symbol: Address, bytes: u64, offset: u64, kind: u32| {
        Part { symbol, bytes, offset, kind }.copy_to(process, to).await?
    }
);
