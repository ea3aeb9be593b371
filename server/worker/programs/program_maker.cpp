#include "server/worker/programs/program_maker.hpp"

#include <malloc.h>

#include "common/protocol/build_options.hpp"

namespace clmux::server {
namespace {

using internal::Compilation;

constexpr std::uint64_t store_capacity = std::uint64_t{1} << 30;

std::size_t heap_in_use() {
  const auto heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

program_maker::program_maker(driver& device, build_site site)
    : m_driver{&device},
      m_traits{compiler_traits_of(device.info())},
      m_cache{std::move(site.cache)},
      m_store{m_cache.home / "programs", device.info(), store_capacity},
      m_compilers{std::move(site.starter), m_traits.compilers, m_traits.kept} {}

common::result<built_program> program_maker::make(const order& wanted) {
  auto made = obtain(wanted);
  if (!made) return common::pass_on(made);
  Compilation& description = made->description;
  built_program built{.serial = ++m_last_serial,
                      .log = std::move(*description.mutable_log()),
                      .binary_type = description.binary_type()};
  if (wanted.request.for_binary()) {
    built.binary = std::move(*description.mutable_binary());
    description.clear_binary();
    description.clear_log();
    m_store.keep(key_of_binary(wanted.uid, built.binary), description);
  } else {
    built.native = std::move(made->native);
    built.kernels.assign(description.kernels().begin(), description.kernels().end());
    built.obstacles = std::move(made->obstacles);
    built.has_variables = description.has_variables();
  }
  return built;
}

common::result<compiled_program> program_maker::obtain(const order& wanted) {
  std::optional<Compilation> known = recall_binary(wanted);
  if (auto compiled = known ? std::nullopt : compile_elsewhere(wanted)) {
    if (!*compiled) return common::pass_on(*compiled);
    known = std::move(**compiled);
  }
  if (known && (wanted.request.for_binary() || !is_executable(*known))) return compiled_program{{}, std::move(*known)};

  std::optional<common::result<>> turn;
  const build_turn await_turn = [&] {
    if (!turn)
      turn =
          wanted.await_turn().and_then([&] { return m_traits.needs_disk ? check_disks(wanted) : common::result<>{}; });
    return *turn;
  };
  if (known) {
    auto loaded = build_here(wanted, &*known, await_turn);
    if (loaded || (turn && !*turn)) return loaded;
    m_store.forget(key_of_request(wanted));
  }
  wanted.cost.was_compiled = true;
  // The worker's own compiler serves every session.
  v1::BuildRequest request = wanted.request;
  if (m_traits.keeps_warning_options) request.set_options(common::without_warning_options(request.options()));
  return build_here({wanted.uid, request, wanted.code, wanted.stop, wanted.await_turn, wanted.cost}, nullptr,
                    await_turn);
}

common::result<compiled_program> program_maker::build_here(const order& wanted, const Compilation* known,
                                                           const build_turn& await_turn) {
  // No driver says what a program takes, and it can be many times its binary. Other threads blur this figure.
  const std::size_t before = heap_in_use();
  const std::size_t charged_before = m_charged;
  auto built = m_driver->build(wanted.request, wanted.code, known, await_turn);
  // Builds that have ended meanwhile have been charged their part of the growth.
  const std::size_t explained = before + (m_charged - charged_before);
  wanted.cost.bytes = std::max(heap_in_use(), explained) - explained;
  m_charged += wanted.cost.bytes;
  if (known != nullptr) wanted.cost.bytes = std::max(wanted.cost.bytes, known->binary().size());
  return built;
}

std::optional<Compilation> program_maker::recall_binary(const order& wanted) const {
  const v1::BuildRequest& request = wanted.request;
  if (request.format() != v1::BuildRequest::FORMAT_BINARY || request.for_binary() || !m_driver->info().has_compiler())
    return std::nullopt;
  std::optional<Compilation> known = m_store.find(key_of_binary(wanted.uid, wanted.code));
  const bool suits = known && (request.keeps_type() || is_executable(*known) != request.partial());
  return suits ? known : std::nullopt;
}

std::optional<common::result<Compilation>> program_maker::compile_elsewhere(const order& wanted) {
  if (m_traits.compilers == 0) return std::nullopt;
  const std::string key = key_of_request(wanted);
  std::optional<Compilation> stored = m_store.find(key);
  if (stored && !(wanted.request.for_binary() && stored->binary().empty())) return std::move(*stored);

  v1::BuildRequest whole = wanted.request;
  whole.set_code(wanted.code.data(), wanted.code.size());
  auto compiled = m_compilers.compile(whole, wanted.stop);
  if (!compiled) return compiled;
  wanted.cost.was_compiled = true;
  if (!*compiled) {
    // Drivers do not say so.
    if (const auto room = check_disks(wanted); !room)
      compiled->error().message = room.error().message + '\n' + compiled->error().message;
    return compiled;
  }
  // A driver says nothing of what it finds in its own cache.
  if (stored) (*compiled)->set_log(stored->log());
  m_store.keep(key, **compiled);
  return compiled;
}

std::string program_maker::key_of_binary(std::uint32_t uid, std::string_view binary) const {
  return m_store.key({std::to_string(uid), binary});
}

std::string program_maker::key_of_request(const order& wanted) const {
  v1::BuildRequest request = wanted.request;
  request.clear_for_binary();
  return m_store.key({std::to_string(wanted.uid), request.SerializeAsString(), wanted.code});
}

common::result<> program_maker::check_disks(const order& wanted) const {
  // A driver writes the source out, and again once it is preprocessed.
  return m_cache.check_room(2 * (wanted.code.size() + wanted.request.ByteSizeLong()));
}

}  // namespace clmux::server
