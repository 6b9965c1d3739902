add_subdirectory(cpu)
memshift_library(kernels memshift_cpu)
