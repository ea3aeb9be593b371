#pragma once

#include <string>
#include <utility>

#include "common/base/result.hpp"

namespace clmux::common {

/// Owns a file descriptor, whose number is never 0, 1 or 2. A program that has closed its standard streams may still
/// write to them, or put other files there.
class descriptor {
 public:
  descriptor() = default;
  /// If `number` is 0, 1 or 2, the descriptor moves to a higher number. If none is free, this is empty and `errno` is
  /// EMFILE.
  explicit descriptor(int number) { reset(number); }
  descriptor(descriptor&& other) noexcept : m_number{other.release()} {}
  descriptor& operator=(descriptor&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~descriptor() { reset(); }

  [[nodiscard]] int get() const { return m_number; }
  explicit operator bool() const { return m_number >= 0; }
  [[nodiscard]] int release() { return std::exchange(m_number, -1); }
  void reset(int number = -1);

 private:
  int m_number = -1;
};

/// An eventfd that never blocks its writer.
result<descriptor> make_doorbell();
void ring_doorbell(const descriptor& doorbell);

/// A gRPC connection with no address, and the secret that stands for its caller's identity.
struct rpc_connection {
  descriptor server_end;
  descriptor client_end;
  std::string token;
};
result<rpc_connection> make_rpc_connection();

}  // namespace clmux::common
