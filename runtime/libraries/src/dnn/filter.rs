//! Filter descriptors.

use egpusim_ffi::{In, Out, entry};

use super::descriptor::{Descriptor, MOST_DIMENSIONS, lifetime, list, tell, tell_lists};
use super::status::Result;
use super::tensor::Layout;

#[derive(Clone, Default)]
pub(super) struct Filter {
    pub layout: Layout,
    pub format: i32,
}

lifetime!(Filter, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);

#[entry(cudnnSetFilter4dDescriptor)]
fn set_4d(filter: &Descriptor<Filter>, element: i32, format: i32, kchw: [i32; 4]) -> Result {
    filter.set(Filter { layout: Layout::packed(element, format, kchw.into())?, format })
}

#[entry(cudnnSetFilterNdDescriptor)]
fn set_nd(it: &Descriptor<Filter>, element: i32, format: i32, rank: i32, lens: In<i32>) -> Result {
    let layout = Layout::packed(element, format, list(lens, rank, 3, MOST_DIMENSIONS)?)?;
    it.set(Filter { layout, format })
}

#[entry(cudnnGetFilter4dDescriptor)]
fn get_4d(filter: &Descriptor<Filter>, choices: [Out<i32>; 2], kchw: [Out<i32>; 4]) -> Result {
    let Filter { layout, format } = filter.get();
    tell(&choices, [layout.element as i32, format])?;
    tell(&kchw, layout.lens)
}

#[entry(cudnnGetFilterNdDescriptor)]
fn get_nd(filter: &Descriptor<Filter>, room: i32, places: [Out<i32>; 3], lens: Out<i32>) -> Result {
    let Filter { layout, format } = filter.get();
    tell(&places, [layout.element as i32, format, layout.lens.len() as i32])?;
    tell_lists(room, &[(lens, &layout.lens)])
}

#[entry(cudnnGetFilterSizeInBytes)]
fn size(filter: &Descriptor<Filter>, bytes: Out<usize>) -> Result {
    Ok(bytes.set(filter.get().layout.bytes())?)
}
