memshift_library(worker memshift_client memshift_reuse memshift_services_common absl::random_random
                 CURL::libcurl)
foreach(file page.html page.css page.js)
  memshift_embed(memshift_worker ${CMAKE_CURRENT_SOURCE_DIR}/dashboard/${file})
endforeach()
