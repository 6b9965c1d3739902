# The host's side of the back end. The tests link it to a simulator in place of the libraries.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(memshift_cuda_host OBJECT ${sources})
target_include_directories(memshift_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE})
target_link_libraries(memshift_cuda_host PUBLIC memshift_base)

add_library(memshift_cuda MODULE launch.cu flash_attention.cu fit_products.cu coded_product.cu)
set_target_properties(memshift_cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib CUDA_ARCHITECTURES "80-real;90")
# Its instructions exist on compute capability 9.0 alone, which CMake 3.25 cannot name.
add_library(memshift_hopper OBJECT hopper_attention.cu)
set_target_properties(memshift_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
# CUTLASS annotates defaulted functions, of which nvcc warns.
target_compile_options(memshift_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a -diag-suppress=20012)
target_include_directories(memshift_hopper PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(memshift_hopper SYSTEM PRIVATE
  ${FLASHINFER}/cutlass/include ${FLASHINFER}/cutlass/tools/util/include)
foreach(target memshift_cuda memshift_hopper)
  # FlashInfer needs the copy of CCCL that comes with it, ahead of the toolkit's.
  target_include_directories(${target} PRIVATE
    ${FLASHINFER}/cccl/libcudacxx/include ${FLASHINFER}/cccl/cub ${FLASHINFER}/cccl/thrust
    ${FLASHINFER}/include)
  # CMake 3.25 turns CUDA_STANDARD 20 into C++17.
  set_target_properties(${target} PROPERTIES CUDA_STANDARD_REQUIRED OFF)
  target_compile_options(${target} PRIVATE -std=c++20 --expt-relaxed-constexpr)
endforeach()
# Never CUDA::cuda_driver: the runtime finds the driver itself.
target_link_libraries(memshift_cuda PRIVATE
  memshift_cuda_host memshift_hopper CUDA::cublasLt ${NCCL_LIBRARY})
target_link_options(memshift_cuda PRIVATE LINKER:--no-undefined)
