enable_language(C) # gRPC's and Threads' own files need it.
include(${CMAKE_CURRENT_LIST_DIR}/ClientDependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/memshiftTargets.cmake)
