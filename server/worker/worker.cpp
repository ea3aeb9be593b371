#include "server/worker/worker.hpp"

#include <thread>

#include "common/protocol.hpp"
#include "common/text.hpp"

namespace clmux::server {

using common::error_code;
using common::fail;
using common::pass_on;
using common::result;

result<std::unique_ptr<worker>> worker::start(const internal::Start& settings,
                                              std::function<void(common::session_id)> report_end) {
  auto device = driver::open(settings);
  if (!device) return pass_on(device);
  std::unique_ptr<worker> made{new worker{std::move(*device), settings.limits().session_memory()}};
  worker* self = made.get();

  dispatcher::callbacks hooks;
  hooks.on_session_end = [self, report_end = std::move(report_end)](const session_identity& ended) {
    self->m_chores.put([self, report_end, ended] {
      std::unique_lock lock{self->m_token_mutex};
      const auto entry = self->m_by_token.extract(ended.token);
      lock.unlock();
      report_end(ended.id);
    });
  };
  hooks.on_idle = [self] { self->m_chores.put([self] { self->m_driver->trim_memory(); }); };
  auto dispatch =
      dispatcher::create(*self->m_driver, std::chrono::milliseconds{settings.limits().lease_time()}, std::move(hooks));
  if (!dispatch) return pass_on(dispatch);
  self->m_dispatcher = std::move(*dispatch);

  std::thread{[self] {
    ::pthread_setname_np(::pthread_self(), "dispatch");
    self->m_dispatcher->run();
  }}.detach();
  std::thread{[self] {
    ::pthread_setname_np(::pthread_self(), "chores");
    for (;;) {
      for (const auto& chore : self->m_chores.take_all()) chore();
    }
  }}.detach();
  return made;
}

worker::worker(std::unique_ptr<driver> device, std::uint64_t session_memory)
    : m_driver{std::move(device)}, m_session_memory{session_memory}, m_programs{*m_driver} {}

std::shared_ptr<client_session> worker::open_session(session_identity identity, common::descriptor socket,
                                                     std::optional<session_ring> ring) {
  auto session = std::make_shared<client_session>(std::move(identity), std::move(socket), std::move(ring), device(),
                                                  m_dispatcher->runner());
  {
    const std::lock_guard lock{m_token_mutex};
    m_by_token.emplace(session->identity().token, session);
  }
  m_dispatcher->call([&] { m_dispatcher->open(session); });
  return session;
}

std::shared_ptr<client_session> worker::find_session(const std::string& token) const {
  const std::lock_guard lock{m_token_mutex};
  const auto found = m_by_token.find(token);
  return found != m_by_token.end() ? found->second : nullptr;
}

internal::Census worker::take_census() {
  internal::Census census;
  m_dispatcher->call([&] { m_dispatcher->take_census(census); });
  v1::WorkerUsage& usage = *census.mutable_worker();
  usage.set_buffers(m_live_buffers);
  usage.set_segments(m_live_segments);
  m_driver->describe_memory(usage);
  m_programs.describe(usage);
  return census;
}

void worker::stop() {
  constexpr std::chrono::seconds grace{2};
  const std::future<void> released = m_lanes_released.get_future();
  // Through the chores, since the dispatch thread may be stuck in the driver.
  m_chores.put([this] { m_dispatcher->call([this] { m_dispatcher->stop(m_lanes_released); }); });
  released.wait_for(grace);
}

result<> worker::add_segment(client_session& session, std::uint64_t number) {
  auto mapped = session.claim_segment(number).and_then(common::mapping::open);
  if (!mapped) return pass_on(mapped);
  ++m_live_segments;
  // Unmapping a departed client's segment frees its pages, which takes a while.
  const auto release = [this](const common::mapping* segment) {
    m_chores.put([this, segment] {
      delete segment;
      --m_live_segments;
    });
  };
  return session.objects().segments.add(number, {new common::mapping{std::move(*mapped)}, release});
}

result<buffer_request> worker::resolve(session_objects& objects, const v1::CreateBufferRequest& request) {
  const auto segment = objects.segments.find(request.segment());
  if (!segment) return pass_on(segment);
  const std::span<std::byte> bytes = (*segment)->bytes();
  if (request.size() == 0 || request.offset() % common::buffer_alignment != 0 || request.offset() > bytes.size() ||
      request.size() > bytes.size() - request.offset()) {
    return fail(error_code::invalid, "{} bytes at {} are not an aligned range of segment {}", request.size(),
                request.offset(), request.segment());
  }
  buffer_request resolved{bytes.subspan(request.offset(), request.size()), *segment, request.placement()};
  if (!request.has_first_use()) return resolved;

  const v1::ParameterRef& use = request.first_use();
  const auto program = objects.programs.find(use.program());
  if (!program) return pass_on(program);
  const auto& kernels = (*program)->kernels;
  if (use.kernel() >= kernels.size() ||
      use.parameter() >= static_cast<std::uint32_t>(kernels[use.kernel()].parameters_size())) {
    return fail(error_code::invalid, "program {} has no parameter {} of a kernel {}", use.program(), use.parameter(),
                use.kernel());
  }
  resolved.use = first_use{*program, use.kernel(), use.parameter()};
  return resolved;
}

result<> worker::create_buffer(client_session& session, const v1::CreateBufferRequest& request,
                               v1::CreateBufferReply& reply) {
  session_objects& objects = session.objects();
  auto resolved = resolve(objects, request);
  if (!resolved) return pass_on(resolved);

  const std::uint64_t held = objects.buffer_bytes.fetch_add(request.size());
  const auto create = [&]() -> result<> {
    if (m_session_memory != 0 && held + request.size() > m_session_memory) {
      return fail(error_code::limit_exceeded,
                  "cannot allocate {}: this process holds {}, and the daemon's `session_memory` is {}. Release "
                  "buffers, or have the limit raised",
                  common::size_text(request.size()), common::size_text(held), common::size_text(m_session_memory));
    }
    auto buffer = m_driver->create_buffer(std::move(*resolved));
    if (!buffer) return pass_on(buffer);
    if (buffer->location) reply.set_location(*buffer->location);
    ++m_live_buffers;
    const auto release = [this](device_buffer* done) {
      delete done;
      --m_live_buffers;
    };
    return objects.buffers.add(request.buffer(), {new device_buffer{std::move(*buffer)}, release});
  };
  result<> created = create();
  if (!created) objects.buffer_bytes -= request.size();
  return created;
}

result<std::shared_ptr<const built_program>> worker::build(client_session& session, v1::BuildRequest request) {
  if (!v1::BuildRequest::Format_IsValid(request.format()))
    return fail(error_code::feature_not_supported, "this daemon does not know that form of program");
  const std::string inline_code = std::move(*request.mutable_code());
  std::string_view code = inline_code;
  std::shared_ptr<const common::mapping> segment;
  if (request.code_segment() != 0) {
    auto found = session.objects().segments.find(request.code_segment());
    if (!found) return pass_on(found);
    segment = std::move(*found);
    if (request.code_size() > segment->bytes().size())
      return fail(error_code::invalid, "the code is longer than its segment");
    code = {reinterpret_cast<const char*>(segment->bytes().data()), request.code_size()};
  }
  // What is left of the request is the same for every client that builds the same program.
  const std::uint64_t number = request.program();
  request.clear_program();
  request.clear_code();
  request.clear_code_segment();
  request.clear_code_size();

  auto program = m_programs.find_or_build(session.identity().uid, request, code);
  if (!program) return program;
  return session.objects().programs.add(number, *program).map([&] { return *program; });
}

result<> worker::lease(client_session& session) {
  std::promise<bool> granted;
  std::future<bool> answer = granted.get_future();
  m_dispatcher->call([&] { session.await_lease(std::move(granted)); });
  if (answer.get()) return {};
  return fail(error_code::device_lost, "the session has ended");
}

void worker::accept(client_session& session, const v1::EntryBatch& batch) {
  m_dispatcher->call([&] {
    for (const std::string& entry : batch.entries()) m_dispatcher->accept(session, entry);
  });
}

void worker::close_session(client_session& session) {
  m_dispatcher->call([&] { m_dispatcher->close(session, nullptr); });
}

}  // namespace clmux::server
