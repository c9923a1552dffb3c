//! The names that NVIDIA's libraries export and we do not implement, so that programs which
//! mention them still load. Take a name out of its list when you implement it.

mod driver;
mod runtime;
