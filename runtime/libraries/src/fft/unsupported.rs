//! The rest of cuFFT.

egpusim_ffi::unsupported! {
    super::Status::NotSupported;
    cufftGetPlanPropertyInt64 cufftResetPlanProperty cufftSetPlanPropertyInt64 cufftXtClearCallback
    cufftXtExecDescriptor cufftXtExecDescriptorC2C cufftXtExecDescriptorC2R cufftXtExecDescriptorD2Z
    cufftXtExecDescriptorR2C cufftXtExecDescriptorZ2D cufftXtExecDescriptorZ2Z cufftXtFree
    cufftXtMalloc cufftXtMemcpy cufftXtQueryPlan cufftXtSetCallback cufftXtSetCallbackSharedSize
    cufftXtSetGPUs cufftXtSetJITCallback cufftXtSetWorkArea cufftXtSetWorkAreaPolicy
}
