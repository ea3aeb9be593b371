#include "client/core/graph/staging.hpp"

#include <cstring>

namespace clmux::detail {
namespace {

/// Adds the transfers of one storage for one node.
class transfer_adder final : public transfer_planner {
 public:
  transfer_adder(task_graph& graph, const node& user, const storage& data)
      : m_graph{&graph}, m_user{&user}, m_data{&data} {}

  [[nodiscard]] bool is_reachable(place device) const override { return m_data->binding_at(device) != nullptr; }

  node_ref download(place device, byte_range range, const dependency_list& writers,
                    const dependency_list& arrivals) override {
    dependency_list after = arrivals;
    if (m_data->order() == storage::ordering::by_use) {
      after.insert(after.end(), writers.begin(), writers.end());
    } else {
      // Any of the kernels that were given the allocation may be the writer: the user's edges say which matter.
      m_user->for_each_unfinished([&](const node::edge& edge) { after.add(edge.from->state, false); });
    }
    return add(device, range, std::move(after), wire::direction::download, "a download");
  }

  node_ref upload(place device, byte_range range, const dependency_list& after) override {
    return add(device, range, after, wire::direction::upload, "an upload");
  }

 private:
  node_ref add(place device, byte_range range, dependency_list after, wire::direction way, const char* kind) {
    const storage::binding& bound = *m_data->binding_at(device);
    // The transfer needs no use of its own, since the node that asked for it ends later and keeps the storage alive.
    node_request request{.work = device_work{.through = bound.through,
                                             .command = wire::transfer{way, bound.id, range.offset, range.size},
                                             .host = m_data->known_host_data() + range.offset},
                         .dependencies = std::move(after),
                         .kind = kind};
    node_ref state = request.state;
    m_graph->add(std::move(request));
    return state;
  }

  task_graph* m_graph;
  const node* m_user;
  const storage* m_data;
};

/// Only the program's edges order nodes that share USM. But a node must still fail if an earlier writer of its USM has.
void check_usm_writers(node& offered, const use& used) {
  used.data->whereabouts().for_each_writer(used.range, [&](const node_ref& writer) {
    if (writer->unfinished == nullptr) return writer->changed_nothing ? void() : offered.doom(writer->failure);
    // A refusal must not stop the nodes that merely share the launch's memory.
    const auto* work = std::get_if<device_work>(&writer->unfinished->work);
    const bool may_be_refused = work != nullptr && work->may_be_refused;
    if ((may_be_refused || !offered.need(*writer->unfinished)) &&
        (offered.usm_writers.empty() || offered.usm_writers.back() != writer))
      offered.usm_writers.push_back(writer);
  });
}

}  // namespace

bool stage(task_graph& graph, node& offered) {
  const link* through = link_for(offered);
  const auto place_of = [through](const use& used) {
    return through != nullptr && !used.data->is_used_in_place() ? through->memory : place::segment;
  };
  dependency_list transfers;
  for (const use& used : offered.uses) {
    if (!needs_contents(used.kind) || used.data->is_published()) continue;
    if (used.data->order() == storage::ordering::by_user) check_usm_writers(offered, used);
    transfer_adder planner{graph, offered, *used.data};
    if (!offered.doomed_by() && !used.data->whereabouts().fetch(used.range, place_of(used), planner, transfers))
      offered.doom(data_went_with_worker());
  }
  if (!offered.doomed_by()) {
    offered.staged = true;
    const node_ref writer = offered.state;
    const node_ref nobody;
    for (const use& used : offered.uses) {
      if (changes_contents(used.kind))
        used.data->whereabouts().claim(used.range, used.kind, place_of(used), used.is_input ? nobody : writer,
                                       transfers);
    }
  }
  if (transfers.empty()) return false;
  graph.add_edges(offered, transfers);
  return true;
}

bool is_saved_download(const node& subject) {
  const auto& work = std::get<device_work>(subject.work);
  const auto* transfer = std::get_if<wire::transfer>(&work.command);
  // Until it is staged, nobody has made sure that the device had the latest bytes.
  return transfer != nullptr && transfer->way == wire::direction::download &&
         (subject.staged || subject.uses.empty()) && work.through->has_saved(transfer->buffer);
}

void download_saved(const node& subject) {
  const auto& work = std::get<device_work>(subject.work);
  const auto& transfer = std::get<wire::transfer>(work.command);
  std::memcpy(work.host, work.through->saved_state->copy_of(transfer.buffer) + transfer.offset, transfer.size);
}

}  // namespace clmux::detail
