#include "server/worker/recovery/saved_buffers.hpp"

namespace clmux::server {

common::result<> saved_buffers::allocate() {
  std::size_t size = 0;
  for (const auto& [id, buffer] : m_buffers) size += buffer->host.size();
  auto segment = common::create_segment(size);
  auto memory = segment.and_then(common::mapping::open);
  if (!memory) return common::pass_on(memory);
  m_segment = std::move(*segment);
  m_memory = std::move(*memory);
  return {};
}

void saved_buffers::start_copies(buffer_mover& mover) {
  std::byte* to = m_memory.value().bytes().data();
  for (const auto& [id, buffer] : m_buffers) {
    m_copies.push_back(mover.save(buffer, to));
    to += buffer->host.size();
  }
}

common::descriptor saved_buffers::finish(v1::Handover& handover) {
  std::size_t offset = 0;
  for (const auto& [id, buffer] : m_buffers) {
    v1::Handover::Saved& saved = *handover.add_saved();
    saved.set_buffer(common::raw(id));
    saved.set_offset(std::exchange(offset, offset + buffer->host.size()));
  }
  handover.set_complete(true);
  return std::move(m_segment);
}

}  // namespace clmux::server
