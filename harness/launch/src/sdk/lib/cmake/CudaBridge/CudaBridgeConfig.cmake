# Defines CudaBridge::cudabridge, and CudaBridge::cudabridge_static if that library is installed.
get_filename_component(_cudabridge_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(CudaBridge_INCLUDE_DIRS "${_cudabridge_prefix}/include" "${_cudabridge_prefix}/include/cudabridge")
set(CudaBridge_LIBRARIES CudaBridge::cudabridge)
if(APPLE)
  set(_cudabridge_file libcudabridge.1.dylib)
  set(_cudabridge_soname "@rpath/${_cudabridge_file}")
else()
  set(_cudabridge_file libcudabridge.so.1)
  set(_cudabridge_soname "${_cudabridge_file}")
endif()

if(NOT TARGET CudaBridge::cudabridge)
  add_library(CudaBridge::cudabridge SHARED IMPORTED)
  set_target_properties(CudaBridge::cudabridge PROPERTIES
    IMPORTED_LOCATION "${_cudabridge_prefix}/lib/${_cudabridge_file}"
    IMPORTED_SONAME "${_cudabridge_soname}"
    INTERFACE_INCLUDE_DIRECTORIES "${CudaBridge_INCLUDE_DIRS}")
  if(EXISTS "${_cudabridge_prefix}/lib/libcudabridge.a")
    add_library(CudaBridge::cudabridge_static STATIC IMPORTED)
    set_target_properties(CudaBridge::cudabridge_static PROPERTIES
      IMPORTED_LOCATION "${_cudabridge_prefix}/lib/libcudabridge.a"
      INTERFACE_INCLUDE_DIRECTORIES "${CudaBridge_INCLUDE_DIRS}"
      INTERFACE_LINK_LIBRARIES "pthread;m;${CMAKE_DL_LIBS}")
  endif()
endif()
