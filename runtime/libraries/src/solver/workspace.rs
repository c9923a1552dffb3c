//! The queries for a workspace's size. Like NVIDIA's, they check almost nothing.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Hint, Out, Process, entry};

use super::tasks::UPPER;
use super::{Result, session};

/// No task uses its workspace. This is not zero, which some programs take for a failure.
const SIZE: u8 = 16;

/// A typed query has one result, in elements. A generic one has the device's bytes and the host's.
macro_rules! queries {
    ($(
        $($export:ident)+ ($($name:tt: $type:ty),*) -> $($size:ident: $int:ty),+
        $(where $valid:expr)?;
    )*) => {$(
        #[allow(clippy::too_many_arguments, reason = "the signatures are cuSOLVER's")]
        const _: () = {
            #[entry($($export),+)]
            async fn query(process: &Process, handle: Handle,
                $($name: $type,)* $($size: Out<$int>),+) -> Result {
                session(process, handle)?;
                $(require($valid)?;)?
                $($size.set(SIZE.into())?;)+
                Ok(())
            }
        };
    )*};
}

queries! {
    cusolverDnSgetrf_bufferSize cusolverDnDgetrf_bufferSize
    cusolverDnCgetrf_bufferSize cusolverDnZgetrf_bufferSize
    cusolverDnSgeqrf_bufferSize cusolverDnDgeqrf_bufferSize
    cusolverDnCgeqrf_bufferSize cusolverDnZgeqrf_bufferSize
    (_: Hint<i32>, _: Hint<i32>, _: Hint<Address>, _: Hint<i32>) -> size: i32;

    cusolverDnSpotrf_bufferSize cusolverDnDpotrf_bufferSize
    cusolverDnCpotrf_bufferSize cusolverDnZpotrf_bufferSize
    cusolverDnSpotri_bufferSize cusolverDnDpotri_bufferSize
    cusolverDnCpotri_bufferSize cusolverDnZpotri_bufferSize
    (fill: u32, _: Hint<i32>, _: Hint<Address>, _: Hint<i32>) -> size: i32 where fill <= UPPER;

    cusolverDnSorgqr_bufferSize cusolverDnDorgqr_bufferSize
    cusolverDnCungqr_bufferSize cusolverDnZungqr_bufferSize
    (_: Hint<i32>, _: Hint<i32>, _: Hint<i32>, _: Hint<Address>, _: Hint<i32>, _: Hint<Address>) -> size: i32;

    cusolverDnSormqr_bufferSize cusolverDnDormqr_bufferSize
    cusolverDnCunmqr_bufferSize cusolverDnZunmqr_bufferSize
    (_: Hint<u32>, _: Hint<u32>, _: Hint<i32>, _: Hint<i32>, _: Hint<i32>, _: Hint<Address>, _: Hint<i32>, _: Hint<Address>, _: Hint<Address>,
    _: Hint<i32>) -> size: i32;

    cusolverDnSgesvd_bufferSize cusolverDnDgesvd_bufferSize
    cusolverDnCgesvd_bufferSize cusolverDnZgesvd_bufferSize
    (_: Hint<i32>, _: Hint<i32>) -> size: i32;

    cusolverDnSgesvdj_bufferSize cusolverDnDgesvdj_bufferSize
    cusolverDnCgesvdj_bufferSize cusolverDnZgesvdj_bufferSize
    (_: Hint<u32>, _: Hint<i32>, _: Hint<i32>, _: Hint<i32>, _: Hint<Address>, _: Hint<i32>, _: Hint<Address>, _: Hint<Address>, _: Hint<i32>,
    _: Hint<Address>, _: Hint<i32>) -> size: i32;

    cusolverDnSgesvdjBatched_bufferSize cusolverDnDgesvdjBatched_bufferSize
    cusolverDnCgesvdjBatched_bufferSize cusolverDnZgesvdjBatched_bufferSize
    (_: Hint<u32>, _: Hint<i32>, _: Hint<i32>, _: Hint<Address>, _: Hint<i32>, _: Hint<Address>, _: Hint<Address>, _: Hint<i32>, _: Hint<Address>,
    _: Hint<i32>) -> size: i32;

    cusolverDnSsyevd_bufferSize cusolverDnDsyevd_bufferSize
    cusolverDnCheevd_bufferSize cusolverDnZheevd_bufferSize
    cusolverDnSsyevj_bufferSize cusolverDnDsyevj_bufferSize
    cusolverDnCheevj_bufferSize cusolverDnZheevj_bufferSize
    cusolverDnSsyevjBatched_bufferSize cusolverDnDsyevjBatched_bufferSize
    cusolverDnCheevjBatched_bufferSize cusolverDnZheevjBatched_bufferSize
    (_: Hint<u32>, _: Hint<u32>, n: i32, _: Hint<Address>, _: Hint<i32>, _: Hint<Address>) -> size: i32 where n >= 0;

    cusolverDnXgetrf_bufferSize
    (_: Hint<Handle>, _: Hint<i64>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>, _: Hint<i64>, _: Hint<u32>) -> device: usize, host: usize;

    cusolverDnXpotrf_bufferSize
    (_: Hint<Handle>, _: Hint<u32>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>, _: Hint<i64>, _: Hint<u32>) -> device: usize, host: usize;

    cusolverDnXgeqrf_bufferSize
    (_: Hint<Handle>, _: Hint<i64>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>,
    _: Hint<u32>) -> device: usize, host: usize;

    cusolverDnXgesvd_bufferSize
    (_: Hint<Handle>, _: Hint<i8>, _: Hint<i8>, _: Hint<i64>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>,
        _: Hint<u32>, _: Hint<Address>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>, _: Hint<i64>, _: Hint<u32>) -> device: usize,
        host: usize;

    cusolverDnXsyevd_bufferSize cusolverDnXsyevBatched_bufferSize
    (_: Hint<Handle>, _: Hint<u32>, _: Hint<u32>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>, _: Hint<i64>, _: Hint<u32>, _: Hint<Address>, _: Hint<u32>)
        -> device: usize, host: usize;
}
