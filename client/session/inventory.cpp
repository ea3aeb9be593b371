#include "client/session/inventory.hpp"

#include <thread>

#include "common/base/clock.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::detail {

using common::pass_on;
using common::result;

constexpr std::chrono::milliseconds closing_session_time{2000};

void inventory::apply(const v1::Entry& entry) {
  if (entry.has_release_buffer()) buffers.erase(common::buffer_id{entry.release_buffer()});
  if (entry.has_release_buffer()) published.erase(common::buffer_id{entry.release_buffer()});
  if (entry.has_release_graph()) graphs.erase(common::graph_id{entry.release_graph()});
  if (entry.has_release_segment()) segments.erase(common::segment_id{entry.release_segment()});
  if (entry.has_release_program()) programs.erase(common::program_id{entry.release_program()});
  if (entry.has_end_lease()) --leases;
}

bool inventory::is_kept() const {
  return std::ranges::all_of(buffers, [](const auto& entry) { return entry.second.kept_at() != 0; });
}

result<> inventory::recreate(connection& next, const handover* saved_state, bool reclaims, common::segment_id unused) {
  for (const auto& [id, segment] : segments) {
    // The worker may still be closing an earlier session of this process, which has the same addresses.
    const auto deadline = common::clock::now() + closing_session_time;
    auto added = next.add_segment(id, segment.file->file, segment.address);
    while (!added && added.error().code == common::error_code::memory_allocation && segment.address.start != 0 &&
           common::clock::now() < deadline) {
      std::this_thread::sleep_for(closing_session_time / 100);
      added = next.add_segment(id, segment.file->file, segment.address);
    }
    if (!added) return pass_on(added);
  }
  const bool is_untouched = saved_state != nullptr && saved_state->message().variables_untouched();
  for (const auto& [id, program] : programs) {
    v1::BuildRequest request = *program.request;
    // Launches that are on their way name it, so it must be there for them to fail.
    request.set_variables_lost(program.variables && (is_untouched ? *program.variables == variables_state::lost
                                                                  : lose_variables(*program.variables)));
    const auto built = build_as(next, id, std::move(request));
    if (!built) return pass_on(built);
    if (auto same = check_same_kernels(*built, program.kernels); !same) return same;
  }

  const common::descriptor* contents = saved_state != nullptr ? saved_state->contents() : nullptr;
  if (contents != nullptr) {
    if (const auto added = next.add_segment(unused, *contents); !added) return pass_on(added);
  }
  if (auto made = recreate_buffers(next, saved_state, unused, reclaims); !made) return made;
  for (const auto& [id, buffer] : published) {
    if (const auto made = next.publish(buffer.request, buffer.file->file); !made) return pass_on(made);
  }
  for (const auto& [id, request] : graphs) {
    if (const auto made = next.worker().call(request); !made) return pass_on(made);
  }
  if (contents != nullptr) {
    v1::Entry entry;
    entry.set_release_segment(common::raw(unused));
    next.send(entry);
  }
  return {};
}

result<> inventory::recreate_buffers(connection& next, const handover* saved_state, common::segment_id contents,
                                     bool reclaims) {
  // Each call stays well within the daemon's `message_size`.
  constexpr int batch_size = 512;
  static_assert(batch_size <= common::max_buffers_in_call);
  for (auto buffer = buffers.begin(); buffer != buffers.end();) {
    auto answered = buffer;
    v1::CreateBuffersRequest batch;
    for (; buffer != buffers.end() && batch.buffers_size() != batch_size; ++buffer) {
      v1::CreateBufferRequest& request = *batch.add_buffers() = buffer->second;
      if (!reclaims) request.clear_kept_at();
      if (const auto offset = saved_state != nullptr ? saved_state->offset_of(buffer->first) : std::nullopt) {
        request.mutable_contents()->set_segment(common::raw(contents));
        request.mutable_contents()->set_offset(*offset);
      }
    }
    batch.set_is_last(reclaims && buffer == buffers.end());
    const auto made = next.worker().call(batch);
    if (!made) return pass_on(made);
    for (int index = 0; answered != buffer; ++index, ++answered)
      answered->second.set_kept_at(index < made->kept_at_size() ? made->kept_at(index) : 0);
  }
  return {};
}

bool lose_variables(std::atomic<variables_state>& variables) {
  variables_state before = variables_state::in_use;
  return variables.compare_exchange_strong(before, variables_state::lost) || before == variables_state::lost;
}

result<v1::BuildReply> build_as(connection& through, common::program_id id, v1::BuildRequest request) {
  request.set_program(common::raw(id));
  return through.worker().call(request);
}

result<> check_same_kernels(const v1::BuildReply& again, const std::vector<std::string>& names) {
  if (kernel_names(again) == names) return {};
  return common::fail(common::error_code::build, "the device's new worker built a program differently: build it again");
}

std::vector<std::string> kernel_names(const v1::BuildReply& built) {
  std::vector<std::string> names;
  for (const v1::KernelSignature& kernel : built.kernels()) names.push_back(kernel.name());
  return names;
}

}  // namespace clmux::detail
