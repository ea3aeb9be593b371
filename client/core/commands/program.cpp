#include "client/core/commands/program.hpp"

#include "common/os/segment.hpp"

namespace clmux::detail {
namespace {

using common::pass_on;
using common::result;

/// Longer code, such as an FPGA image, travels in a segment.
constexpr std::size_t max_inline_code = std::size_t{1} << 20;

tl::unexpected<common::error> variables_are_lost() {
  return common::fail(common::error_code::device_lost,
                      "the values of the program's variables were lost when the device's worker was replaced: build "
                      "the program again, which starts them afresh, and keep what must last in buffers");
}

}  // namespace

result<std::shared_ptr<program>> program::build(const std::shared_ptr<link>& through, v1::BuildRequest request) {
  auto made = make_parent_owned<program>();
  if (request.code().size() > max_inline_code) {
    auto file = common::segment_holding(request.code());
    if (!file) return pass_on(file);
    made->m_code = std::make_shared<parent_only_file>(std::move(*file));
    request.set_code_size(request.code().size());
    std::string{}.swap(*request.mutable_code());
  }
  made->m_request = std::make_shared<v1::BuildRequest>(std::move(request));
  return made->build_on(through).map([&](const v1::BuildReply& reply) {
    made->m_kernels.assign(reply.kernels().begin(), reply.kernels().end());
    if (!made->m_variables) made->m_first_id.set(through->serial, made->m_id);
    made->m_log = reply.log();
    made->m_binary_type = reply.binary_type();
    made->m_names = kernel_names(reply);
    return made;
  });
}

result<std::string> program::binary_of(const std::shared_ptr<link>& through, v1::BuildRequest request) {
  request.set_for_binary(true);
  return build(through, std::move(request)).and_then([&](const std::shared_ptr<program>& made) {
    return through->remote->read_binary(made->m_id);
  });
}

program::~program() { release(); }

void program::release() {
  v1::Entry entry;
  entry.set_release_program(common::raw(m_id));
  if (std::exchange(m_id, {}) != common::program_id{}) m_built_on->send(entry);
  entry.set_release_segment(common::raw(m_code_id));
  if (std::exchange(m_code_id, {}) != common::segment_id{}) m_built_on->send(entry);
}

result<common::program_id> program::id_on(const std::shared_ptr<link>& through) {
  if (const common::program_id id = m_first_id.on(through->serial); id != common::program_id{}) return id;
  const std::lock_guard lock{m_mutex};
  if (auto moved = move_to(through); !moved) return pass_on(moved);
  variables_state before = variables_state::untouched;
  if (m_variables) m_variables->compare_exchange_strong(before, variables_state::in_use);
  if (before == variables_state::lost) return variables_are_lost();
  return m_id;
}

result<v1::QueryReply> program::query(const std::shared_ptr<link>& through, v1::QueryRequest request) {
  {
    const std::lock_guard lock{m_mutex};
    if (auto moved = move_to(through); !moved) return pass_on(moved);
    request.set_program(common::raw(m_id));
  }
  return through->remote->query(request);
}

result<> program::move_to(const std::shared_ptr<link>& through) {
  if (m_built_on == through && m_id != common::program_id{}) return {};
  // Another thread may have moved on to a newer link already.
  if (through->has_ended) return tl::unexpected{*through->ended_by};
  if (m_variables && lose_variables(*m_variables)) return variables_are_lost();
  result<> built =
      build_on(through).and_then([&](const v1::BuildReply& reply) { return check_same_kernels(reply, m_names); });
  if (!built) release();
  return built;
}

result<v1::BuildReply> program::build_on(const std::shared_ptr<link>& through) {
  release();
  m_built_on = through;
  if (m_code) {
    const auto segment = through->remote->add_segment(m_code);
    if (!segment) return pass_on(segment);
    m_code_id = *segment;
    auto request = std::make_shared<v1::BuildRequest>(*m_request);
    request->set_code_segment(common::raw(m_code_id));
    m_request = std::move(request);
  }
  return through->remote->build(m_request).map([&](session::made_program made) {
    m_id = made.id;
    m_variables = std::move(made.variables);
    return std::move(made.built);
  });
}

}  // namespace clmux::detail
