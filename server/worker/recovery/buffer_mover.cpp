#include "server/worker/recovery/buffer_mover.hpp"

#include <limits>

namespace clmux::server {
namespace {

constexpr common::session_id own_session{std::numeric_limits<std::uint64_t>::max()};

}  // namespace

buffer_mover::buffer_mover(engine& runner) : m_engine{&runner} { runner.open_session({.session = own_session}, *this); }

std::future<bool> buffer_mover::save(const std::shared_ptr<device_buffer>& buffer, std::byte* to) {
  return move({wire::direction::download, buffer, 0, buffer->host.size(), to});
}

std::future<bool> buffer_mover::restore(const std::shared_ptr<device_buffer>& buffer, std::byte* from) {
  return move({wire::direction::upload, buffer, 0, buffer->host.size(), from});
}

std::future<bool> buffer_mover::move(const transfer_command& whole) {
  const bool clears =
      whole.way == wire::direction::upload && !whole.buffer->is_clean && whole.size != whole.buffer->native_size;
  if (clears) add(clearing_of(whole.buffer), false);
  for (transfer_command rest = whole; rest.size != 0;) {
    const bool follows = clears || rest.offset != 0;
    add(rest.split_off(std::min(max_transfer_piece, rest.size)), follows);
  }
  return m_moves[m_last].get_future();
}

void buffer_mover::add(command work, bool follows) {
  const job_edge previous{.from = m_last, .passes_failure = true};
  m_last = common::node_id{common::raw(m_last) + 1};
  m_engine->add(own_session, {m_last, std::move(work)}, {&previous, follows ? 1U : 0U});
}

void buffer_mover::on_end(const job& ended, const common::completion_record& record) {
  ++m_pieces_moved;
  if (auto move = m_moves.extract(ended.id)) move.mapped().set_value(record.outcome == v1::OUTCOME_SUCCEEDED);
}

}  // namespace clmux::server
