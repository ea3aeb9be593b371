#include "server/worker/objects/object_factory.hpp"

#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::server {
namespace {

using common::error_code;
using common::fail;
using common::pass_on;
using common::result;
using common::size_text;

/// Half of Linux's default for a process's mappings. Past that default, even malloc fails.
constexpr std::uint64_t max_segments = 32768;
constexpr std::uint64_t max_session_segments = max_segments / 8;

result<> check_room(client_session& session, std::uint64_t wanted = 1) {
  const std::uint64_t limit = session.limits().session_objects();
  const std::uint64_t held = session.objects().count();
  if (held + wanted <= limit) return {};
  return fail(
      error_code::limit_exceeded,
      "this process holds {} buffers, programs, and commands and edges of recorded graphs; with {} more it would "
      "pass the daemon's `session_objects` of {}. Release some, or have the limit raised",
      held, wanted, limit);
}

result<buffer_request> resolve(session_objects& objects, const v1::CreateBufferRequest& request) {
  if (request.size() == 0 || request.offset() % common::buffer_alignment != 0) {
    return fail(error_code::invalid, "{} bytes at {} are not an aligned range of segment {}", request.size(),
                request.offset(), request.segment());
  }
  const auto range = objects.find_range(request.segment(), request.offset(), request.size());
  if (!range) return pass_on(range);
  buffer_request resolved{range->bytes, range->segment, request.placement()};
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

/// Counts what `make` returns towards the session's memory, and gives it to the session.
template <typename Make>
result<> add_buffer(client_session& session, std::uint64_t number, std::uint64_t size, v1::CreateBufferReply& reply,
                    Make make) {
  session_objects& objects = session.objects();
  auto [held, part] = objects.buffer_bytes.add(size);
  if (const std::uint64_t limit = session.limits().session_memory(); limit != 0 && held + size > limit) {
    return fail(error_code::limit_exceeded,
                "cannot allocate {}: this process holds {}, and the daemon's `session_memory` is {}. Release "
                "buffers, or have the limit raised",
                size_text(size), size_text(held), size_text(limit));
  }
  const result<std::shared_ptr<device_buffer>> buffer = make();
  if (!buffer) return pass_on(buffer);
  if ((*buffer)->location) reply.set_location(*(*buffer)->location);
  return objects.buffers.add(number, holding(*buffer, std::move(part)));
}

result<> check_code_size(const v1::BuildRequest& request, std::uint64_t code_size, const v1::Limits& limits) {
  constexpr int max_link_inputs = 4096;
  if (request.inputs_size() > max_link_inputs)
    return fail(error_code::limit_exceeded, "a link has {} inputs: merge them into {} at most", request.inputs_size(),
                max_link_inputs);
  std::uint64_t source = 0;
  std::uint64_t binary = 0;
  const auto count = [&](const v1::BuildRequest& part, std::uint64_t size) {
    (part.format() == v1::BuildRequest::FORMAT_SOURCE ? source : binary) += size;
    for (const v1::BuildRequest::File& file : part.files()) source += file.text().size();
  };
  count(request, code_size);
  for (const v1::BuildRequest& input : request.inputs()) count(input, input.code().size());
  return check_size("the program", binary, "binary_size", limits.binary_size()).and_then([&] {
    return check_size("the source, with the files that it may include,", source, "source_size", limits.source_size());
  });
}

}  // namespace

result<> check_size(std::string_view what, std::uint64_t size, std::string_view key, std::uint64_t limit) {
  if (size <= limit) return {};
  return fail(error_code::limit_exceeded,
              "{} is {}, and the daemon's `{}` is {}: make it smaller, or have the limit raised", what, size_text(size),
              key, size_text(limit));
}

result<> object_factory::add_segment(client_session& session, std::uint64_t number) {
  // Claimed even if it is then refused, since the next offer is behind it.
  const auto offered = session.claim_segment(number);
  if (!offered) return pass_on(offered);
  auto [held, part] = session.objects().mapped_segments.add(1);
  if (m_live_segments >= max_segments || held >= max_session_segments) {
    return fail(error_code::limit_exceeded,
                "a worker maps at most {} segments of shared memory, and {} for one process: release large buffers",
                max_segments, max_session_segments);
  }
  auto mapped = common::mapping::open(*offered);
  if (!mapped) return pass_on(mapped);
  return session.objects().segments.add(number,
                                        holding(keep(std::move(*mapped), m_dispatcher->pins()), std::move(part)));
}

std::shared_ptr<client_segment> object_factory::keep(common::mapping memory, pinner* pins) {
  ++m_live_segments;
  // Unmapping a departed client's segment frees its pages, which takes a while.
  const auto release = [this](const common::mapping* segment) {
    m_background->put([this, segment] {
      delete segment;
      --m_live_segments;
    });
  };
  return std::make_shared<client_segment>(
      std::shared_ptr<const common::mapping>{new common::mapping{std::move(memory)}, release}, pins);
}

result<> object_factory::create_buffer(client_session& session, const v1::CreateBufferRequest& request,
                                       v1::CreateBufferReply& reply) {
  auto resolved = check_room(session).and_then([&] { return resolve(session.objects(), request); });
  if (!resolved) return pass_on(resolved);
  return add_buffer(session, request.buffer(), request.size(), reply, [&]() -> result<std::shared_ptr<device_buffer>> {
    auto buffer = allocate(session, std::move(*resolved));
    if (buffer) (*buffer)->holds_image = request.holds_image();
    if (!buffer || !request.has_contents()) return buffer;
    if (m_driver->info().in_place())
      return fail(error_code::invalid, "a device that runs in place has no copy to fill");
    return session.objects()
        .find_range(request.contents().segment(), request.contents().offset(), request.size())
        .and_then(
            [&](const segment_range& range) { return restore(*buffer, range.bytes.data(), session.identity().id); })
        .map([&] { return *buffer; });
  });
}

result<> object_factory::publish(client_session& session, const v1::PublishRequest& request,
                                 v1::CreateBufferReply& reply) {
  auto offered = session.claim_segment(request.buffer());
  if (!offered) return pass_on(offered);
  const auto joined = check_room(session).and_then([&] {
    return m_publications.join(session.identity().uid, std::move(*offered), request.name(), request.exclusive());
  });
  if (!joined) return pass_on(joined);

  publication& shared = **joined;
  return add_buffer(session, request.buffer(), shared.size, reply, [&]() -> result<std::shared_ptr<device_buffer>> {
    const std::lock_guard lock{shared.making};
    if (!shared.buffer) {
      auto made = make_published(session, shared, request.placement());
      if (!made) return made;
      shared.buffer = std::move(*made);
    }
    return std::shared_ptr<device_buffer>{*joined, shared.buffer.get()};
  });
}

result<std::shared_ptr<device_buffer>> object_factory::make_published(client_session& session,
                                                                      const publication& source,
                                                                      const v1::Placement& placement) {
  auto mapped = common::mapping::open_frozen(source.file);
  if (!mapped) return pass_on(mapped);
  const std::shared_ptr<client_segment> segment = keep(std::move(*mapped), nullptr);
  auto buffer = allocate(session, {segment->bytes(), segment, placement});
  if (!buffer) return buffer;
  if (!m_driver->info().in_place()) {
    if (auto filled = restore(*buffer, segment->bytes().data(), {}); !filled) return pass_on(filled);
  }
  (*buffer)->cleared_for = nullptr;
  (*buffer)->read_only = true;
  return buffer;
}

result<bool> object_factory::find_published(client_session& session, const std::string& name) {
  const std::shared_ptr<publication> found = m_publications.find(session.identity().uid, name);
  if (!found) return false;
  return session.send_published(found->file).map([] { return true; });
}

result<> object_factory::record_graph(client_session& session, const v1::RecordGraphRequest& request) {
  std::uint64_t parts = 0;
  for (const v1::Node& command : request.commands()) parts += 1 + static_cast<std::uint64_t>(command.needs_size());
  if (auto room = check_room(session, parts); !room) return room;
  session_objects& objects = session.objects();
  lasting_total::share part = objects.recorded_parts.add(parts).part;
  auto graph = translator{objects, m_driver->info()}.record(request);
  if (!graph) return pass_on(graph);
  return objects.graphs.add(request.graph(), holding(std::move(*graph), std::move(part)));
}

result<std::shared_ptr<device_buffer>> object_factory::allocate(client_session& session, buffer_request request) {
  const std::size_t size = request.host.size();
  const std::shared_ptr<user_memory>& ledger = session.ledger();
  if (const auto charged = ledger->charge(size, session.limits().user_memory()); !charged) return pass_on(charged);
  auto buffer = m_driver->create_buffer(std::move(request));
  if (!buffer) {
    ledger->release(size);
    return pass_on(buffer);
  }
  ++m_live_buffers;
  const auto release = [this, ledger, size](device_buffer* done) {
    delete done;
    ledger->release(size);
    --m_live_buffers;
  };
  return std::shared_ptr<device_buffer>{new device_buffer{std::move(*buffer)}, release};
}

result<> object_factory::restore(const std::shared_ptr<device_buffer>& buffer, std::byte* contents,
                                 common::session_id owner) {
  std::future<bool> moved;
  m_dispatcher->call([&] { moved = m_dispatcher->mover().restore(buffer, contents); });
  const bool succeeded = moved.get();
  m_dispatcher->call([&] { *buffer->cleared_for = succeeded ? owner : common::session_id{}; });
  if (succeeded) return {};
  return fail(error_code::memory_allocation, "the driver cannot copy {} to the device", size_text(buffer->host.size()));
}

result<std::shared_ptr<const built_program>> object_factory::build(client_session& session, v1::BuildRequest request) {
  if (!v1::BuildRequest::Format_IsValid(request.format()))
    return fail(error_code::feature_not_supported, "this daemon does not know that form of program");
  const std::string inline_code = std::move(*request.mutable_code());
  std::string_view code = inline_code;
  result<segment_range> shared;
  if (request.code_segment() != 0) {
    shared = session.objects().find_range(request.code_segment(), 0, request.code_size());
    if (!shared) return pass_on(shared);
    code = {reinterpret_cast<const char*>(shared->bytes.data()), shared->bytes.size()};
  }
  const v1::Limits limits = session.limits();
  const auto allowed = check_room(session).and_then([&] { return check_code_size(request, code.size(), limits); });
  if (!allowed) return pass_on(allowed);

  // What is left of the request is the same for every client that builds the same program.
  const std::uint64_t number = request.program();
  request.clear_program();
  request.clear_code();
  request.clear_code_segment();
  request.clear_code_size();

  auto program = m_programs.find_or_build(session.identity().as_activity(), request, code,
                                          std::chrono::milliseconds{limits.build_time()});
  if (!program) return program;
  return session.objects().programs.add(number, *program).map([&] { return *program; });
}

void object_factory::describe(v1::WorkerUsage& usage) const {
  usage.set_buffers(m_live_buffers);
  usage.set_segments(m_live_segments);
  m_driver->describe_memory(usage);
  m_programs.describe(usage);
}

}  // namespace clmux::server
