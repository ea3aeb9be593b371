#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace clmux::server {

/// A sum of amounts, each of which counts for as long as its share is held. A share may outlive the total. Any thread.
class lasting_total {
 public:
  class amount {
   public:
    amount(std::shared_ptr<std::atomic<std::uint64_t>> sum, std::uint64_t size) : m_sum{std::move(sum)}, m_size{size} {}
    amount(const amount&) = delete;
    amount& operator=(const amount&) = delete;
    ~amount() { *m_sum -= m_size; }

    /// One thread at a time.
    void resize(std::uint64_t size) { *m_sum += size - std::exchange(m_size, size); }

   private:
    std::shared_ptr<std::atomic<std::uint64_t>> m_sum;
    std::uint64_t m_size;
  };
  using share = std::shared_ptr<amount>;

  struct addition {
    std::uint64_t before = 0;
    share part;
  };

  [[nodiscard]] addition add(std::uint64_t size) {
    return {m_sum->fetch_add(size), std::make_shared<amount>(m_sum, size)};
  }
  [[nodiscard]] std::uint64_t value() const { return *m_sum; }

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> m_sum = std::make_shared<std::atomic<std::uint64_t>>();
};

/// The same object, through a pointer that holds `part` too.
template <typename Object>
std::shared_ptr<Object> holding(std::shared_ptr<Object> object, std::shared_ptr<void> part) {
  Object* const same = object.get();
  return {
      std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<Object>>>(std::move(part), std::move(object)),
      same};
}

}  // namespace clmux::server
