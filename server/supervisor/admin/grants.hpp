#pragma once

#include <list>

#include "server/supervisor/accept/acceptor.hpp"
#include "server/supervisor/workers/worker_pool.hpp"

namespace clmux::supervisor {

/// The grants that stand: their directories and limits, and the file that keeps them for the next daemon.
/// It belongs to the loop's thread.
class grants {
 public:
  grants(worker_pool& pool, limit_policy& limits, acceptor& doors, const std::string& daemon_directory);

  /// Opens the grants in the directory's file, which exists only while there are any.
  common::result<> keep_in(const std::string& directory);

  /// `wanted` has a name, a device's id, limits and perhaps a domain. One that stands on the same terms is returned.
  /// Waits for the disk.
  common::result<v1::Grant> make(v1::Grant wanted);
  /// Closes its directory at once, and its sessions soon. Returns its uid. Waits for the disk.
  common::result<uid_t> end(const std::string& name);

  void describe(const peer& viewer, v1::Status& status) const;
  /// For each change in the pool.
  void review();

 private:
  struct standing_grant {
    std::shared_ptr<const v1::Grant> terms;
    /// Both are null if it could not be opened.
    std::unique_ptr<socket_directory> directory;
    std::unique_ptr<acceptor::entrance> door;
  };

  struct ended_grant {
    std::shared_ptr<const v1::Grant> terms;
    /// Those whose workers have been told to end them.
    std::set<common::session_id> ending;
  };

  [[nodiscard]] uid_t unused_uid() const;
  [[nodiscard]] bool is_in_use(uid_t uid) const;
  standing_grant& add(v1::Grant terms);
  common::result<> open(standing_grant& grant);
  void remove(const std::string& name);
  [[nodiscard]] common::result<> save() const;
  /// Returns whether nothing is left of it.
  bool wind_up(ended_grant& grant);

  worker_pool& m_pool;
  limit_policy& m_limits;
  acceptor& m_acceptor;
  /// Holds each grant's directory.
  std::string m_root;
  std::string m_file;
  /// By name.
  std::map<std::string, standing_grant> m_standing;
  std::list<ended_grant> m_ended;
};

}  // namespace clmux::supervisor
