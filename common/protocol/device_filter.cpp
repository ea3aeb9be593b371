#include "common/protocol/device_filter.hpp"

#include <cstdlib>
#include <string>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>

namespace clmux::common {
namespace {

std::string folded(std::string_view text) {
  return boost::to_lower_copy(boost::trim_copy(std::string{text}, std::locale::classic()), std::locale::classic());
}

}  // namespace

std::string_view type_name(v1::DeviceType type) {
  switch (type) {
    case v1::DEVICE_TYPE_CPU: return "cpu";
    case v1::DEVICE_TYPE_GPU: return "gpu";
    case v1::DEVICE_TYPE_ACCELERATOR: return "accelerator";
    default: return "custom";
  }
}

std::string_view device_filter() {
  const char* filter = std::getenv("CLMUX_DEVICE");
  return filter != nullptr ? filter : "";
}

bool matches(const v1::Device& device, std::string_view filter) {
  const std::string wanted = folded(filter);
  if (wanted.empty()) return true;
  if (wanted.find_first_not_of("0123456789") == std::string::npos) return wanted == std::to_string(device.index());
  if (wanted == "cpu" || wanted == "gpu" || wanted == "accelerator") return wanted == type_name(device.type());
  // nvidia-smi puts "GPU-" before a UUID.
  if (wanted == device.pci_address() || wanted == device.uuid() ||
      (!device.uuid().empty() && wanted == "gpu-" + device.uuid()))
    return true;
  return folded(device.name()).find(wanted) != std::string::npos;
}

bool matches_any(const v1::Device& device, std::string_view filters) {
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t at = 0; at <= filters.size(); ++at) {
    const char letter = at < filters.size() ? filters[at] : ',';
    depth += letter == '(' ? 1 : letter == ')' ? -1 : 0;
    if (letter != ',' || depth > 0) continue;
    const std::string item = folded(filters.substr(start, at - start));
    if (!item.empty() && matches(device, item)) return true;
    start = at + 1;
  }
  return matches(device, filters);
}

}  // namespace clmux::common
