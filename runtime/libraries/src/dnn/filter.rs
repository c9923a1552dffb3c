//! Filter descriptors.

use egpusim_ffi::{Handle, In, Out, Process, entry};

use super::descriptor::{self, MOST_DIMENSIONS, lifetime, list, tell, tell_lists};
use super::status::Result;
use super::tensor::Layout;

#[derive(Clone, Default)]
pub(super) struct Filter {
    pub layout: Layout,
    pub format: i32,
}

lifetime!(Filter, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);

#[entry(cudnnSetFilter4dDescriptor)]
async fn set_4d(
    process: &Process,
    filter: Handle,
    element: i32,
    format: i32,
    k: i32,
    c: i32,
    h: i32,
    w: i32,
) -> Result {
    let layout = Layout::packed(element, format, vec![k, c, h, w])?;
    descriptor::set(process, filter, Filter { layout, format })
}

#[entry(cudnnSetFilterNdDescriptor)]
async fn set_nd(
    process: &Process,
    filter: Handle,
    element: i32,
    format: i32,
    rank: i32,
    lens: In<i32>,
) -> Result {
    let layout = Layout::packed(element, format, list(lens, rank, 3, MOST_DIMENSIONS)?)?;
    descriptor::set(process, filter, Filter { layout, format })
}

#[entry(cudnnGetFilter4dDescriptor)]
async fn get_4d(
    process: &Process,
    filter: Handle,
    element: Out<i32>,
    format: Out<i32>,
    k: Out<i32>,
    c: Out<i32>,
    h: Out<i32>,
    w: Out<i32>,
) -> Result {
    let filter: Filter = descriptor::get(process, filter)?;
    tell(&[element, format], [filter.layout.element as i32, filter.format])?;
    tell(&[k, c, h, w], filter.layout.lens)
}

#[entry(cudnnGetFilterNdDescriptor)]
async fn get_nd(
    process: &Process,
    filter: Handle,
    room: i32,
    element: Out<i32>,
    format: Out<i32>,
    rank: Out<i32>,
    lens: Out<i32>,
) -> Result {
    let Filter { layout, format: kept } = descriptor::get(process, filter)?;
    tell(&[element, format, rank], [layout.element as i32, kept, layout.lens.len() as i32])?;
    tell_lists(room, &[(lens, &layout.lens)])
}

#[entry(cudnnGetFilterSizeInBytes)]
async fn size(process: &Process, filter: Handle, bytes: Out<usize>) -> Result {
    Ok(bytes.set(descriptor::get::<Filter>(process, filter)?.layout.bytes())?)
}
