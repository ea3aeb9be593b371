# Each scenario installs clmux on a machine of its own, under a real systemd. They need root.
set(payload "${CMAKE_CURRENT_BINARY_DIR}/payload")

add_test(NAME service.packages_are_made
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/make-payload.sh" "${PROJECT_BINARY_DIR}" $<TARGET_FILE:watched_client> "${payload}")
set_tests_properties(service.packages_are_made PROPERTIES FIXTURES_SETUP service_payload)

foreach(scenario IN ITEMS packages units tools prefix)
  add_test(NAME service.${scenario} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/machine.sh" "${payload}" ${scenario})
  set_tests_properties(service.${scenario} PROPERTIES FIXTURES_REQUIRED service_payload)
endforeach()

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
# Packages are never made from such a build.
if(CLMUX_SANITIZE)
  set_tests_properties(${tests} PROPERTIES DISABLED ON)
endif()
