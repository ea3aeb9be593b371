#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "clmux/detail/handle.hpp"

namespace clmux {

enum class errc {
  success = 0,
  runtime,
  kernel,
  accessor,
  nd_range,
  event,
  kernel_argument,
  build,
  invalid,
  memory_allocation,
  platform,
  profiling,
  feature_not_supported,
  kernel_not_supported,
  backend_mismatch,

  /// No daemon answers.
  daemon_unavailable = 100,
  /// The worker or the daemon has gone, and with it this command or these contents.
  device_lost,
  /// A command did not run, or contents cannot be read, because an earlier command failed. `what()` names it.
  dependency_failed,
  /// `what()` names the limit.
  limit_exceeded,
  permission_denied,
};

CLMUX_API const std::error_category& sycl_category() noexcept;

inline std::error_code make_error_code(errc code) noexcept { return {static_cast<int>(code), sycl_category()}; }

class CLMUX_API exception : public virtual std::exception {
 public:
  exception(std::error_code code, const std::string& message);
  explicit exception(std::error_code code) : exception{code, code.message()} {}
  exception(int value, const std::error_category& category, const std::string& message)
      : exception{std::error_code{value, category}, message} {}
  exception(int value, const std::error_category& category) : exception{std::error_code{value, category}} {}

  [[nodiscard]] const std::error_code& code() const noexcept { return m_code; }
  [[nodiscard]] const std::error_category& category() const noexcept { return m_code.category(); }
  [[nodiscard]] const char* what() const noexcept override;

 private:
  std::error_code m_code;
  /// Shared, so that copying the exception cannot throw.
  std::shared_ptr<const std::string> m_message;
};

class exception_list {
 public:
  using value_type = std::exception_ptr;
  using reference = value_type&;
  using const_reference = const value_type&;
  using size_type = std::size_t;
  using iterator = std::vector<value_type>::const_iterator;
  using const_iterator = iterator;

  exception_list(detail::from_impl, std::vector<value_type> errors) : m_errors{std::move(errors)} {}

  [[nodiscard]] size_type size() const { return m_errors.size(); }
  [[nodiscard]] iterator begin() const { return m_errors.begin(); }
  [[nodiscard]] iterator end() const { return m_errors.end(); }

 private:
  std::vector<value_type> m_errors;
};

/// Called on the thread that asks for asynchronous errors, or that drops a queue's last copy, with no lock held.
using async_handler = std::function<void(exception_list)>;

}  // namespace clmux

template <>
struct std::is_error_code_enum<clmux::errc> : std::true_type {};
