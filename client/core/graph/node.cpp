#include "client/core/graph/node.hpp"

#include "common/base/text.hpp"

namespace clmux::detail {

std::string describe(const node_request& request) {
  if (!request.name.empty()) return fmt::format("command '{}'", common::printable(request.name));
  const auto* work = std::get_if<device_work>(&request.work);
  if (work == nullptr || work->kernel == nullptr) return request.kind;
  return fmt::format("kernel '{}'", common::printable(work->kernel->name()));
}

common::failure data_went_with_worker() {
  return std::make_shared<const common::error>(
      common::error{common::error_code::device_lost, "the data was only on a device whose worker has gone"});
}

common::error consequence_of(const common::error& cause, const std::string& subject) {
  const bool lost = cause.code == common::error_code::device_lost;
  return {lost ? cause.code : common::error_code::dependency_failed,
          fmt::format("{}, because {}. The data that this affects is unreadable until it is overwritten, as by a "
                      "fill, a copy or a write",
                      subject, cause.message)};
}

}  // namespace clmux::detail
