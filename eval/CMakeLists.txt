memshift_library(eval memshift_client memshift_node)
target_compile_options(memshift_eval PRIVATE -O1) # Its time goes in the libraries that it calls.
