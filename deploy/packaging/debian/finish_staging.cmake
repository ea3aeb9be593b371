# CPack runs this once it has installed each component in a directory of its own. It adds what only a package has.
foreach(component IN LISTS CPACK_COMPONENTS_ALL)
  string(TOUPPER "${component}" key)
  set(package "${CPACK_DEBIAN_${key}_PACKAGE_NAME}")
  set(root "${CPACK_TEMPORARY_DIRECTORY}/${component}")
  set(documents "${root}/usr/share/doc/${package}")

  configure_file("${CMAKE_CURRENT_LIST_DIR}/copyright" "${documents}/copyright" COPYONLY NO_SOURCE_PERMISSIONS)
  if(component STREQUAL "daemon")
    configure_file("${root}/usr/${CPACK_CLMUX_DATADIR}/clmux/clmux.toml" "${root}/etc/clmux/clmux.toml" COPYONLY)
    configure_file("${CMAKE_CURRENT_LIST_DIR}/user-managers" "${root}/usr/libexec/clmux/user-managers" COPYONLY)
  endif()

  file(GLOB pages "${root}/usr/share/man/*/*")
  if(pages)
    execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
  endif()

  # Directories, and files that the install copies with their modes, would otherwise show the builder's umask.
  execute_process(COMMAND chmod -R u+w,go-w,a+rX "${root}" COMMAND_ERROR_IS_FATAL ANY)
endforeach()
