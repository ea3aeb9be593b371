#include "client/api/errors.hpp"

#include <cstdio>

#include "common/base/text.hpp"

namespace clmux {
namespace {

class category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "sycl"; }

  [[nodiscard]] std::string message(int value) const override {
    switch (static_cast<errc>(value)) {
      case errc::success: return "success";
      case errc::runtime: return "runtime error";
      case errc::kernel: return "kernel error";
      case errc::accessor: return "accessor error";
      case errc::nd_range: return "invalid range for a kernel";
      case errc::event: return "event error";
      case errc::kernel_argument: return "invalid kernel argument";
      case errc::build: return "the program does not build";
      case errc::invalid: return "invalid use";
      case errc::memory_allocation: return "out of memory";
      case errc::platform: return "platform error";
      case errc::profiling: return "profiling error";
      case errc::feature_not_supported: return "feature not supported";
      case errc::kernel_not_supported: return "kernel not supported";
      case errc::backend_mismatch: return "backend mismatch";
      case errc::daemon_unavailable: return "no daemon answers";
      case errc::device_lost: return "device lost";
      case errc::dependency_failed: return "an earlier command failed";
      case errc::limit_exceeded: return "limit exceeded";
      case errc::permission_denied: return "permission denied";
    }
    return "unknown error";
  }
};

/// A failure at the head of a long chain makes an error of every command, and the first says it all.
void print_first(const char* heading, const std::vector<detail::command_error>& errors) {
  const std::string more = errors.size() > 1 ? fmt::format(" (and {} more)", errors.size() - 1) : "";
  std::fputs(
      fmt::format("clmux: {}: {}{}\n", heading, common::printable(errors.front().described.message), more).c_str(),
      stderr);
}

}  // namespace

const std::error_category& sycl_category() noexcept {
  // Never destroyed, since destructors of statics make errors too.
  static const union immortal {
    category instance;
    immortal() : instance{} {}
    ~immortal() {}
  } holder;
  return holder.instance;
}

exception::exception(std::error_code code, const std::string& message)
    : m_code{code}, m_message{std::make_shared<const std::string>(message)} {}

const char* exception::what() const noexcept { return m_message ? m_message->c_str() : ""; }

namespace detail {

exception to_exception(const common::error& failure) { return {static_cast<errc>(failure.code), failure.message}; }

runtime& enter() {
  if (is_cut_off())
    raise(errc::invalid,
          "this process was forked after its parent had used clmux: fork before the first use, or exec in the child");
  note_first_use();
  return runtime::get();
}

error_sink::~error_sink() {
  if (!errors.empty()) print_first("error after its queue was destroyed", errors);
}

void error_sink::deliver() {
  std::vector<command_error> taken;
  {
    const runtime::transaction taking;
    taken.swap(errors);
  }
  if (taken.empty()) return;
  if (!m_handler) {
    print_first("asynchronous error, and the queue has no handler", taken);
    std::terminate();
  }
  std::vector<std::exception_ptr> thrown;
  thrown.reserve(taken.size());
  for (const command_error& error : taken)
    thrown.push_back(error.thrown ? error.thrown : std::make_exception_ptr(to_exception(error.described)));
  m_handler(exception_list{from_impl{}, std::move(thrown)});
}

void error_sink::close() noexcept {
  m_closed = true;
  deliver_from_destructor();
}

void error_sink::report(const common::error& failure) noexcept {
  {
    const runtime::transaction adding;
    errors.push_back({failure});
  }
  if (m_closed) deliver_from_destructor();
}

void error_sink::deliver_from_destructor() noexcept {
  try {
    deliver();
  } catch (const std::exception& rethrown) {
    print_first("a handler threw inside a destructor", {{{.message = rethrown.what()}}});
  } catch (...) {
    print_first("a handler threw inside a destructor", {{{.message = "not a std::exception"}}});
  }
}

}  // namespace detail
}  // namespace clmux
