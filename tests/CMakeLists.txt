find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

memshift_test(base memshift_base)
memshift_test(services/memory_store memshift_memory_store memshift_client)
memshift_test(client/cli memshift_cli)
