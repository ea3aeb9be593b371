#pragma once

#include <array>
#include <mutex>

namespace clmux::common {

/// Fills whichever of the descriptors 0, 1 and 2 are closed with placeholders, on which reads and writes fail as
/// before. One thread has it at a time, so take no lock under it.
class standard_numbers_held {
 public:
  standard_numbers_held();
  standard_numbers_held(const standard_numbers_held&) = delete;
  standard_numbers_held& operator=(const standard_numbers_held&) = delete;
  /// Keeps `errno`.
  ~standard_numbers_held();

 private:
  std::lock_guard<std::mutex> m_turn;
  std::array<bool, 3> m_is_held{};
};

/// Runs a call that makes or receives descriptors, so that none gets the number 0, 1 or 2. If one did even for a
/// moment, another thread's output could be written to it.
template <typename Call>
auto above_standard_numbers(Call call) {
  const standard_numbers_held meanwhile;
  return call();
}

}  // namespace clmux::common
