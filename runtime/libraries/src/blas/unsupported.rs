//! The rest of cuBLAS and cuBLASLt 13.1.

egpusim_ffi::unsupported! {
    super::Status::NotSupported;
    cublasCdgmm cublasCdgmm_64 cublasCgbmv_v2 cublasCgbmv_v2_64 cublasCgelsBatched
    cublasCgemm3mBatched cublasCgemm3mBatched_64 cublasCgemm3mEx cublasCgemm3mEx_64
    cublasCgemm3mStridedBatched cublasCgemm3mStridedBatched_64 cublasCgemvBatched
    cublasCgemvBatched_64 cublasCgeqrfBatched cublasCgetrfBatched cublasCgetriBatched
    cublasCgetrsBatched cublasChbmv_v2 cublasChbmv_v2_64 cublasChemm_v2 cublasChemm_v2_64
    cublasChemv_v2 cublasChemv_v2_64 cublasCher2_v2 cublasCher2_v2_64 cublasCher2k_v2
    cublasCher2k_v2_64 cublasCher_v2 cublasCher_v2_64 cublasCherk3mEx cublasCherk3mEx_64
    cublasCherkEx cublasCherkEx_64 cublasCherk_v2 cublasCherk_v2_64 cublasCherkx cublasCherkx_64
    cublasChpmv_v2 cublasChpmv_v2_64 cublasChpr2_v2 cublasChpr2_v2_64 cublasChpr_v2 cublasChpr_v2_64
    cublasCmatinvBatched cublasCsymm_v2 cublasCsymm_v2_64 cublasCsymv_v2 cublasCsymv_v2_64
    cublasCsyr2_v2 cublasCsyr2_v2_64 cublasCsyr2k_v2 cublasCsyr2k_v2_64 cublasCsyr_v2
    cublasCsyr_v2_64 cublasCsyrk3mEx cublasCsyrk3mEx_64 cublasCsyrkEx cublasCsyrkEx_64
    cublasCsyrk_v2 cublasCsyrk_v2_64 cublasCsyrkx cublasCsyrkx_64 cublasCtbmv_v2 cublasCtbmv_v2_64
    cublasCtbsv_v2 cublasCtbsv_v2_64 cublasCtpmv_v2 cublasCtpmv_v2_64 cublasCtpsv_v2
    cublasCtpsv_v2_64 cublasCtpttr cublasCtrmm_v2 cublasCtrmm_v2_64 cublasCtrmv_v2 cublasCtrmv_v2_64
    cublasCtrsmBatched cublasCtrsmBatched_64 cublasCtrsm_v2 cublasCtrsm_v2_64 cublasCtrsv_v2
    cublasCtrsv_v2_64 cublasCtrttp cublasDdgmm cublasDdgmm_64 cublasDgbmv_v2 cublasDgbmv_v2_64
    cublasDgelsBatched cublasDgemmGroupedBatched cublasDgemmGroupedBatched_64 cublasDgemvBatched
    cublasDgemvBatched_64 cublasDgeqrfBatched cublasDgetriBatched cublasDgetrsBatched
    cublasDmatinvBatched cublasDsbmv_v2 cublasDsbmv_v2_64 cublasDspmv_v2 cublasDspmv_v2_64
    cublasDspr2_v2 cublasDspr2_v2_64 cublasDspr_v2 cublasDspr_v2_64 cublasDsymm_v2 cublasDsymm_v2_64
    cublasDsymv_v2 cublasDsymv_v2_64 cublasDsyr2_v2 cublasDsyr2_v2_64 cublasDsyr2k_v2
    cublasDsyr2k_v2_64 cublasDsyr_v2 cublasDsyr_v2_64 cublasDsyrk_v2 cublasDsyrk_v2_64 cublasDsyrkx
    cublasDsyrkx_64 cublasDtbmv_v2 cublasDtbmv_v2_64 cublasDtbsv_v2 cublasDtbsv_v2_64 cublasDtpmv_v2
    cublasDtpmv_v2_64 cublasDtpsv_v2 cublasDtpsv_v2_64 cublasDtpttr cublasDtrmm_v2 cublasDtrmm_v2_64
    cublasDtrmv_v2 cublasDtrmv_v2_64 cublasDtrsmBatched cublasDtrsmBatched_64 cublasDtrsm_v2
    cublasDtrsm_v2_64 cublasDtrsv_v2 cublasDtrsv_v2_64 cublasDtrttp cublasGemmGroupedBatchedEx
    cublasGemmGroupedBatchedEx_64 cublasGetEmulationSpecialValuesSupport cublasGetEmulationStrategy
    cublasGetFixedPointEmulationMantissaBitCountPointer
    cublasGetFixedPointEmulationMantissaBitOffset cublasGetFixedPointEmulationMantissaControl
    cublasGetFixedPointEmulationMaxMantissaBitCount cublasGetLoggerCallback cublasHSHgemvBatched
    cublasHSHgemvBatched_64 cublasHSHgemvStridedBatched cublasHSHgemvStridedBatched_64
    cublasHSSgemvBatched cublasHSSgemvBatched_64 cublasHSSgemvStridedBatched
    cublasHSSgemvStridedBatched_64 cublasLoggerConfigure cublasLtDisableCpuInstructionsSetMask
    cublasLtEmulationDescCreate cublasLtEmulationDescDestroy cublasLtEmulationDescGetAttribute
    cublasLtEmulationDescInit_internal cublasLtEmulationDescSetAttribute
    cublasLtHeuristicsCacheGetCapacity cublasLtHeuristicsCacheSetCapacity cublasLtLoggerForceDisable
    cublasLtLoggerOpenFile cublasLtLoggerSetCallback cublasLtLoggerSetFile cublasLtLoggerSetLevel
    cublasLtLoggerSetMask cublasLtMatmulAlgoCapGetAttribute cublasLtMatmulAlgoConfigGetAttribute
    cublasLtMatmulAlgoConfigSetAttribute cublasLtMatmulAlgoGetIds cublasLtMatmulAlgoInit
    cublasLtMatrixTransform cublasLtMatrixTransformDescCreate cublasLtMatrixTransformDescDestroy
    cublasLtMatrixTransformDescGetAttribute cublasLtMatrixTransformDescInit_internal
    cublasLtMatrixTransformDescSetAttribute cublasRotgEx cublasRotmEx cublasRotmEx_64 cublasRotmgEx
    cublasSdgmm cublasSdgmm_64 cublasSetEmulationSpecialValuesSupport cublasSetEmulationStrategy
    cublasSetFixedPointEmulationMantissaBitCountPointer
    cublasSetFixedPointEmulationMantissaBitOffset cublasSetFixedPointEmulationMantissaControl
    cublasSetFixedPointEmulationMaxMantissaBitCount cublasSetLoggerCallback cublasSgbmv_v2
    cublasSgbmv_v2_64 cublasSgelsBatched cublasSgemmGroupedBatched cublasSgemmGroupedBatched_64
    cublasSgemvBatched cublasSgemvBatched_64 cublasSgeqrfBatched cublasSgetriBatched
    cublasSgetrsBatched cublasSmatinvBatched cublasSsbmv_v2 cublasSsbmv_v2_64 cublasSspmv_v2
    cublasSspmv_v2_64 cublasSspr2_v2 cublasSspr2_v2_64 cublasSspr_v2 cublasSspr_v2_64 cublasSsymm_v2
    cublasSsymm_v2_64 cublasSsymv_v2 cublasSsymv_v2_64 cublasSsyr2_v2 cublasSsyr2_v2_64
    cublasSsyr2k_v2 cublasSsyr2k_v2_64 cublasSsyr_v2 cublasSsyr_v2_64 cublasSsyrk_v2
    cublasSsyrk_v2_64 cublasSsyrkx cublasSsyrkx_64 cublasStbmv_v2 cublasStbmv_v2_64 cublasStbsv_v2
    cublasStbsv_v2_64 cublasStpmv_v2 cublasStpmv_v2_64 cublasStpsv_v2 cublasStpsv_v2_64 cublasStpttr
    cublasStrmm_v2 cublasStrmm_v2_64 cublasStrmv_v2 cublasStrmv_v2_64 cublasStrsmBatched
    cublasStrsmBatched_64 cublasStrsm_v2 cublasStrsm_v2_64 cublasStrsv_v2 cublasStrsv_v2_64
    cublasStrttp cublasTSSgemvBatched cublasTSSgemvBatched_64 cublasTSSgemvStridedBatched
    cublasTSSgemvStridedBatched_64 cublasTSTgemvBatched cublasTSTgemvBatched_64
    cublasTSTgemvStridedBatched cublasTSTgemvStridedBatched_64 cublasUint8gemmBias cublasZdgmm
    cublasZdgmm_64 cublasZgbmv_v2 cublasZgbmv_v2_64 cublasZgelsBatched cublasZgemvBatched
    cublasZgemvBatched_64 cublasZgeqrfBatched cublasZgetrfBatched cublasZgetriBatched
    cublasZgetrsBatched cublasZhbmv_v2 cublasZhbmv_v2_64 cublasZhemm_v2 cublasZhemm_v2_64
    cublasZhemv_v2 cublasZhemv_v2_64 cublasZher2_v2 cublasZher2_v2_64 cublasZher2k_v2
    cublasZher2k_v2_64 cublasZher_v2 cublasZher_v2_64 cublasZherk_v2 cublasZherk_v2_64 cublasZherkx
    cublasZherkx_64 cublasZhpmv_v2 cublasZhpmv_v2_64 cublasZhpr2_v2 cublasZhpr2_v2_64 cublasZhpr_v2
    cublasZhpr_v2_64 cublasZmatinvBatched cublasZsymm_v2 cublasZsymm_v2_64 cublasZsymv_v2
    cublasZsymv_v2_64 cublasZsyr2_v2 cublasZsyr2_v2_64 cublasZsyr2k_v2 cublasZsyr2k_v2_64
    cublasZsyr_v2 cublasZsyr_v2_64 cublasZsyrk_v2 cublasZsyrk_v2_64 cublasZsyrkx cublasZsyrkx_64
    cublasZtbmv_v2 cublasZtbmv_v2_64 cublasZtbsv_v2 cublasZtbsv_v2_64 cublasZtpmv_v2
    cublasZtpmv_v2_64 cublasZtpsv_v2 cublasZtpsv_v2_64 cublasZtpttr cublasZtrmm_v2 cublasZtrmm_v2_64
    cublasZtrmv_v2 cublasZtrmv_v2_64 cublasZtrsmBatched cublasZtrsmBatched_64 cublasZtrsm_v2
    cublasZtrsm_v2_64 cublasZtrsv_v2 cublasZtrsv_v2_64 cublasZtrttp
}

// cuBLASXt.
egpusim_ffi::unsupported! {
    super::Status::NotSupported;
    cublasXtCgemm cublasXtChemm cublasXtCher2k cublasXtCherk cublasXtCherkx cublasXtCreate
    cublasXtCspmm cublasXtCsymm cublasXtCsyr2k cublasXtCsyrk cublasXtCsyrkx cublasXtCtrmm
    cublasXtCtrsm cublasXtDestroy cublasXtDeviceSelect cublasXtDgemm cublasXtDspmm cublasXtDsymm
    cublasXtDsyr2k cublasXtDsyrk cublasXtDsyrkx cublasXtDtrmm cublasXtDtrsm cublasXtGetBlockDim
    cublasXtGetNumBoards cublasXtGetPinningMemMode cublasXtMaxBoards cublasXtSetBlockDim
    cublasXtSetCpuRatio cublasXtSetCpuRoutine cublasXtSetPinningMemMode cublasXtSgemm cublasXtSspmm
    cublasXtSsymm cublasXtSsyr2k cublasXtSsyrk cublasXtSsyrkx cublasXtStrmm cublasXtStrsm
    cublasXtZgemm cublasXtZhemm cublasXtZher2k cublasXtZherk cublasXtZherkx cublasXtZspmm
    cublasXtZsymm cublasXtZsyr2k cublasXtZsyrk cublasXtZsyrkx cublasXtZtrmm cublasXtZtrsm
}

// The legacy API. Most of its calls have no status of their own, but `cublasInit` and
// `cublasGetError` do.
egpusim_ffi::unsupported! {
    super::Status::NotSupported;
    cublasAlloc cublasCaxpy cublasCcopy cublasCdotc cublasCdotu cublasCgbmv cublasCgemm cublasCgemv
    cublasCgerc cublasCgeru cublasChbmv cublasChemm cublasChemv cublasCher cublasCher2 cublasCher2k
    cublasCherk cublasChpmv cublasChpr cublasChpr2 cublasCrot cublasCrotg cublasCscal cublasCsrot
    cublasCsscal cublasCswap cublasCsymm cublasCsyr2k cublasCsyrk cublasCtbmv cublasCtbsv
    cublasCtpmv cublasCtpsv cublasCtrmm cublasCtrmv cublasCtrsm cublasCtrsv cublasDasum cublasDaxpy
    cublasDcopy cublasDdot cublasDgbmv cublasDgemm cublasDgemv cublasDger cublasDnrm2 cublasDrot
    cublasDrotg cublasDrotm cublasDrotmg cublasDsbmv cublasDscal cublasDspmv cublasDspr cublasDspr2
    cublasDswap cublasDsymm cublasDsymv cublasDsyr cublasDsyr2 cublasDsyr2k cublasDsyrk cublasDtbmv
    cublasDtbsv cublasDtpmv cublasDtpsv cublasDtrmm cublasDtrmv cublasDtrsm cublasDtrsv cublasDzasum
    cublasDznrm2 cublasFree cublasGetError cublasGetVersion cublasIcamax cublasIcamin cublasIdamax
    cublasIdamin cublasInit cublasIsamax cublasIsamin cublasIzamax cublasIzamin cublasSasum
    cublasSaxpy cublasScasum cublasScnrm2 cublasScopy cublasSdot cublasSetKernelStream cublasSgbmv
    cublasSgemm cublasSgemv cublasSger cublasShutdown cublasSnrm2 cublasSrot cublasSrotg cublasSrotm
    cublasSrotmg cublasSsbmv cublasSscal cublasSspmv cublasSspr cublasSspr2 cublasSswap cublasSsymm
    cublasSsymv cublasSsyr cublasSsyr2 cublasSsyr2k cublasSsyrk cublasStbmv cublasStbsv cublasStpmv
    cublasStpsv cublasStrmm cublasStrmv cublasStrsm cublasStrsv cublasZaxpy cublasZcopy cublasZdotc
    cublasZdotu cublasZdrot cublasZdscal cublasZgbmv cublasZgemm cublasZgemv cublasZgerc cublasZgeru
    cublasZhbmv cublasZhemm cublasZhemv cublasZher cublasZher2 cublasZher2k cublasZherk cublasZhpmv
    cublasZhpr cublasZhpr2 cublasZrot cublasZrotg cublasZscal cublasZswap cublasZsymm cublasZsyr2k
    cublasZsyrk cublasZtbmv cublasZtbsv cublasZtpmv cublasZtpsv cublasZtrmm cublasZtrmv cublasZtrsm
    cublasZtrsv
}
