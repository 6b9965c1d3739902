# Three small libraries, which are built from source on a system that lacks them. Those sources have
# Debian 12's versions, so that every build gives a word the same stem.
set(pool https://deb.debian.org/debian/pool/main)

pkg_check_modules(cmark IMPORTED_TARGET libcmark)
set(CMARK_LIBRARY PkgConfig::cmark)
if(NOT cmark_FOUND)
  memshift_fetch(CMARK_FOLDER cmark-0.30.2 ${pool}/c/cmark/cmark_0.30.2.orig.tar.gz
    6c7d2bcaea1433d977d8fed0b55b71c9d045a7cdf616e3cd2dce9007da753db3 *)
  block()
    set(CMAKE_UNITY_BUILD OFF)
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    set(CMARK_SHARED OFF)
    set(CMARK_TESTS OFF)
    add_subdirectory(${CMARK_FOLDER} cmark EXCLUDE_FROM_ALL SYSTEM)
  endblock()
  set(CMARK_LIBRARY cmark::cmark_static)
endif()

find_library(CSV_LIBRARY csv)
if(NOT CSV_LIBRARY)
  memshift_fetch(CSV_FOLDER libcsv-3.0.3 ${pool}/libc/libcsv/libcsv_3.0.3+dfsg.orig.tar.gz
    06fddfaca720a4be7603bad63eb1833bca5b6c5a69b42b1c518a02cda2a73aef COPYING* csv.h libcsv.c)
  add_library(csv SHARED ${CSV_FOLDER}/libcsv.c) # Its licence is the LGPL.
  target_include_directories(csv SYSTEM PUBLIC ${CSV_FOLDER})
  set(CSV_LIBRARY csv)
endif()

find_library(STEMMER_LIBRARY stemmer)
if(NOT STEMMER_LIBRARY)
  memshift_fetch(SNOWBALL_FOLDER snowball-2.2.0 ${pool}/s/snowball/snowball_2.2.0.orig.tar.gz
    425cdb5fba13a01db59a1713780f0662e984204f402d3dae1525bda9e6d30f1a *)
  execute_process(COMMAND make --silent libstemmer.a CC=${CMAKE_C_COMPILER} "CFLAGS=-O2 -fPIC -w"
    WORKING_DIRECTORY ${SNOWBALL_FOLDER} OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  add_library(stemmer STATIC IMPORTED)
  set_target_properties(stemmer PROPERTIES IMPORTED_LOCATION ${SNOWBALL_FOLDER}/libstemmer.a
    INTERFACE_INCLUDE_DIRECTORIES ${SNOWBALL_FOLDER}/include)
  set(STEMMER_LIBRARY stemmer)
endif()
