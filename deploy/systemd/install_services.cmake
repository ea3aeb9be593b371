# Part of the install. The services name the programs by their full paths, which `cmake --install --prefix` settles only
# as it runs.

# `bindir` and `destination` may be relative to the prefix.
function(clmux_install_service template bindir destination)
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
  cmake_path(APPEND prefix "${bindir}" OUTPUT_VARIABLE bindir)
  string(REPLACE "%" "%%" bindir "${bindir}")
  cmake_path(APPEND prefix "${destination}" clmuxd.service OUTPUT_VARIABLE unit)
  message(STATUS "Installing: $ENV{DESTDIR}${unit}")
  configure_file("${template}" "$ENV{DESTDIR}${unit}" @ONLY NO_SOURCE_PERMISSIONS)
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} "${unit}" PARENT_SCOPE)
endfunction()
