#include "server/supervisor/admin/accounts.hpp"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/protocol/grant_uids.hpp"
#include "common/protocol/tally.hpp"
#include "server/supervisor/admin/state_file.hpp"

namespace clmux::supervisor {
namespace {

using common::printable;

constexpr std::chrono::seconds saving_delay{30};

void write_accounts(const std::string& path, const v1::AccountList& all) {
  // Two messages in a row parse as one. The count is written first, so that a truncated file still says how many
  // accounts it should have.
  v1::AccountList heading;
  heading.set_count(static_cast<std::uint64_t>(all.accounts_size()));
  if (const auto saved = write_state_file(path, heading.SerializeAsString() + all.SerializeAsString()); !saved)
    spdlog::error("cannot save the accounts: {}: check its disk", saved.error().message);
}

/// Leaves in `kept` the accounts that are whole, and returns whether that is all of them.
bool parse_accounts(const std::string& bytes, v1::AccountList& kept) {
  if (!kept.ParseFromString(bytes)) {
    // The last is the one in which the parser gave up.
    if (!kept.accounts().empty()) kept.mutable_accounts()->RemoveLast();
    return false;
  }
  return kept.has_count() ? std::cmp_equal(kept.count(), kept.accounts_size()) : !kept.accounts().empty();
}

}  // namespace

common::result<> accounts::keep_in(const std::string& directory, std::function<bool()> may_save) {
  const auto unusable = [&](const std::string& cause) {
    return common::fail(common::error_code::runtime,
                        "cannot keep the accounts in {}: {}: give --state-dir a directory that the daemon owns",
                        printable(directory), cause);
  };
  std::error_code failure;
  std::filesystem::create_directories(directory, failure);
  if (failure) return unusable(failure.message());
  if (::access(directory.c_str(), W_OK) != 0) return unusable(std::generic_category().message(errno));

  const std::string path = directory + "/accounts.pb";
  const auto bytes = read_state_file(path);
  if (!bytes) return unusable(bytes.error().message);
  v1::AccountList kept;
  const bool is_whole = !*bytes || parse_accounts(**bytes, kept);
  restore(kept);
  if (!is_whole) {
    const auto aside = set_aside(path);
    if (!aside) return unusable(aside.error().message);
    spdlog::error(
        "the accounts are damaged or cut short: the first {} are kept, and the rest start from zero; the file is now "
        "{}",
        kept.accounts_size(), printable(*aside));
  }
  m_path = path;
  m_may_save = std::move(may_save);
  // At once, since by the next start an index may mean another device.
  const auto lacks_id = [](const v1::Account& each) { return each.device_id().empty(); };
  if (!m_accounts.empty() && (!is_whole || std::ranges::any_of(kept.accounts(), lacks_id)))
    write_accounts(m_path, seen_by({.administrator = true}));
  return {};
}

void accounts::restore(const v1::AccountList& kept) {
  std::map<std::string, std::uint32_t> indices;
  std::uint32_t next_index = 0;
  for (const std::string& id : m_device_ids) indices.emplace(id, next_index++);
  for (const v1::Account& each : kept.accounts()) {
    if (each.device_id().empty()) next_index = std::max(next_index, each.device() + 1);
  }
  for (v1::Account each : kept.accounts()) {
    if (!each.device_id().empty()) {
      const auto [known, is_absent] = indices.try_emplace(each.device_id(), next_index);
      if (is_absent) ++next_index;
      each.set_device(known->second);
    } else if (each.device() < m_device_ids.size()) {
      each.set_device_id(m_device_ids[each.device()]);
    }
    add(each);
    common::add(m_by_device[each.device()], each.tally());
  }
}

void accounts::save_soon() {
  if (m_path.empty() || m_saving) return;
  m_saving = m_loop.after(saving_delay, [this] {
    m_saving = {};
    if (m_writing.valid() && m_writing.wait_for(std::chrono::seconds{}) == std::future_status::timeout)
      return save_soon();
    if (m_may_save()) m_writing = std::async(write_accounts, m_path, seen_by({.administrator = true}));
  });
}

void accounts::save() {
  if (!m_saving && !m_writing.valid()) return;
  m_saving = {};
  m_writing = {};
  if (m_may_save()) write_accounts(m_path, seen_by({.administrator = true}));
}

void accounts::charge(const v1::SessionStatus& session, const v1::Tally& more) {
  if (more.ByteSizeLong() == 0) return;
  v1::Account change;
  change.set_uid(session.uid());
  change.set_grant(session.grant());
  change.set_label(session.label());
  change.set_device(session.device());
  change.set_device_id(m_device_ids.at(session.device()));
  change.set_last_used(static_cast<std::uint64_t>(std::time(nullptr)));
  *change.mutable_tally() = more;
  const std::size_t count = m_accounts.size();
  add(change);
  common::add(m_by_device[session.device()], more);
  if (m_accounts.size() != count) session.grant().empty() ? trim(session.uid()) : trim_grants();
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

void accounts::trim_grants() {
  const auto first = m_accounts.lower_bound({common::first_grant_uid + 1, "", 0});
  const auto last = m_accounts.lower_bound({common::last_grant_uid + 1, "", 0});
  if (std::cmp_less_equal(std::distance(first, last), max_granted)) return;
  const auto oldest =
      std::ranges::min_element(first, last, {}, [](const auto& each) { return each.second.last_used(); });
  v1::Account folded = std::move(m_accounts.extract(oldest).mapped());
  folded.set_uid(common::first_grant_uid);
  folded.set_grant("(earlier grants)");
  folded.clear_label();
  add(folded);
}

bool accounts::knows(std::uint32_t uid) const {
  const auto found = m_accounts.lower_bound({uid, "", 0});
  return found != m_accounts.end() && found->second.uid() == uid;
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
