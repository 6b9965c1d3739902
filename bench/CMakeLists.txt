add_executable(device_bench device/main.cc)
target_link_libraries(device_bench PRIVATE memshift_cli)

add_executable(store_bench store/main.cc)
target_link_libraries(store_bench PRIVATE memshift_memory_store)

add_executable(onednn_ceiling ceiling/main.cc)
target_link_libraries(onednn_ceiling PRIVATE DNNL::dnnl)
