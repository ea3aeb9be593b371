#include "client/session/handover.hpp"

namespace clmux::detail {

std::shared_ptr<const handover> handover::receive(std::vector<common::descriptor> attachments) {
  if (attachments.empty()) return nullptr;
  auto made = std::make_shared<handover>();
  const auto encoded = common::mapping::open(attachments[0]);
  if (!encoded || !made->m_message.ParseFromArray(encoded->bytes().data(), static_cast<int>(encoded->bytes().size())))
    return nullptr;
  if (made->m_message.saved().empty()) return made;

  if (attachments.size() < 2) return nullptr;
  auto memory = common::mapping::open(attachments[1]);
  if (!memory) return nullptr;
  made->m_memory = std::move(*memory);
  made->m_contents.emplace(std::move(attachments[1]));
  for (const v1::Handover::Saved& saved : made->m_message.saved())
    made->m_offsets.emplace(common::buffer_id{saved.buffer()}, saved.offset());
  return made;
}

std::optional<std::uint64_t> handover::offset_of(common::buffer_id buffer) const {
  const auto found = m_offsets.find(buffer);
  return found != m_offsets.end() ? std::optional{found->second} : std::nullopt;
}

const std::byte* handover::copy_of(common::buffer_id buffer) const {
  const std::optional<std::uint64_t> offset = offset_of(buffer);
  return offset ? &m_memory.value().bytes()[*offset] : nullptr;
}

}  // namespace clmux::detail
