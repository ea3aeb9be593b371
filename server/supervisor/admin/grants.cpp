#include "server/supervisor/admin/grants.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include <spdlog/spdlog.h>

#include "clmux/internal/grants.pb.h"
#include "common/base/text.hpp"
#include "common/protocol/grant_uids.hpp"
#include "server/supervisor/accept/descriptor_budget.hpp"
#include "server/supervisor/admin/folders.hpp"
#include "server/supervisor/admin/state_file.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::printable;
using common::result;

tl::unexpected<common::error> cannot_make(const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  return common::fail(error_code::runtime, "cannot create {}: {}: check the daemon's directory and its disk",
                      printable(path), cause);
}

/// The mode is set whatever the umask, and whatever an earlier daemon left.
result<> make_directory(const std::string& path, mode_t mode) {
  if ((::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) && ::chmod(path.c_str(), mode) == 0) return {};
  return cannot_make(path);
}

std::string marker_of(const v1::Grant& grant) { return grant.directory() + '/' + common::grant_file_name; }

result<> write_marker(const v1::Grant& grant) {
  if (::mknod(marker_of(grant).c_str(), S_IFREG | 0444, 0) == 0 || errno == EEXIST) return {};
  return cannot_make(marker_of(grant));
}

bool have_same_terms(const v1::Grant& left, const v1::Grant& right) {
  return left.device_id() == right.device_id() && left.domain() == right.domain() &&
         left.limits().SerializeAsString() == right.limits().SerializeAsString();
}

}  // namespace

grants::grants(worker_pool& pool, limit_policy& limits, acceptor& doors, const std::string& daemon_directory)
    : m_pool{pool}, m_limits{limits}, m_acceptor{doors} {
  std::error_code unknown;
  m_root = std::filesystem::absolute(daemon_directory, unknown) / "grants";
}

result<> grants::keep_in(const std::string& directory) {
  m_file = directory + "/grants.pb";
  const auto bytes = read_state_file(m_file);
  if (!bytes)
    return common::fail(error_code::runtime, "{}: give it to the daemon's user, or remove it", bytes.error().message);
  internal::GrantList kept;
  const auto is_sound = [](const v1::Grant& each) {
    return common::is_grant_uid(each.uid()) && common::is_grant_uid(each.worker_uid());
  };
  if (*bytes && !(kept.ParseFromString(**bytes) && std::ranges::all_of(kept.grants(), is_sound))) {
    return set_aside(m_file).map([](const std::string& aside) {
      spdlog::error("the list of grants is damaged, so they must be made again; the file is now {}", printable(aside));
    });
  }
  for (const v1::Grant& each : kept.grants()) {
    if (const auto opened = open(add(each)); !opened)
      spdlog::error("the grant `{}` is closed until it is made again: {}", printable(each.name()),
                    opened.error().message);
  }
  return {};
}

result<v1::Grant> grants::make(v1::Grant wanted) {
  if (const auto found = m_standing.find(wanted.name()); found != m_standing.end()) {
    standing_grant& earlier = found->second;
    if (!have_same_terms(*earlier.terms, wanted)) {
      return common::fail(error_code::invalid,
                          "there is already a grant `{}`, on other terms: revoke it first, or choose another name",
                          printable(wanted.name()));
    }
    const bool is_open = earlier.door && !earlier.directory->lost_file();
    return (is_open ? result<>{} : open(earlier)).map([&] { return *earlier.terms; });
  }

  wanted.set_uid(unused_uid());
  wanted.set_worker_uid(wanted.domain().empty() ? wanted.uid() : unused_uid());
  for (const auto& [name, other] : m_standing) {
    if (!wanted.domain().empty() && other.terms->domain() == wanted.domain())
      wanted.set_worker_uid(other.terms->worker_uid());
  }
  standing_grant& made = add(wanted);
  const result<> done = open(made).and_then([&] { return save(); });
  if (done) return *made.terms;
  remove(wanted.name());
  return common::pass_on(done);
}

result<uid_t> grants::end(const std::string& name) {
  const auto found = m_standing.find(name);
  if (found == m_standing.end()) {
    return common::fail(error_code::invalid, "there is no grant `{}`: choose one that `clmuxctl status` lists",
                        printable(name));
  }
  const uid_t uid = found->second.terms->uid();
  remove(name);
  const result<> saved = save();
  if (saved) return uid;
  return common::fail(error_code::runtime, "the grant has ended, but a restart will bring it back: {}",
                      saved.error().message);
}

void grants::describe(const peer& viewer, v1::Status& status) const {
  for (const auto& [name, each] : m_standing) {
    if (viewer.oversees(each.terms->uid())) *status.add_grants() = *each.terms;
  }
}

/// At random, since caches and accounts can outlive the file, and a count would start again with theirs.
uid_t grants::unused_uid() const {
  std::random_device source;
  std::uniform_int_distribution<uid_t> any{common::first_grant_uid + 1, common::last_grant_uid};
  for (;;) {
    const uid_t uid = any(source);
    if (!is_in_use(uid) && !m_pool.watchers().books.knows(uid)) return uid;
  }
}

bool grants::is_in_use(uid_t uid) const {
  return std::ranges::any_of(m_standing, [&](const auto& each) {
    return each.second.terms->uid() == uid || each.second.terms->worker_uid() == uid;
  });
}

grants::standing_grant& grants::add(v1::Grant terms) {
  terms.set_directory(fmt::format("{}/{}", m_root, terms.uid()));
  terms.clear_device();
  for (const device_state& device : m_pool.devices()) {
    const v1::Device& listed = device.plan.start.device();
    if (listed.id() == terms.device_id()) terms.set_device(listed.index());
  }
  m_limits.set_terms(terms.uid(), terms.limits());
  standing_grant& added = m_standing[terms.name()];
  added.terms = std::make_shared<const v1::Grant>(std::move(terms));
  return added;
}

result<> grants::open(standing_grant& grant) {
  grant.door.reset();
  grant.directory.reset();
  if (!may_open(1, claim::newcomer)) return tl::unexpected{descriptor_shortage()};
  // Whoever can reach a grant's socket may use it. So the parent directory is private, and a container reaches its
  // grant only through a mount.
  return make_directory(m_root, 0700)
      .and_then([&] { return make_directory(grant.terms->directory(), 0755); })
      .and_then([&] { return write_marker(*grant.terms); })
      .and_then([&] { return socket_directory::for_grant(grant.terms->directory()); })
      .and_then([&](std::unique_ptr<socket_directory> directory) {
        grant.directory = std::move(directory);
        return m_acceptor.open_grant(grant.directory->session_socket(), grant.terms);
      })
      .map([&](std::unique_ptr<acceptor::entrance> door) { grant.door = std::move(door); });
}

void grants::remove(const std::string& name) {
  const std::shared_ptr<const v1::Grant> terms = m_standing.at(name).terms;
  m_standing.erase(name);
  m_acceptor.refuse_visitors(terms->uid(), grant_has_ended(*terms));
  ::unlink(marker_of(*terms).c_str());
  ::rmdir(terms->directory().c_str());
  m_ended.push_back({terms});
  review();
}

result<> grants::save() const {
  internal::GrantList list;
  for (const auto& [name, each] : m_standing) *list.add_grants() = *each.terms;
  result<> saved;
  if (!m_standing.empty()) {
    saved = write_state_file(m_file, list.SerializeAsString());
  } else if (::unlink(m_file.c_str()) != 0 && errno != ENOENT) {
    saved = common::fail_system("cannot remove grants.pb");
  }
  if (!saved) saved.error().message += ": check its disk";
  return saved;
}

void grants::review() {
  m_ended.remove_if([this](ended_grant& each) { return wind_up(each); });
}

bool grants::wind_up(ended_grant& grant) {
  const v1::Grant& terms = *grant.terms;
  const bool is_last_of_domain = !is_in_use(terms.worker_uid());
  m_pool.abandon_moves(terms.uid());
  // These include the clients that wait for a worker, which are ended once they have one.
  bool is_over = m_pool.count_sessions(terms.uid()) == 0;
  for (const auto& [key, host] : m_pool.workers()) {
    for (const auto& [session, account] : host.sessions()) {
      if (account.status.uid() != terms.uid()) continue;
      is_over = false;
      if (host.is_serving() && grant.ending.insert(session).second) host.end_session(session, grant_has_ended(terms));
    }
    // Where its kernels could reach anything, the device's next user must get a fresh worker.
    const bool was_sole_user = m_pool.devices().at(key.device).sole_user == terms.uid();
    if (!was_sole_user && !(is_last_of_domain && key.uid == terms.worker_uid())) continue;
    is_over = false;
    if (!host.is_released()) m_pool.release(host);
  }
  if (!is_over) return false;
  m_limits.forget(terms.uid());
  m_pool.forget(terms.uid());
  if (is_last_of_domain) remove_caches(terms.worker_uid());
  return true;
}

}  // namespace clmux::supervisor
