add_subdirectory(session)
add_subdirectory(graph)
add_subdirectory(api)
add_subdirectory(ctl)
