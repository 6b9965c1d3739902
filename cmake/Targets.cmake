add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-sign-compare>")

if(MEMSHIFT_SANITIZERS)
  add_compile_options(-fsanitize=${MEMSHIFT_SANITIZERS} -fno-sanitize-recover=all -g1 -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${MEMSHIFT_SANITIZERS})
endif()

# A static library of the .cc files in and below the current folder. The arguments are what it links.
function(memshift_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/(main\\.cc|example/.*)$")
  if(name STREQUAL kernels) # Each back end is a library of its own.
    file(GLOB sources CONFIGURE_DEPENDS *.cc)
  endif()
  add_library(memshift_${name} STATIC ${sources})
  target_include_directories(memshift_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(memshift_${name} PUBLIC ${ARGN})
endfunction()

# Lets the target's sources include the file NAME as a string literal, from "NAME.inc".
function(memshift_embed target file)
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()

# One GoogleTest program of the .cc files under tests/<folder>. The other arguments are what it links.
function(memshift_test folder)
  string(REPLACE "/" "_" name ${folder}_test)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cc)
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${name} PRIVATE -O1)
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main ${ARGN})
  # Tests run side by side, where threads that spin at a barrier starve those that they wait for.
  gtest_discover_tests(${name} DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300 ENVIRONMENT GOMP_SPINCOUNT=1000)
endfunction()
