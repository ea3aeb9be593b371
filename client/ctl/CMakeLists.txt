add_executable(clmuxctl admin.cpp main.cpp private_daemon.cpp reports.cpp)
target_link_libraries(clmuxctl PRIVATE clmux_handshake clmux_control_rpc CLI11::CLI11 nlohmann_json::nlohmann_json)
set_property(SOURCE main.cpp PROPERTY COMPILE_DEFINITIONS CLMUX_VERSION="${PROJECT_VERSION}")

install(TARGETS clmuxctl)
