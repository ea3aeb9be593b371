add_subdirectory(session)
add_subdirectory(ctl)
