#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace clmux::server {

/// A sum of amounts, each of which counts for as long as its share is held. A share may outlive the total. Any thread.
class lasting_total {
 public:
  using share = std::shared_ptr<void>;

  struct addition {
    std::uint64_t before = 0;
    share part;
  };

  [[nodiscard]] addition add(std::uint64_t amount) {
    return {m_sum->fetch_add(amount), share{m_sum.get(), [sum = m_sum, amount](void*) { *sum -= amount; }}};
  }
  [[nodiscard]] std::uint64_t value() const { return *m_sum; }

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> m_sum = std::make_shared<std::atomic<std::uint64_t>>();
};

/// The same object, through a pointer that holds `part` too.
template <typename Object>
std::shared_ptr<Object> holding(std::shared_ptr<Object> object, lasting_total::share part) {
  Object* const same = object.get();
  return {
      std::make_shared<std::pair<lasting_total::share, std::shared_ptr<Object>>>(std::move(part), std::move(object)),
      same};
}

}  // namespace clmux::server
