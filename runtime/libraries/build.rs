//! Exports the rest of the math libraries' calls, from the table of NVIDIA's headers.

#[path = "../cuda-api/abi/stubs.rs"]
mod stubs;

const STATUSES: [(&str, &str); 6] = [
    ("cublas", "crate::blas::Status::NotSupported"),
    ("cudnn", "crate::dnn::status::Status::NotSupported"),
    ("cufft", "crate::fft::Status::NotSupported"),
    ("curand", "crate::rand::Status::TypeError"),
    ("cusolver", "crate::solver::Status::NotSupported"),
    ("cusparse", "crate::sparse::Status::NotSupported"),
];

fn main() {
    stubs::write(include_str!("../cuda-api/abi/libraries.txt"), &STATUSES);
}
