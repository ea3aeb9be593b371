#include "server/worker/programs/compiler_pool.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <spdlog/spdlog.h>
#include <boost/algorithm/string/trim.hpp>

#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/os/shortage.hpp"
#include "common/protocol/build_options.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::server {

/// One compiler's process, which exits when this is destroyed.
class compiler_pool::compiler {
 public:
  explicit compiler(common::warning_options warnings) : m_warnings{std::move(warnings)} {}
  compiler(const compiler&) = delete;
  compiler& operator=(const compiler&) = delete;
  ~compiler() {
    m_socket.reset();
    std::error_code ignored;
    std::filesystem::remove_all(m_directory, ignored);
  }

  /// It takes only requests that have exactly these.
  [[nodiscard]] const common::warning_options& warnings() const { return m_warnings; }

  /// Returns once it has opened the device.
  common::result<> start(const common::descriptor& starter, const std::stop_token& stop) {
    if (auto ordered = order(starter); !ordered) return ordered;
    const std::stop_callback stopping{stop, [this] { hang_up(); }};
    v1::Reply greeting;
    if (!receive(greeting)) return common::fail(common::error_code::runtime, "it has exited{}", last_words());
    if (greeting.has_error()) return common::from_wire(greeting.error());
    return {};
  }

  /// Empty if the process has been lost.
  std::optional<internal::Compilation> ask(const v1::BuildRequest& request, const std::stop_token& stop) {
    const std::stop_callback stopping{stop, [this] { hang_up(); }};
    internal::Compilation answer;
    if (::ftruncate(m_output.get(), 0) != 0 ||
        !google::protobuf::util::SerializeDelimitedToFileDescriptor(request, m_socket.get()) || !receive(answer))
      return std::nullopt;
    return answer;
  }

  /// The end of what it has written since the last request, as a clause. Empty if there is nothing.
  [[nodiscard]] std::string last_words() const {
    constexpr off_t most = 1000;
    std::string text(most, '\0');
    const off_t start = std::max<off_t>(0, ::lseek(m_output.get(), 0, SEEK_END) - most);
    text.resize(static_cast<std::size_t>(std::max<ssize_t>(0, ::pread(m_output.get(), text.data(), most, start))));
    boost::trim(text);
    return text.empty() ? text : fmt::format(", saying \"{}\"", common::printable(text));
  }

 private:
  common::result<> order(const common::descriptor& starter) {
    // Two compilers may unpack the same included files at once.
    std::string pattern = "compiler-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr) return common::fail_system("cannot create its directory");
    m_directory = pattern;
    m_output.reset(::memfd_create("clmux-compiler", MFD_CLOEXEC));
    std::array<int, 2> ends{};
    if (!m_output || ::fcntl(m_output.get(), F_SETFL, O_APPEND) != 0 ||
        ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      return common::fail_system("cannot create its descriptors");
    m_socket.reset(ends[0]);
    const common::descriptor far_end{ends[1]};
    internal::StartCompiler message;
    message.set_directory(pattern);
    return common::send_packet(starter, message, common::blocking::no, std::array{far_end.get(), m_output.get()});
  }

  /// It sends nothing unasked, so reading ahead loses nothing.
  bool receive(google::protobuf::MessageLite& message) const {
    google::protobuf::io::FileInputStream input{m_socket.get()};
    return google::protobuf::util::ParseDelimitedFromZeroCopyStream(&message, &input, nullptr);
  }

  void hang_up() const { ::shutdown(m_socket.get(), SHUT_RDWR); }

  common::warning_options m_warnings;
  std::filesystem::path m_directory;
  common::descriptor m_output;
  common::descriptor m_socket;
};

namespace {

tl::unexpected<common::error> build_was_stopped() {
  return common::fail(common::error_code::limit_exceeded, "the build was stopped, as nobody waits for it any more");
}

}  // namespace

compiler_pool::compiler_pool(common::descriptor starter, std::size_t most_at_once, std::size_t most_kept)
    : m_starter{std::move(starter)}, m_most_kept{most_kept}, m_room{most_at_once} {}

compiler_pool::~compiler_pool() = default;

std::optional<common::result<internal::Compilation>> compiler_pool::compile(const v1::BuildRequest& request,
                                                                            const std::stop_token& stop) {
  const common::warning_options warnings = common::warning_options_in(request.options());
  std::unique_ptr<compiler> used;
  std::unique_lock lock{m_mutex};
  if (!m_has_room.wait(lock, stop, [&] { return m_room != 0; })) return build_was_stopped();
  --m_room;
  if (const auto suited = std::ranges::find(m_idle, warnings, &compiler::warnings); suited != m_idle.end()) {
    used = std::move(*suited);
    m_idle.erase(suited);
  }
  // Idle ones count towards the most that may exist, as each has a context.
  if (m_idle.size() > m_room) m_idle.pop_back();
  lock.unlock();
  auto outcome = compile_with(used, request, stop);
  lock.lock();
  if (used) m_idle.push_front(std::move(used));
  if (m_idle.size() > m_most_kept) m_idle.pop_back();
  ++m_room;
  m_has_room.notify_all();
  return outcome;
}

std::optional<common::result<internal::Compilation>> compiler_pool::compile_with(std::unique_ptr<compiler>& used,
                                                                                 const v1::BuildRequest& request,
                                                                                 const std::stop_token& stop) const {
  std::optional<internal::Compilation> answer = used ? used->ask(request, stop) : std::nullopt;
  common::result<> started;
  if (!answer) {
    used = std::make_unique<compiler>(common::warning_options_in(request.options()));
    if (!stop.stop_requested()) started = used->start(m_starter, stop);
    if (!stop.stop_requested() && started) answer = used->ask(request, stop);
  }
  if (answer && answer->has_error()) return common::from_wire(answer->error());
  if (answer) return std::move(*answer);

  const std::unique_ptr<compiler> lost = std::move(used);
  if (stop.stop_requested()) return build_was_stopped();
  if (started) {
    const std::string limits = common::cure_for_low_limits();
    const std::string other_cure = limits.empty() ? "" : fmt::format(", or {} for the daemon", limits);
    if (request.format() == v1::BuildRequest::FORMAT_BINARY) {
      return common::fail(
          common::error_code::build,
          "the driver crashed on this binary{}. It is probably damaged or cut short: build it again from its source{}",
          lost->last_words(), other_cure);
    }
    return common::fail(common::error_code::build,
                        "the driver's compiler crashed on this program{}. Change the program or its options{}",
                        lost->last_words(), other_cure);
  }
  spdlog::debug("the worker compiles a program itself, as no compiler starts: {}", started.error().message);
  return std::nullopt;
}

}  // namespace clmux::server
