#include "client/graph/program.hpp"

#include <algorithm>
#include <cstring>

#include "client/graph/runtime.hpp"
#include "common/segment.hpp"

namespace clmux::detail {
namespace {

using common::pass_on;
using common::result;

/// Longer code, such as an FPGA image, travels in a segment.
constexpr std::size_t max_inline_code = std::size_t{1} << 20;

result<common::segment_id> share_code(link& through, const std::string& code) {
  const auto file = common::create_segment(code.size());
  if (!file) return pass_on(file);
  const auto memory = common::mapping::open(*file);
  if (!memory) return pass_on(memory);
  std::memcpy(memory->bytes().data(), code.data(), code.size());
  return through.connection->add_segment(*file);
}

}  // namespace

result<std::shared_ptr<program>> program::build(const std::shared_ptr<link>& through, v1::BuildRequest request) {
  auto made = make_parent_owned<program>(std::move(request));
  return made->build_on(through).map([&](const v1::BuildReply& reply) {
    made->m_kernels.assign(reply.kernels().begin(), reply.kernels().end());
    return made;
  });
}

program::~program() {
  v1::Entry entry;
  entry.set_release_program(common::raw(m_id));
  runtime::get().send(m_built_on, entry);
}

result<common::program_id> program::id_on(const std::shared_ptr<link>& through) {
  const std::lock_guard lock{m_mutex};
  if (m_built_on == through) return m_id;
  // Another thread may have moved on to a newer link already.
  if (through->has_ended)
    return common::fail(common::error_code::device_lost, "the device's worker has gone: submit the command again");
  return build_on(through).map([&](const v1::BuildReply& /*reply*/) { return m_id; });
}

result<v1::BuildReply> program::build_on(const std::shared_ptr<link>& through) {
  const auto id = through->connection->new_id<common::program_id>();
  m_request.set_program(common::raw(id));
  worker_client& worker = through->connection->worker();
  result<v1::BuildReply> reply;
  if (m_request.code().size() <= max_inline_code) {
    reply = worker.call(m_request);
  } else {
    const auto segment = share_code(*through, m_request.code());
    if (!segment) return pass_on(segment);
    v1::BuildRequest by_segment = m_request;
    by_segment.clear_code();
    by_segment.set_code_segment(common::raw(*segment));
    by_segment.set_code_size(m_request.code().size());
    reply = worker.call(by_segment);
    v1::Entry entry;
    entry.set_release_segment(common::raw(*segment));
    runtime::get().send(through, entry);
  }
  if (!reply) return reply;
  // Launches name kernels by position.
  if (m_built_on &&
      !std::ranges::equal(reply->kernels(), m_kernels, {}, &v1::KernelSignature::name, &v1::KernelSignature::name)) {
    return common::fail(common::error_code::device_lost,
                        "the device's new worker built this program differently: build it again");
  }
  m_built_on = through;
  m_id = id;
  return reply;
}

}  // namespace clmux::detail
