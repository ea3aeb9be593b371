#include "client/api/errors.hpp"

#include <link.h>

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

/// When the first command of a chain fails, every later one has an error too. Only the first error is worth printing.
void print_first(const char* heading, const std::vector<detail::command_error>& errors) {
  const std::string more = errors.size() > 1 ? fmt::format(" (and {} more)", errors.size() - 1) : "";
  std::fputs(
      fmt::format("clmux: {}: {}{}\n", heading, common::printable(errors.front().described.message), more).c_str(),
      stderr);
}

std::uint32_t count_unloads() {
  std::uint32_t count = 0;
  const auto read_first = [](dl_phdr_info* library, std::size_t /*size*/, void* into) {
    *static_cast<std::uint32_t*>(into) = static_cast<std::uint32_t>(library->dlpi_subs);
    return 1;
  };
  ::dl_iterate_phdr(read_first, &count);
  return count;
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

void print_late_errors(const std::vector<command_error>& errors) {
  if (!errors.empty()) print_first("error after its queue was destroyed", errors);
}

error_handler::~error_handler() {
  if (may_be_unloaded()) static_cast<void>(m_function.release());  // NOLINT(bugprone-unused-return-value)
}

void error_handler::note_queue_destroyed() { m_unloads_then = count_unloads(); }

bool error_handler::may_be_unloaded() const {
  const std::optional<std::uint32_t> then = m_unloads_then;
  return *m_function && then && *then != count_unloads();
}

void error_handler::call(const std::vector<command_error>& errors) const {
  if (errors.empty()) return;
  if (may_be_unloaded()) return print_late_errors(errors);
  if (!*m_function) {
    print_first("asynchronous error, and the queue has no handler", errors);
    std::terminate();
  }
  std::vector<std::exception_ptr> thrown;
  thrown.reserve(errors.size());
  for (const command_error& error : errors)
    thrown.push_back(error.thrown ? error.thrown : std::make_exception_ptr(to_exception(error.described)));
  (*m_function)(exception_list{from_impl{}, std::move(thrown)});
}

void error_handler::call_from_destructor(const std::vector<command_error>& errors) const noexcept {
  try {
    call(errors);
  } catch (const std::exception& rethrown) {
    print_first("a handler threw inside a destructor", {{{.message = rethrown.what()}}});
  } catch (...) {
    print_first("a handler threw inside a destructor", {{{.message = "not a std::exception"}}});
  }
}

error_sink::~error_sink() { print_late_errors(errors); }

std::shared_ptr<error_handler> error_sink::handler() const {
  const std::lock_guard lock{runtime::get().mutex()};
  return m_handler;
}

void error_sink::deliver() {
  std::shared_ptr<error_handler> taker;
  std::vector<command_error> taken;
  if (const runtime::transaction taking; m_handler && !errors.empty()) {
    taker = m_handler;
    taken.swap(errors);
  }
  if (taker) taker->call(taken);
}

void error_sink::close() noexcept {
  std::shared_ptr<error_handler> taker;
  std::vector<command_error> taken;
  {
    const runtime::transaction taking;
    taker.swap(m_handler);
    taken.swap(errors);
  }
  taker->call_from_destructor(taken);
  taker->note_queue_destroyed();
}

bool error_sink::add(const common::error& failure) {
  const runtime::transaction adding;
  if (m_handler) errors.push_back({failure});
  return m_handler != nullptr;
}

}  // namespace detail
}  // namespace clmux
