//! The names that NVIDIA's libraries export and we do not implement, so that programs which
//! mention them still load. build.rs lists those of the table that no source file here names.

include!(concat!(env!("OUT_DIR"), "/unsupported.rs"));

// These came with later releases of cuDNN 9 than the table's.
egpusim_ffi::unsupported! {
    crate::dnn::status::Status::NotSupported;
    cudnnB2BCausalConv1dBackward cudnnB2BCausalConv1dForward cudnnCausalConv1dBackward
    cudnnCausalConv1dForward cudnnCausalConv1dNwhBackward cudnnCausalConv1dNwhForward
    cudnnFFTCausalConv1dBackward cudnnFFTCausalConv1dForward cudnnGnnAggHgBasisPostBackward
    cudnnGnnAggHgBasisPostForward cudnnGnnAggSimpleBackward cudnnGnnAggSimpleForward
    cudnnGnnMhaGatBackward cudnnGnnMhaGatForward cudnnGnnMhaGatV2Backward cudnnGnnMhaGatV2Forward
    cudnnGnnMhaSimpleBackward cudnnGnnMhaSimpleForward cudnnLongFFTCausalConv1dBackward
    cudnnLongFFTCausalConv1dForward cudnnLongFFTCausalConv1dGetBufferSizes
    cudnnSubquadraticOpsVersionCheck
}
