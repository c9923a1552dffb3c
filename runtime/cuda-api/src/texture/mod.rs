//! CUDA arrays, and texture and surface objects. Which arguments are refused, and with what error,
//! follows a real driver's answers.
//!
//! Left out: block-compressed and video formats, sparse arrays, and texture references.

mod array;
mod array_calls;
mod copies;
mod element;
mod limits;
mod object;
mod resource;
mod sampler;

pub(crate) use array::Array;
pub(crate) use limits::limit;
pub(crate) use object::check_filtering;
