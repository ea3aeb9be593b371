#pragma once

#include <memory>
#include <mutex>

#include "common/base/ids.hpp"
#include "common/base/pooled.hpp"
#include "common/base/result.hpp"

namespace clmux::server {

inline tl::unexpected<common::error> session_has_ended() {
  return common::fail(common::error_code::device_lost, "the session has ended");
}

/// One session's objects of one kind, by the client's numbers. RPC threads add them; the dispatch thread uses them.
template <typename Id, typename Object>
class object_table {
 public:
  using contents = common::pooled_map<Id, std::shared_ptr<Object>>;

  /// Looks several objects up under one lock.
  class reader {
   public:
    explicit reader(const object_table& table) : m_table{&table}, m_lock{table.m_mutex} {}

    /// Null if there is none.
    [[nodiscard]] const std::shared_ptr<Object>* find(Id id) const {
      const auto found = m_table->m_objects.find(id);
      return found != m_table->m_objects.end() ? &found->second : nullptr;
    }
    [[nodiscard]] tl::unexpected<common::error> unknown(Id id) const { return m_table->unknown(id); }

   private:
    const object_table* m_table;
    std::lock_guard<std::mutex> m_lock;
  };

  explicit object_table(const char* kind) : m_kind{kind} {}

  common::result<> add(Id id, std::shared_ptr<Object> object) {
    const std::lock_guard lock{m_mutex};
    if (m_closed) return session_has_ended();
    if (id == Id{} || m_objects.contains(id)) {
      return common::fail(common::error_code::invalid, "{} {} cannot be made: its number is 0 or in use", m_kind,
                          common::raw(id));
    }
    m_objects.emplace(id, std::move(object));
    return {};
  }

  [[nodiscard]] common::result<std::shared_ptr<Object>> find(Id id) const {
    const reader objects{*this};
    if (const std::shared_ptr<Object>* found = objects.find(id)) return *found;
    return unknown(id);
  }

  common::result<std::shared_ptr<Object>> take(Id id) {
    const std::lock_guard lock{m_mutex};
    auto entry = m_objects.extract(id);
    if (!entry) return unknown(id);
    return std::move(entry.mapped());
  }

  [[nodiscard]] contents all() const {
    const std::lock_guard lock{m_mutex};
    return m_objects;
  }

  /// Gives up all of them, and refuses any that a call in progress would add.
  contents close() {
    const std::lock_guard lock{m_mutex};
    m_closed = true;
    return std::exchange(m_objects, {});
  }

  [[nodiscard]] std::size_t size() const {
    const std::lock_guard lock{m_mutex};
    return m_objects.size();
  }

 private:
  [[nodiscard]] tl::unexpected<common::error> unknown(Id id) const {
    if (m_closed) return session_has_ended();
    return common::fail(common::error_code::invalid, "the session has no {} {}", m_kind, common::raw(id));
  }

  const char* m_kind;
  mutable std::mutex m_mutex;
  contents m_objects;
  bool m_closed = false;
};

}  // namespace clmux::server
