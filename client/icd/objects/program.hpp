#pragma once

#include <map>
#include <optional>

#include "client/core/commands/program.hpp"
#include "client/icd/objects/context.hpp"

namespace clmux::icd {

class program : public object<program, cl_program, CL_INVALID_PROGRAM> {
 public:
  enum class origin : std::uint8_t { source, spirv, binary, link };

  /// The outcome of its latest build, compilation or link.
  struct state {
    cl_build_status status = CL_BUILD_NONE;
    /// Empty if the program gave a null pointer.
    std::optional<std::string> options;
    std::string log;
    /// What makes its binary. Null if it has none.
    std::shared_ptr<const v1::BuildRequest> recipe;
    cl_program_binary_type type = CL_PROGRAM_BINARY_TYPE_NONE;
    /// Null until the program has it, or asks for it. Its size and its bytes are asked for apart, and must agree.
    std::shared_ptr<const std::string> binary;
    /// Null unless it has been built into an executable.
    std::shared_ptr<detail::program> code;
  };

  /// `given` is the source or the SPIR-V module.
  program(context& home, origin kind, std::string given) : owner{&home}, made_from{kind}, text{std::move(given)} {}
  /// From a binary.
  program(context& home, state loaded) : owner{&home}, made_from{origin::binary}, m_state{std::move(loaded)} {}

  [[nodiscard]] state current() const;
  /// Throws unless it has one.
  [[nodiscard]] std::shared_ptr<detail::program> executable() const;
  /// The driver's own. It is empty if the program has none, and the first call may wait for the compiler.
  std::shared_ptr<const std::string> binary();

  /// The worker always has the arguments' descriptions of source. The program gets them unless its options say not.
  [[nodiscard]] bool shows_arguments() const;
  /// False if its options tell that the driver will refuse a work-group size that does not divide the range.
  [[nodiscard]] bool may_take_uneven_groups() const;
  /// The driver's answer about the executable. Throws the driver's error.
  [[nodiscard]] std::vector<std::size_t> query(v1::QueryRequest request) const;

  /// Throws if it has kernels, or another build is in progress. `end_build` must follow.
  void begin_build(std::optional<std::string> options);
  void end_build(state outcome);
  /// The executable, which then stays until `drop_kernel`.
  std::shared_ptr<detail::program> add_kernel();
  void drop_kernel();

  void specialize(std::uint32_t id, std::string value);
  /// For its module, with the constants set so far.
  [[nodiscard]] v1::BuildRequest spirv_request() const;

  const ref<context> owner;
  const origin made_from;
  const std::string text;

 private:
  mutable std::mutex m_mutex;
  state m_state;
  std::size_t m_kernels = 0;
  std::map<std::uint32_t, std::string> m_constants;
};

}  // namespace clmux::icd
