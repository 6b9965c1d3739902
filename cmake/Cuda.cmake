# ./run finds nvcc, fetches what the toolkit lacks into .tools/, and turns this on.
option(MEMSHIFT_CUDA "Build the CUDA back end" OFF)
if(MEMSHIFT_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES 80)
  enable_language(CUDA)
  find_package(CUDAToolkit 13 REQUIRED)
  set(FLASHINFER ${PROJECT_SOURCE_DIR}/.tools/flashinfer/flashinfer/data
      CACHE PATH "The data folder of FlashInfer's wheel")
  set(wheel ${PROJECT_SOURCE_DIR}/.tools/nccl/nvidia/nccl)
  find_path(NCCL_INCLUDE nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${wheel}/include REQUIRED)
  find_library(NCCL_LIBRARY libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR} ${wheel}/lib REQUIRED)
endif()
