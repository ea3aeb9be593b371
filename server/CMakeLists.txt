add_subdirectory(device)
add_subdirectory(worker)
add_subdirectory(supervisor)
add_subdirectory(kubernetes)
