add_subdirectory(daemon)
add_subdirectory(library)
