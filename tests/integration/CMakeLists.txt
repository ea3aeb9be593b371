add_subdirectory(daemon)
