#include "client/session/session.hpp"

#include <thread>

#include <boost/scope_exit.hpp>

#include "common/base/clock.hpp"
#include "common/base/text.hpp"
#include "common/protocol/handshake.hpp"

namespace clmux::detail {
namespace {

using namespace std::chrono_literals;
using common::clock;
using common::error_code;
using common::pass_on;
using common::result;

/// How long a daemon that has handed over may be away, and how long it may take to stop.
constexpr auto restart_time = 3s;
constexpr auto stopping_time = 60s;
/// How many workers in a row may be lost in the middle of a move.
constexpr int max_moves = 4;
/// A worker's gRPC connection and its socket close together, if it is the worker that has gone.
constexpr auto closing_time = 10s;

/// The next worker must choose as this one has.
std::optional<std::uint32_t> fix_location(const v1::CreateBufferReply& reply, v1::Placement& asked) {
  if (!reply.has_location()) return std::nullopt;
  asked.set_location(reply.location());
  return reply.location();
}

/// A worker that lacks shared addresses must be asked for them, so that it says why. Otherwise the program would get
/// pointers that its kernels cannot follow.
v1::Device as_listed(v1::Device served, const v1::Device& listed) {
  if (listed.shared_addresses()) served.set_shared_addresses(true);
  return served;
}

}  // namespace

result<std::unique_ptr<session>> session::attach(destination target) {
  return connection::open(target).map([&](std::shared_ptr<connection> first) {
    return std::make_unique<session>(std::move(target), std::move(first));
  });
}

session::session(destination target, std::shared_ptr<connection> first)
    : m_target{std::move(target)},
      m_device{as_listed(first->terms().device(), m_target.device)},
      m_window{first->terms().window()},
      m_current{std::move(first)} {}

template <typename Call, typename Record>
std::invoke_result_t<Call, connection&> session::through_worker(Call call, Record record) {
  std::shared_ptr<connection> used;
  std::unique_lock lock{m_mutex};
  ++m_calls;
  BOOST_SCOPE_EXIT_ALL(&) {
    if (!lock.owns_lock()) lock.lock();
    --m_calls;
  };
  for (bool has_met_crash = false;;) {
    m_changed.wait(lock, [&] { return m_ended || (m_current && m_current != used); });
    if (m_ended) return tl::unexpected{*m_ended};
    used = m_current;
    const std::uint64_t crashes = m_crashes;
    lock.unlock();
    auto reply = call(*used);
    lock.lock();
    if (reply) {
      if (m_current != used) continue;
      record(*reply);
      return reply;
    }
    if (reply.error().code != error_code::device_lost) return reply;
    const bool unanswered = failed_as(reply, common::condition::unanswered);
    if (unanswered && !m_changed.wait_for(lock, closing_time, [&] { return m_current != used; })) return reply;
    m_changed.wait(lock, [&] { return m_ended || m_crashes != crashes || (m_current && m_current != used); });
    if (m_crashes != crashes && std::exchange(has_met_crash, true)) return tl::unexpected{m_last_crash};
  }
}

result<common::segment_id> session::add_segment(const std::shared_ptr<const parent_only_file>& segment,
                                                segment_address address) {
  const common::segment_id id{++m_last_id};
  return through_worker([&](connection& worker) { return worker.add_segment(id, segment->file, address); },
                        [&](const v1::Reply& /*reply*/) {
                          m_inventory.segments[id] = {segment, address};
                        })
      .map([&](const v1::Reply& /*reply*/) { return id; });
}

result<session::made_buffer> session::create_buffer(v1::CreateBufferRequest request) {
  made_buffer made{common::buffer_id{++m_last_id}};
  request.set_buffer(common::raw(made.id));
  const auto record = [&](const v1::CreateBufferReply& reply) {
    made.location = fix_location(reply, *request.mutable_placement());
    request.clear_first_use();
    request.set_kept_at(reply.kept_at());
    m_inventory.buffers.emplace(made.id, std::move(request));
  };
  return through_worker([&](connection& worker) { return worker.worker().call(request); }, record)
      .map([&](const v1::CreateBufferReply& /*reply*/) { return made; });
}

result<session::made_buffer> session::publish(v1::PublishRequest request,
                                              const std::shared_ptr<const parent_only_file>& file) {
  made_buffer made{common::buffer_id{++m_last_id}};
  request.set_buffer(common::raw(made.id));
  const auto record = [&](const v1::CreateBufferReply& reply) {
    made.location = fix_location(reply, *request.mutable_placement());
    request.clear_exclusive();
    m_inventory.published.emplace(made.id, inventory::published_buffer{std::move(request), file});
  };
  return through_worker([&](connection& worker) { return worker.publish(request, file->file); }, record)
      .map([&](const v1::CreateBufferReply& /*reply*/) { return made; });
}

result<std::shared_ptr<const parent_only_file>> session::find_published(const std::string& name) {
  return through_worker([&](connection& worker) { return worker.find_published(name); }, [](const auto& /*file*/) {});
}

result<common::graph_id> session::record_graph(v1::RecordGraphRequest request) {
  const common::graph_id id{++m_last_id};
  request.set_graph(common::raw(id));
  return through_worker([&](connection& worker) { return worker.worker().call(request); },
                        [&](const v1::Reply& /*reply*/) { m_inventory.graphs.emplace(id, std::move(request)); })
      .map([&](const v1::Reply& /*reply*/) { return id; });
}

result<session::made_program> session::build(const std::shared_ptr<const v1::BuildRequest>& request) {
  const common::program_id id{++m_last_id};
  std::shared_ptr<std::atomic<variables_state>> variables;
  const auto record = [&](const v1::BuildReply& reply) {
    if (reply.has_variables()) variables = std::make_shared<std::atomic<variables_state>>();
    m_inventory.programs.emplace(id, inventory::built_program{request, kernel_names(reply), variables});
  };
  return through_worker([&](connection& worker) { return build_as(worker, id, *request); }, record)
      .map([&](v1::BuildReply reply) {
        return made_program{id, std::move(reply), variables};
      });
}

result<std::string> session::read_binary(common::program_id id) {
  // All from one worker, since two builds need not give the same bytes.
  const auto read_all = [&](connection& worker) -> result<std::string> {
    v1::ReadBinaryRequest request;
    request.set_program(common::raw(id));
    for (std::string whole;; request.set_offset(whole.size())) {
      const auto reply = worker.worker().call(request);
      if (!reply) return pass_on(reply);
      if (reply->part().empty()) return whole;
      whole += reply->part();
    }
  };
  return through_worker(read_all, [](const std::string& /*binary*/) {});
}

result<v1::QueryReply> session::query(const v1::QueryRequest& request) {
  return through_worker([&](connection& worker) { return worker.worker().call(request); },
                        [](const auto& /*reply*/) {});
}

result<v1::AccessVariableReply> session::access_variable(const v1::AccessVariableRequest& request) {
  return through_worker([&](connection& worker) { return worker.worker().call(request); },
                        [](const auto& /*reply*/) {});
}

result<> session::lease() {
  return through_worker([](connection& worker) { return worker.worker().call(v1::LeaseRequest{}); },
                        [&](const v1::Reply& /*reply*/) { ++m_inventory.leases; })
      .map([](const v1::Reply& /*reply*/) {});
}

std::string session::take_output() {
  std::unique_lock lock{m_mutex};
  const std::shared_ptr<connection> used = m_current;
  lock.unlock();
  return used ? used->worker().call(v1::TakeOutputRequest{}).value_or(v1::TakeOutputReply{}).text() : "";
}

void session::send(v1::Entry& entry) {
  if (m_current) m_current->entries().send(entry);
  if (entry.has_acknowledge_failure() || entry.has_host_span() || entry.has_pending()) return;
  const std::lock_guard lock{m_mutex};
  if (m_current) {
    m_inventory.apply(entry);
  } else if (!m_ended) {
    m_kept_releases.push_back(entry);
  }
}

inventory::buffer_record session::set_aside(common::buffer_id buffer, std::uint32_t slot, std::uint64_t ticket) {
  v1::Entry entry;
  entry.mutable_set_aside()->set_buffer(common::raw(buffer));
  entry.mutable_set_aside()->set_slot(slot);
  entry.mutable_set_aside()->set_ticket(ticket);
  m_current->entries().send(entry);
  const std::lock_guard lock{m_mutex};
  return m_inventory.buffers.extract(buffer);
}

void session::reuse(inventory::buffer_record spare, std::uint64_t used_size) {
  v1::Entry entry;
  entry.mutable_reuse()->set_buffer(common::raw(spare.key()));
  entry.mutable_reuse()->set_used_size(used_size);
  m_current->entries().send(entry);
  spare.mapped().set_used_size(used_size);
  const std::lock_guard lock{m_mutex};
  m_inventory.buffers.insert(std::move(spare));
}

void session::leave() {
  const std::lock_guard lock{m_mutex};
  m_current.reset();
  m_changed.notify_all();
}

void session::note_crash(const common::error& cause) {
  const std::lock_guard lock{m_mutex};
  ++m_crashes;
  m_last_crash = cause;
  m_changed.notify_all();
}

bool session::is_awaited() const {
  const std::lock_guard lock{m_mutex};
  return m_calls != 0;
}

bool session::has_lease() const {
  const std::lock_guard lock{m_mutex};
  return m_inventory.leases != 0;
}

bool session::has_published() const {
  const std::lock_guard lock{m_mutex};
  return !m_inventory.published.empty();
}

bool session::has_buffers() const {
  const std::lock_guard lock{m_mutex};
  return !m_inventory.buffers.empty();
}

bool session::is_kept() const {
  const std::lock_guard lock{m_mutex};
  return m_inventory.is_kept();
}

void session::arrive(std::shared_ptr<connection> next) {
  const std::lock_guard lock{m_mutex};
  m_current = std::move(next);
  for (v1::Entry& entry : std::exchange(m_kept_releases, {})) {
    m_current->send(entry);
    m_inventory.apply(entry);
  }
  m_changed.notify_all();
}

void session::end(const common::error& cause) {
  const std::lock_guard lock{m_mutex};
  m_ended = cause;
  m_inventory = {};
  m_kept_releases = {};
  m_changed.notify_all();
}

std::string session::exit_report_of(const connection& lost) const {
  const result<std::string> fate = common::inquire(m_target.directory, lost.terms().worker());
  return fmt::format("the worker for '{}' {}", common::printable(m_device.name()),
                     fate.value_or("has gone, and its daemon does not answer"));
}

result<std::shared_ptr<connection>> session::find_next(const handover* saved_state, bool reclaims) {
  const clock::time_point start = clock::now();
  clock::time_point last_heard = start;
  for (int moves = 1;;) {
    auto next = connection::open(m_target, reclaims);
    if (!next) {
      // A daemon that is stopping says so.
      if (next.error().state == common::condition::none) last_heard = clock::now();
      if (saved_state == nullptr || next.error().code != error_code::daemon_unavailable ||
          clock::now() > std::min(last_heard + restart_time, start + stopping_time))
        return next;
      std::this_thread::sleep_for(50ms);
      continue;
    }
    if ((*next)->terms().window() < m_window)
      return common::fail(error_code::device_lost,
                          "the daemon's new worker accepts fewer commands at once than the last one did");
    const result<> made = m_inventory.recreate(**next, saved_state, reclaims, common::segment_id{++m_last_id});
    if (made) return next;
    if (made.error().code != error_code::device_lost || ++moves > max_moves) return pass_on(made);
    last_heard = clock::now();
  }
}

}  // namespace clmux::detail
