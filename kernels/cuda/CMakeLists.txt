# The host's side of the back end. The tests link it to a simulator in place of the libraries.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(memshift_cuda_host OBJECT ${sources})
target_include_directories(memshift_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE})
target_link_libraries(memshift_cuda_host PUBLIC memshift_base)

add_library(memshift_cuda MODULE launch.cu flash_attention.cu)
set_target_properties(memshift_cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib CUDA_ARCHITECTURES "80-real;90"
  CUDA_STANDARD_REQUIRED OFF)
# FlashInfer needs the copy of CCCL that comes with it, ahead of the toolkit's.
target_include_directories(memshift_cuda PRIVATE
  ${FLASHINFER}/cccl/libcudacxx/include ${FLASHINFER}/cccl/cub ${FLASHINFER}/cccl/thrust
  ${FLASHINFER}/include)
# CMake 3.25 turns CUDA_STANDARD 20 into C++17.
target_compile_options(memshift_cuda PRIVATE -std=c++20 --expt-relaxed-constexpr)
# Never CUDA::cuda_driver: the runtime finds the driver itself.
target_link_libraries(memshift_cuda PRIVATE memshift_cuda_host CUDA::cublasLt ${NCCL_LIBRARY})
target_link_options(memshift_cuda PRIVATE LINKER:--no-undefined)
