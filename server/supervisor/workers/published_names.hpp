#pragma once

#include <sys/types.h>

#include <map>
#include <memory>

#include "common/base/ids.hpp"
#include "common/os/descriptor.hpp"
#include "server/supervisor/workers/tenancy.hpp"

namespace clmux::supervisor {

/// The names of published buffers, which hold across all of a domain's workers. A name lasts while any session has a
/// claim to it. It belongs to the loop's thread.
class published_names {
 public:
  /// Whose names are the same.
  struct scope {
    /// A `home`.
    tenancy domain;
    /// Set only under `session` isolation.
    common::session_id session{};
    uid_t user = 0;

    friend auto operator<=>(const scope&, const scope&) = default;
  };
  /// The session, and the number of its worker's request.
  using claim_id = std::pair<common::session_id, std::uint64_t>;

  /// `file` is empty if there was no room for it. A claim that is not exclusive succeeds, and is void, if another file
  /// has the name.
  common::result<> add_claim(const scope& within, claim_id id, pid_t worker, const internal::NameClaim& wanted,
                             common::descriptor file);
  /// Null if nothing has that name.
  [[nodiscard]] std::shared_ptr<const common::descriptor> find(const scope& within, const std::string& name) const;

  // These release only the claims that `worker` holds.

  void release(claim_id id, pid_t worker);
  void release_session(common::session_id session, pid_t worker);
  void release_worker(pid_t worker);

  /// Takes the session's claims out of its worker's hands, so that its names last while it moves.
  void keep(common::session_id session);
  void release_kept(common::session_id session);
  void release_kept(common::session_id session, const std::string& name);

 private:
  struct named_file {
    std::shared_ptr<const common::descriptor> file;
    std::pair<dev_t, ino_t> inode;
    std::size_t claims = 0;
  };
  struct held_claim {
    scope within;
    std::string name;
    pid_t worker = 0;
  };
  using claim_map = std::map<claim_id, held_claim>;

  /// Stands for the worker of a claim that is kept.
  static constexpr pid_t no_worker = 0;

  /// Returns the next.
  claim_map::iterator drop(claim_map::iterator held);
  template <typename Choice>
  void drop_those_of(common::session_id session, Choice is_chosen);

  std::map<scope, std::map<std::string, named_file>> m_names;
  claim_map m_claims;
};

}  // namespace clmux::supervisor
