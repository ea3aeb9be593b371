#pragma once

#include <map>
#include <set>

#include "server/device/cuda/ptx/kernel_abi.hpp"
#include "server/device/cuda/ptx/outline.hpp"

namespace clmux::server::ptx {

/// Every name that the edits add starts with this.
inline constexpr std::string_view own_prefix = "clmux_ptx_";

/// What a module declares for its items' edits.
std::string shared_declarations();

/// Edits one item, as far as that needs no knowledge of the others.
class item_editor {
 public:
  /// With `moves_constants`, constant memory becomes global memory.
  item_editor(const item& subject, bool moves_constants);

  /// Why CUDA cannot have it, such as "uses images". Empty if it can.
  [[nodiscard]] const std::string& obstacle() const { return m_obstacle; }
  /// Every word of its statements or of its initial value.
  [[nodiscard]] const std::set<token>& mentions() const { return m_mentions; }
  [[nodiscard]] bool reads_range() const { return m_reads_range; }
  [[nodiscard]] const kernel_abi& abi() const { return m_abi; }

  /// For a kernel, once. `for_functions` is whether any function that it may call `reads_range`.
  void pass_range(bool for_functions);

  [[nodiscard]] std::string text() const;

 private:
  void edit_variable();
  void edit_parameter(tokens declaration);
  void edit_statement(tokens statement);
  void edit_constant_access(token instruction);
  void edit_range_read(tokens statement);
  void edit_local_read(tokens statement);

  void replace(std::string_view old, std::string text);
  void append(token last, std::string text) { replace(last.substr(last.size()), std::move(text)); }
  void give_up(std::string reason);

  const item* m_item;
  bool m_moves_constants;
  /// By where they start, and then by how much they replace.
  std::multimap<std::pair<const char*, std::size_t>, std::string> m_splices;
  std::string m_obstacle;
  std::set<token> m_mentions;
  bool m_reads_range = false;
  kernel_abi m_abi;
  /// The names of parameters that point to local memory, and of images and samplers.
  std::set<token> m_locals;
  std::set<token> m_opaque;
};

}  // namespace clmux::server::ptx
