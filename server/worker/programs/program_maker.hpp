#pragma once

#include <functional>
#include <stop_token>

#include "server/device/driver.hpp"
#include "server/worker/programs/compiler_pool.hpp"
#include "server/worker/programs/program_store.hpp"
#include "server/worker/sandbox/driver_cache.hpp"

namespace clmux::server {

/// What a worker arranges for its builds before it is confined.
struct build_site {
  /// From `fork_compiler_starter`. None unless the device's traits have `compilers`.
  common::descriptor starter;
  driver_cache cache;
};

struct build_cost {
  /// False if the store had it.
  bool was_compiled = false;
  /// An estimate of the memory that the worker's driver has taken for it.
  std::size_t bytes = 0;
};

/// Makes a program for the worker's context. Code that is new to the store is compiled in another process, and the
/// worker only loads the result. Any thread.
class program_maker {
 public:
  program_maker(driver& device, build_site site);

  struct order {
    std::uint32_t uid = 0;
    const v1::BuildRequest& request;
    /// It stands in for the request's own.
    std::string_view code;
    std::stop_token stop;
    build_turn await_turn;
    /// Added to as it is made.
    build_cost& cost;
  };
  common::result<built_program> make(const order& wanted);

 private:
  [[nodiscard]] std::string key_of_binary(std::uint32_t uid, std::string_view binary) const;
  [[nodiscard]] std::string key_of_request(const order& wanted) const;
  [[nodiscard]] common::result<> check_disks(const order& wanted) const;

  /// What was known of a binary's kernels when it was given out.
  [[nodiscard]] std::optional<internal::Compilation> recall_binary(const order& wanted) const;
  /// Empty if the worker must compile it itself.
  std::optional<common::result<internal::Compilation>> compile_elsewhere(const order& wanted);
  /// `known` may be null.
  common::result<compiled_program> build_here(const order& wanted, const internal::Compilation* known,
                                              const build_turn& await_turn);
  common::result<compiled_program> obtain(const order& wanted);

  driver* m_driver;
  compiler_traits m_traits;
  driver_cache m_cache;
  program_store m_store;
  compiler_pool m_compilers;
  std::atomic<std::uint64_t> m_last_serial = 0;
  /// All the growth of the heap that builds have been charged.
  std::atomic<std::size_t> m_charged = 0;
};

}  // namespace clmux::server
