# systemd looks under lib/ whatever the platform's library directory is. It finds user units under share/ in ~/.local too.
install(FILES systemd/clmux.sysusers DESTINATION lib/sysusers.d RENAME clmux.conf)
install(SCRIPT systemd/install_services.cmake)
function(install_units manager destination)
  install(FILES systemd/${manager}/clmuxd.socket DESTINATION "${destination}")
  install(CODE "clmux_install_service([[${CMAKE_CURRENT_SOURCE_DIR}/systemd/${manager}/clmuxd.service.in]]
    [[${CMAKE_INSTALL_BINDIR}]] [[${destination}]])")
endfunction()
install_units(system lib/systemd/system)
install_units(user "${CMAKE_INSTALL_DATADIR}/systemd/user")

# Only the package puts it in /etc, since an install would overwrite the administrator's.
install(FILES packaging/clmux.toml DESTINATION "${CMAKE_INSTALL_DATADIR}/clmux")
install(FILES packaging/clmuxctl.bash DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions" RENAME clmuxctl)
install(FILES packaging/clmuxd.bash DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions" RENAME clmuxd)
install(FILES packaging/man/clmuxctl.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(FILES packaging/man/clmux.toml.5 DESTINATION "${CMAKE_INSTALL_MANDIR}/man5")
install(FILES packaging/man/clmuxd.8 DESTINATION "${CMAKE_INSTALL_MANDIR}/man8")
install(DIRECTORY ../docs/ DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY cluster DESTINATION "${CMAKE_INSTALL_DATADIR}/clmux" USE_SOURCE_PERMISSIONS)

if(PROJECT_IS_TOP_LEVEL)
  include(packaging/packages.cmake)
endif()
