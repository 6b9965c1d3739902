find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

memshift_test(base memshift_base)
