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
    /// Null unless it has been built into an executable.
    std::shared_ptr<detail::program> code;
  };

  /// `given` is the source or the SPIR-V module, and `recipe` what a binary holds.
  program(context& home, origin kind, std::string given, std::shared_ptr<const v1::BuildRequest> recipe = nullptr)
      : owner{&home}, made_from{kind}, text{std::move(given)}, m_state{.recipe = std::move(recipe)} {}

  [[nodiscard]] state current() const;
  /// Throws unless it has one.
  [[nodiscard]] std::shared_ptr<detail::program> executable() const;

  /// The worker always has the arguments' descriptions of source. The program gets them unless its options say not.
  [[nodiscard]] bool shows_arguments() const;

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
