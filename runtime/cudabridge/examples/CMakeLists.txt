# cmake -S . -B build -DCMAKE_PREFIX_PATH="$(egpusim sdk)" && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(cudabridge_examples C)
find_package(CudaBridge 1.0 REQUIRED)

foreach(example vector_add safety)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} CudaBridge::cudabridge)
endforeach()
