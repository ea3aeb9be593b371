#pragma once

#include <future>
#include <map>
#include <tuple>
#include <vector>

#include "clmux/v1/status.pb.h"
#include "server/supervisor/accept/access.hpp"
#include "server/supervisor/event_loop.hpp"

namespace clmux::supervisor {

/// What each user has done under each label on each device. It belongs to the loop's thread.
class accounts {
 public:
  /// When a user has more accounts with labels than this, the least recently used is merged into the user's account
  /// with no label.
  static constexpr std::size_t max_labelled = 1000;
  /// When grants have more accounts than this, the least recently used is merged into the account of
  /// `common::first_grant_uid`.
  static constexpr std::size_t max_granted = 10'000;

  /// `device_ids` has each device's `v1::Device::id`, by its index.
  accounts(event_loop& loop, std::vector<std::string> device_ids) : m_loop{loop}, m_device_ids{std::move(device_ids)} {}

  /// Reads the directory's file, if there is one, and keeps it up to date from now on. One that is damaged is set
  /// aside, and the accounts before the damage are kept. Nothing is saved unless `may_save` says so.
  common::result<> keep_in(const std::string& directory, std::function<bool()> may_save);
  /// For the end, since it waits for the disk. Changes are otherwise saved within half a minute.
  void save();

  void charge(const v1::SessionStatus& session, const v1::Tally& more);

  [[nodiscard]] v1::AccountList seen_by(const peer& viewer) const;
  [[nodiscard]] bool knows(std::uint32_t uid) const;
  [[nodiscard]] v1::Tally total_of(std::uint32_t device) const;

 private:
  using key = std::tuple<std::uint32_t, std::string, std::uint32_t>;

  void restore(const v1::AccountList& kept);
  void add(const v1::Account& more);
  void save_soon();
  void trim(std::uint32_t uid);
  void trim_grants();

  event_loop& m_loop;
  std::vector<std::string> m_device_ids;
  /// By user, label and device.
  std::map<key, v1::Account> m_accounts;
  std::map<std::uint32_t, v1::Tally> m_by_device;
  /// Empty if they are not kept.
  std::string m_path;
  std::function<bool()> m_may_save;
  /// Runs while the file is out of date.
  watch m_saving;
  /// On a thread of its own, since a slow disk must not starve the watchdog.
  std::future<void> m_writing;
};

}  // namespace clmux::supervisor
