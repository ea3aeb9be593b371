#include "server/supervisor/admin/accounts.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/protocol/tally.hpp"

namespace clmux::supervisor {
namespace {

using common::descriptor;
using common::printable;

constexpr std::chrono::seconds saving_delay{30};

/// After a failure the old file stands.
void write_accounts(const std::string& path, const v1::AccountList& all) {
  const std::string draft = path + ".new";
  const descriptor file{::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600)};
  if (file && all.SerializeToFileDescriptor(file.get()) && ::fsync(file.get()) == 0 &&
      ::rename(draft.c_str(), path.c_str()) == 0)
    return;
  const std::string cause = std::generic_category().message(errno);
  spdlog::error("cannot save the accounts as {}: {}: check its disk", printable(path), cause);
}

}  // namespace

common::result<> accounts::keep_in(const std::string& directory) {
  const auto unusable = [&](const std::error_code& cause) {
    return common::fail(common::error_code::runtime,
                        "cannot keep the accounts in {}: {}: give --state-dir a directory that the daemon owns",
                        printable(directory), cause.message());
  };
  std::error_code failure;
  std::filesystem::create_directories(directory, failure);
  if (failure) return unusable(failure);
  if (::access(directory.c_str(), W_OK) != 0) return unusable({errno, std::generic_category()});

  const std::string path = directory + "/accounts.pb";
  const descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file && errno != ENOENT) return unusable({errno, std::generic_category()});
  if (v1::AccountList kept; file && kept.ParseFromFileDescriptor(file.get())) {
    for (const v1::Account& each : kept.accounts()) {
      add(each);
      common::add(m_by_device[each.device()], each.tally());
    }
  } else if (file) {
    const std::string aside = fmt::format("{}.damaged-{}", path, std::time(nullptr));
    std::filesystem::rename(path, aside, failure);
    if (failure) return unusable(failure);
    spdlog::error("the accounts are damaged, and start again from zero; the file is now {}", printable(aside));
  }
  m_path = path;
  return {};
}

void accounts::save_soon() {
  if (m_path.empty() || m_saving) return;
  m_saving = m_loop.after(saving_delay, [this] {
    m_saving = {};
    if (m_writing.valid() && m_writing.wait_for(std::chrono::seconds{}) == std::future_status::timeout)
      return save_soon();
    m_writing = std::async(write_accounts, m_path, seen_by({.administrator = true}));
  });
}

void accounts::save() {
  if (!m_saving && !m_writing.valid()) return;
  m_saving = {};
  m_writing = {};
  write_accounts(m_path, seen_by({.administrator = true}));
}

void accounts::charge(const v1::SessionStatus& session, const v1::Tally& more) {
  if (more.ByteSizeLong() == 0) return;
  v1::Account change;
  change.set_uid(session.uid());
  change.set_label(session.label());
  change.set_device(session.device());
  change.set_last_used(static_cast<std::uint64_t>(std::time(nullptr)));
  *change.mutable_tally() = more;
  const std::size_t count = m_accounts.size();
  add(change);
  common::add(m_by_device[session.device()], more);
  if (m_accounts.size() != count) trim(session.uid());
  save_soon();
}

void accounts::add(const v1::Account& more) {
  const auto [entry, is_new] = m_accounts.try_emplace({more.uid(), more.label(), more.device()}, more);
  if (is_new) return;
  common::add(*entry->second.mutable_tally(), more.tally());
  entry->second.set_last_used(std::max(entry->second.last_used(), more.last_used()));
}

void accounts::trim(std::uint32_t uid) {
  std::size_t labelled = 0;
  auto oldest = m_accounts.end();
  for (auto at = m_accounts.lower_bound({uid, "", 0}); at != m_accounts.end() && at->second.uid() == uid; ++at) {
    if (at->second.label().empty()) continue;
    if (labelled++ == 0 || at->second.last_used() < oldest->second.last_used()) oldest = at;
  }
  if (labelled <= max_labelled) return;
  v1::Account folded = std::move(m_accounts.extract(oldest).mapped());
  folded.clear_label();
  add(folded);
}

v1::AccountList accounts::seen_by(const peer& viewer) const {
  v1::AccountList list;
  for (const auto& [whose, account] : m_accounts) {
    if (viewer.oversees(account.uid())) *list.add_accounts() = account;
  }
  return list;
}

v1::Tally accounts::total_of(std::uint32_t device) const {
  const auto found = m_by_device.find(device);
  return found != m_by_device.end() ? found->second : v1::Tally{};
}

}  // namespace clmux::supervisor
