//! The headers of texture and surface objects, which lie in device memory like any other data.

use egpusim_spec::texture::{HEADER_BYTES, Header};
use zerocopy::IntoBytes;

use crate::op::Action;
use crate::stream::StreamKind;
use crate::{Context, DevicePtr, Op, RegionKind, Result, Stream};

impl Context {
    /// Makes an object. Kernels know it by the address of its header.
    pub async fn create_object(&self, header: Header) -> Result<DevicePtr> {
        self.call().await?;
        let address = self.allocate_as(RegionKind::Device, HEADER_BYTES as u64).await?;
        self.upload_on(&self.0.own_stream, address, header.as_bytes().into()).await?;
        Ok(address)
    }

    /// Ends an object without waiting. Work that is already queued can still use it.
    pub async fn destroy_object(&self, address: DevicePtr) -> Result<()> {
        self.call().await?;
        let busy = self.0.busy_streams.borrow().clone();
        let actions = busy.iter().map(|stream| Action::Wait(stream.tail()));
        let afterwards = Op::sequence(actions.chain([Action::Free(address)]).map(Op));
        self.queue(&Stream::new(self.id(), StreamKind::Own), afterwards).await.map(drop)
    }
}
