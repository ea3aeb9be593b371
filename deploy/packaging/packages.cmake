# The Debian packages, one for each install component. `./run package` makes them.
set(debian "${CMAKE_CURRENT_LIST_DIR}/debian")
set(library_package "libclmux${PROJECT_VERSION_MAJOR}")

# The maintainer is whom Debian's own tools would name, or else the author of the last commit.
if(DEFINED ENV{DEBFULLNAME} AND DEFINED ENV{DEBEMAIL})
  set(CPACK_DEBIAN_PACKAGE_MAINTAINER "$ENV{DEBFULLNAME} <$ENV{DEBEMAIL}>")
else()
  execute_process(COMMAND git log -1 "--format=%an <%ae>" WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    OUTPUT_VARIABLE CPACK_DEBIAN_PACKAGE_MAINTAINER OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
set(CPACK_PACKAGE_CONTACT "The clmux maintainers <root@localhost>" CACHE STRING "The maintainer, if neither is known")

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "many processes share one OpenCL device")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS "${debian}/finish_staging.cmake")
set(CPACK_CLMUX_DATADIR "${CMAKE_INSTALL_DATADIR}")

set(CPACK_COMPONENTS_ALL daemon library development)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

set(CPACK_DEBIAN_DAEMON_PACKAGE_NAME clmux)
set(CPACK_DEBIAN_DAEMON_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_DAEMON_PACKAGE_DEPENDS "${library_package} (= ${PROJECT_VERSION}), systemd | systemd-sysusers")
set(CPACK_DEBIAN_DAEMON_PACKAGE_RECOMMENDS "pocl-opencl-icd | opencl-icd")
set(CPACK_DEBIAN_DAEMON_PACKAGE_SUGGESTS "bash-completion, graphviz")
set(CPACK_DEBIAN_DAEMON_PACKAGE_CONTROL_EXTRA "${debian}/conffiles;${debian}/postinst;${debian}/prerm;${debian}/postrm")
set(CPACK_DEBIAN_DAEMON_DESCRIPTION "A daemon owns the device's context and queues, and programs send it command
graphs. This package has the daemon, its systemd units, and clmuxctl, which
watches and controls it.")

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME "${library_package}")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SUGGESTS clmux)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "This package has the SYCL-like C++ library through which programs use the
daemon, and the ICD through which OpenCL programs do. It needs no other driver.")

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libclmux-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "${library_package} (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_RECOMMENDS clmux)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "This package has the library's headers, its CMake and pkg-config files, and the
protocol's definitions.")

include(CPack)
