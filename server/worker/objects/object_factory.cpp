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
  const auto range = objects.find_range(common::segment_id{request.segment()}, request.offset(), request.size());
  if (!range) return pass_on(range);
  buffer_request resolved{range->bytes, range->segment, request.placement()};
  resolved.kept_at = request.kept_at();
  if (const shared_address& address = range->segment->address(); address.start != 0) {
    resolved.address = address.start + request.offset();
    resolved.reservation = address.reservation;
  }
  if (!request.has_first_use()) return resolved;

  const v1::ParameterRef& use = request.first_use();
  const auto program = objects.programs.find(common::program_id{use.program()});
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

/// Counts the bytes towards the session's memory, for as long as the result is held.
result<lasting_total::share> charge_session(client_session& session, std::uint64_t size) {
  auto [held, part] = session.objects().buffer_bytes.add(size);
  const std::uint64_t limit = session.limits().session_memory();
  if (limit == 0 || held + size <= limit) return std::move(part);
  return fail(error_code::limit_exceeded,
              "cannot allocate {}: this process holds {}, and the daemon's `session_memory` is {}. Release "
              "buffers, or have the limit raised",
              size_text(size), size_text(held), size_text(limit));
}

result<> give_buffer(client_session& session, std::uint64_t number, std::shared_ptr<device_buffer> buffer,
                     v1::CreateBufferReply& reply) {
  if (buffer->location) reply.set_location(*buffer->location);
  reply.set_kept_at(buffer->kept_at);
  return session.objects().buffers.add(common::buffer_id{number}, std::move(buffer));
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

template <typename Make>
std::invoke_result_t<Make> object_factory::with_room(client_session& session, Make make) {
  auto made = make();
  if (!made && made.error().code != error_code::invalid && m_take_back_spares()) made = make();
  session.review_spares();
  return made;
}

result<std::shared_ptr<device_buffer>> object_factory::make_buffer(client_session& session,
                                                                   const v1::CreateBufferRequest& request) {
  const std::uint64_t size = request.used_size() != 0 ? request.used_size() : request.size();
  auto resolved = resolve(session.objects(), request);
  if (!resolved) return pass_on(resolved);
  resolved->owner = session.identity().id;
  if (!is_rounding(size, request.size()))
    return fail(error_code::invalid, "a buffer of {} bytes cannot count as {}", request.size(), size);
  const bool has_shared_address = resolved->address != 0;
  if (has_shared_address && !m_driver->info().shared_addresses()) {
    return fail(error_code::feature_not_supported,
                "SVM and USM on this device need the CUDA back end, and this process is on the OpenCL one, as it uses "
                "images or the device's `backend` could not be 'cuda': see `clmuxctl status`, and use buffers instead");
  }
  auto buffer = with_room(session, [&] {
    return charge_session(session, size).and_then([&](lasting_total::share part) {
      return allocate(session, *resolved, size, std::move(part));
    });
  });
  if (!buffer) return buffer;
  (*buffer)->holds_image = request.holds_image();
  (*buffer)->has_shared_address = has_shared_address;
  return buffer;
}

result<std::vector<v1::CreateBufferReply>> object_factory::create_buffers(
    client_session& session, std::span<const v1::CreateBufferRequest* const> requests) {
  if (std::cmp_greater(requests.size(), common::max_buffers_in_call))
    return fail(error_code::invalid, "one call makes at most {} buffers", common::max_buffers_in_call);
  if (auto room = check_room(session, requests.size()); !room) return pass_on(room);
  std::vector<std::shared_ptr<device_buffer>> buffers;
  std::vector<first_contents> contents;
  for (const v1::CreateBufferRequest* request : requests) {
    const auto buffer = make_buffer(session, *request);
    if (!buffer) return pass_on(buffer);
    buffers.push_back(*buffer);
    if (!request->has_contents()) continue;
    if ((*buffer)->cleared_for == nullptr)
      return fail(error_code::invalid, "a buffer that kernels use in place has no copy to fill");
    const v1::SegmentRef& source = request->contents();
    auto range = session.objects().find_range(common::segment_id{source.segment()}, source.offset(), request->size());
    if (!range) return pass_on(range);
    contents.push_back({*buffer, std::move(*range)});
  }
  if (auto filled = restore(contents, session.identity().id); !filled) return pass_on(filled);
  std::vector<v1::CreateBufferReply> replies(requests.size());
  for (std::size_t index = 0; index < requests.size(); ++index) {
    if (auto given = give_buffer(session, requests[index]->buffer(), buffers[index], replies[index]); !given)
      return pass_on(given);
  }
  return replies;
}

result<> object_factory::publish(client_session& session, const v1::PublishRequest& request,
                                 v1::CreateBufferReply& reply) {
  auto offered = session.transport().claim_segment(request.buffer());
  if (!offered) return pass_on(offered);
  const auto joined =
      check_room(session).and_then([&] { return m_publications.join(session.identity().uid, std::move(*offered)); });
  if (!joined) return pass_on(joined);
  publication& shared = **joined;
  if (request.name().empty() || request.name().size() > common::max_name_size)
    return fail(error_code::invalid, "a published buffer's name has {} bytes: give it from 1 to {}",
                request.name().size(), common::max_name_size);

  auto claim = m_supervisor->claim_name(session.identity().id, request, shared.file);
  if (!claim) return pass_on(claim);
  auto part = with_room(session, [&] { return charge_session(session, shared.size); });
  if (!part) return pass_on(part);
  const std::lock_guard lock{shared.making};
  if (!shared.buffer) {
    auto made = make_published(session, shared, request.placement());
    if (!made) return pass_on(made);
    shared.buffer = std::move(*made);
  }
  auto buffer = holding(std::shared_ptr<device_buffer>{*joined, shared.buffer.get()}, std::move(*part));
  return give_buffer(session, request.buffer(), holding(std::move(buffer), std::move(*claim)), reply);
}

result<std::shared_ptr<device_buffer>> object_factory::make_published(client_session& session,
                                                                      const publication& source,
                                                                      const v1::Placement& placement) {
  auto mapped = common::mapping::open_frozen(source.file);
  if (!mapped) return pass_on(mapped);
  const std::shared_ptr<client_segment> segment = m_segments.never_pinned(std::move(*mapped));
  auto buffer = with_room(session, [&] {
    return allocate(session, {segment->bytes(), segment, placement}, source.size, nullptr);
  });
  if (!buffer) return buffer;
  if (!m_driver->info().in_place()) {
    if (auto filled = restore({{*buffer, {segment->bytes(), segment}}}, {}); !filled) return pass_on(filled);
  }
  (*buffer)->cleared_for = nullptr;
  (*buffer)->read_only = true;
  return buffer;
}

result<bool> object_factory::find_published(client_session& session, const std::string& name) {
  if (name.size() > common::max_name_size) return false;
  const auto found = m_supervisor->find_name(session.identity().id, name);
  if (!found) return pass_on(found);
  if (!*found) return false;
  return session.transport().send_published(*found).map([] { return true; });
}

result<> object_factory::record_graph(client_session& session, const v1::RecordGraphRequest& request) {
  auto commands = translator::commands_of(request);
  if (!commands) return pass_on(commands);
  std::uint64_t parts = 0;
  for (const wire::node& command : *commands) parts += 1 + command.needs.size();
  if (auto room = check_room(session, parts); !room) return room;
  session_objects& objects = session.objects();
  lasting_total::share part = objects.recorded_parts.add(parts).part;
  auto graph = translator{objects, m_driver->info()}.record(*commands);
  if (!graph) return pass_on(graph);
  (*graph)->serial = ++m_last_graph;
  // Printing kernels take turns, one by one.
  const auto needs_unfolding = [](const command& work) {
    const auto* launch = std::get_if<launch_command>(&work);
    return prints(work) || (launch != nullptr && has_obstacle(*launch));
  };
  if (std::ranges::none_of((*graph)->steps, needs_unfolding, &recorded_graph::step::work))
    (*graph)->native = m_driver->prepare_graph(**graph);
  return objects.graphs.add(common::graph_id{request.graph()}, holding(std::move(*graph), std::move(part)));
}

result<std::shared_ptr<device_buffer>> object_factory::allocate(client_session& session, buffer_request request,
                                                                std::uint64_t size, lasting_total::share in_session) {
  // The supervisor charges the user for kept memory until it is claimed, and it must not count twice.
  const bool is_kept = request.kept_at != 0;
  result<device_buffer> buffer;
  if (is_kept && !(buffer = m_driver->create_buffer(request))) return pass_on(buffer);
  const std::uint64_t limit = session.limits().user_memory();
  if (const auto charged = session.ledger()->charge(size, limit); !charged) return pass_on(charged);
  // Pooled memory is in no ledger, and other workers cannot take it back.
  if (limit != 0) request.max_pooled = limit - std::min(limit, session.ledger()->total());
  auto charge = std::make_shared<buffer_charge>(session.ledger(), std::move(in_session), size);
  if (!is_kept && !(buffer = m_driver->create_buffer(std::move(request)))) return pass_on(buffer);
  buffer->charge = std::move(charge);
  ++m_live_buffers;
  const auto release = [this](device_buffer* done) {
    delete done;
    --m_live_buffers;
  };
  return std::shared_ptr<device_buffer>{new device_buffer{std::move(*buffer)}, release};
}

result<> object_factory::restore(const std::vector<first_contents>& contents, common::session_id owner) {
  if (contents.empty()) return {};
  std::vector<std::future<bool>> moves;
  m_dispatcher->call([&] {
    for (const first_contents& each : contents)
      moves.push_back(m_dispatcher->mover().restore(each.buffer, each.source.bytes.data()));
  });
  // Newest first, so that this thread seldom wakes.
  bool succeeded = true;
  for (auto move = moves.rbegin(); move != moves.rend(); ++move) succeeded &= move->get();
  m_dispatcher->call([&] {
    for (const first_contents& each : contents) *each.buffer->cleared_for = succeeded ? owner : common::session_id{};
  });
  if (succeeded) return {};
  return fail(error_code::memory_allocation, "the driver cannot copy a buffer's contents to the device");
}

result<std::shared_ptr<const built_program>> object_factory::build(client_session& session, v1::BuildRequest request,
                                                                   const std::function<bool()>& has_gone) {
  if (!v1::BuildRequest::Format_IsValid(request.format()))
    return fail(error_code::feature_not_supported, "this daemon does not know that form of program");
  const std::string inline_code = std::move(*request.mutable_code());
  std::string_view code = inline_code;
  result<segment_range> shared;
  if (request.code_segment() != 0) {
    shared = session.objects().find_range(common::segment_id{request.code_segment()}, 0, request.code_size());
    if (!shared) return pass_on(shared);
    code = {reinterpret_cast<const char*>(shared->bytes.data()), shared->bytes.size()};
  }
  const v1::Limits limits = session.limits();
  const auto allowed = check_room(session).and_then([&] { return check_code_size(request, code.size(), limits); });
  if (!allowed) return pass_on(allowed);

  // What is left of the request is the same for every client that builds the same program.
  const std::uint64_t number = request.program();
  const bool variables_lost = request.variables_lost();
  request.clear_variables_lost();
  request.clear_program();
  request.clear_code();
  request.clear_code_segment();
  request.clear_code_size();

  program_cache::waiter asker{session.identity().as_activity(), std::chrono::milliseconds{limits.build_time()},
                              has_gone};
  const std::uint64_t start_ns = session.builds().begin();
  auto program = m_programs.find_or_build(asker, request, code);
  session.builds().end(start_ns, program ? program->get() : nullptr, asker.has_awaited_compiler);
  if (!program) return program;
  if (variables_lost) {
    auto unusable = std::make_shared<built_program>(**program);
    unusable->variables_lost = true;
    program = std::move(unusable);
  }
  return session.objects().programs.add(common::program_id{number}, *program).map([&] { return *program; });
}

void object_factory::describe(v1::WorkerUsage& usage) const {
  usage.set_buffers(m_live_buffers);
  usage.set_segments(m_segments.count());
  m_driver->describe_memory(usage);
  m_programs.describe(usage);
}

}  // namespace clmux::server
