# An ordinary CUDA project: separable compilation, the toolkit's imported targets, and parallel tests.
cmake_minimum_required(VERSION 3.24)
project(squares LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)

add_library(square STATIC square.cu)
add_executable(squares squares.cu)
set_target_properties(square squares PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_link_libraries(squares square CUDA::cudart)

enable_testing()
foreach(count RANGE 1 8)
  add_test(NAME squares_${count} COMMAND squares ${count})
endforeach()
