find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

memshift_test(base memshift_base)
memshift_test(kernels memshift_kernels)
target_compile_options(kernels_test PRIVATE -fno-sanitize=thread) # Its plain loops would take minutes.
memshift_test(core/hub memshift_hub memshift_services_common)
memshift_test(core/text memshift_text)
memshift_test(core/kv memshift_kernels memshift_kv)
memshift_test(core/model memshift_model)
memshift_test(core/schedule memshift_schedule)
memshift_test(core/reuse memshift_reuse)
memshift_test(core/session memshift_session)
memshift_test(services/memory_store memshift_memory_store memshift_client)
memshift_test(services/corrector memshift_corrector memshift_memory_store)
memshift_test(services/worker memshift_worker)
memshift_test(eval memshift_eval)
memshift_test(cli memshift_cli)
memshift_test(fuzz memshift_cli)

if(MEMSHIFT_CUDA)
  file(GLOB simulator CONFIGURE_DEPENDS kernels/simulator/*.cc)
  add_library(cuda_simulator MODULE ${simulator})
  set_target_properties(cuda_simulator PROPERTIES UNITY_BUILD OFF)
  target_compile_options(cuda_simulator PRIVATE -O3 -fopenmp-simd -fno-strict-aliasing)
  target_link_libraries(cuda_simulator PRIVATE memshift_cuda_host)
  # Its own functions, even in a process that has loaded the real libraries.
  target_link_options(cuda_simulator PRIVATE LINKER:--no-undefined,-Bsymbolic-functions)
endif()

add_library(faulty_disk MODULE support/faulty_disk/preload.cc)

# Programs through which the Python tests reach the libraries.
foreach(probe text_probe logits_probe repair_probe)
  add_executable(${probe} reference/${probe}.cc)
  set_target_properties(${probe} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${probe} PRIVATE -O1)
  target_link_libraries(${probe} PRIVATE memshift_reuse GTest::gmock)
endforeach()

foreach(folder e2e faults reference fleet deploy)
  add_test(NAME python.${folder} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/.tools/python/bin/python -m pytest tests/${folder})
  set_tests_properties(python.${folder} PROPERTIES
    COST 1000  # The longest, so they start first.
    LABELS python TIMEOUT 1800 ENVIRONMENT MEMSHIFT_BUILD=${PROJECT_BINARY_DIR})
endforeach()
