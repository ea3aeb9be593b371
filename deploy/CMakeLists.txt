# systemd looks under lib/ whatever the platform's library directory is.
install(FILES systemd/clmux.sysusers DESTINATION lib/sysusers.d RENAME clmux.conf)

# The unit names clmuxd by its full path, which `cmake --install --prefix` settles only as it runs.
install(CODE "
  set(template [[${CMAKE_CURRENT_SOURCE_DIR}/systemd/clmuxd.service.in]])
  set(bindir [[${CMAKE_INSTALL_BINDIR}]])")
install(CODE [[
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
  cmake_path(APPEND prefix "${bindir}" clmuxd OUTPUT_VARIABLE clmuxd)
  string(REPLACE "%" "%%" clmuxd "${clmuxd}")
  cmake_path(APPEND prefix lib/systemd/system/clmuxd.service OUTPUT_VARIABLE unit)
  message(STATUS "Installing: $ENV{DESTDIR}${unit}")
  configure_file("${template}" "$ENV{DESTDIR}${unit}" @ONLY NO_SOURCE_PERMISSIONS)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${unit}")]])
