add_subdirectory(daemon)
add_subdirectory(library)
add_subdirectory(fpga)
add_subdirectory(security)
