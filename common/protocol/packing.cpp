#include "common/protocol/packing.hpp"

#include <cstring>
#include <span>
#include <type_traits>

namespace clmux::wire {
namespace {

using count_type = std::uint32_t;

static_assert(sizeof(argument) == 32 && sizeof(copy) == 88 && sizeof(transfer) == 48);

/// It has no padding, and any bytes are a value of it.
template <typename T>
concept plain = std::has_unique_object_representations_v<T> && !std::is_same_v<T, bool>;

template <typename T>
concept list = requires(T& elements) {
  elements.resize(0);
};

/// Gives `each` the fields in their packed order. Writing and reading both go by this.
template <typename T, typename Each>
void fields(T& value, Each&& each) {
  using type = std::remove_const_t<T>;
  if constexpr (std::is_same_v<type, node_header>) {
    each(value.id, value.profiled, value.leased, value.doomed, value.awaited, value.most_priority, value.after,
         value.needs, value.traced_after, value.name);
  } else if constexpr (std::is_same_v<type, launch>) {
    each(value.program, value.kernel, value.global, value.local, value.offset, value.arguments, value.data);
  } else if constexpr (std::is_same_v<type, fill>) {
    each(value.buffer, value.offset, value.size, value.pattern);
  } else if constexpr (std::is_same_v<type, replay>) {
    each(value.graph, value.updates);
  } else if constexpr (std::is_same_v<type, replay::update>) {
    each(value.command, value.argument, value.bytes);
  } else {
    static_assert(std::is_same_v<type, std::monostate>);
  }
}

class writer {
 public:
  explicit writer(std::span<char> room) : m_room{room} {}

  template <typename... Fields>
  void operator()(const Fields&... values) {
    (put(values), ...);
  }
  /// If it is more than the room, nothing that was written counts.
  [[nodiscard]] std::size_t size() const { return m_size; }

 private:
  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      put(static_cast<std::uint8_t>(value));
    } else if constexpr (list<T>) {
      put(static_cast<count_type>(value.size()));
      if constexpr (plain<typename T::value_type>) {
        if (!value.empty()) put_bytes(value.data(), value.size() * sizeof(value[0]));
      } else {
        for (const auto& element : value) put(element);
      }
    } else if constexpr (plain<T>) {
      put_bytes(&value, sizeof value);
    } else {
      fields(value, *this);
    }
  }

  void put_bytes(const void* bytes, std::size_t size) {
    if (m_size + size <= m_room.size()) std::memcpy(&m_room[m_size], bytes, size);
    m_size += size;
  }

  std::span<char> m_room;
  std::size_t m_size = 0;
};

class reader {
 public:
  explicit reader(std::string_view bytes) : m_rest{bytes} {}

  template <typename... Fields>
  void operator()(Fields&... values) {
    (get(values), ...);
  }
  [[nodiscard]] bool has_read_all() const { return !m_failed && m_rest.empty(); }

 private:
  template <typename T>
  void get(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      std::uint8_t byte = 0;
      get(byte);
      value = byte != 0;
    } else if constexpr (list<T>) {
      get_list(value);
    } else if constexpr (plain<T>) {
      get_bytes(&value, sizeof value);
    } else {
      fields(value, *this);
    }
  }

  template <typename List>
  void get_list(List& elements) {
    using element = typename List::value_type;
    constexpr std::size_t least_size = plain<element> ? sizeof(element) : sizeof(count_type);
    count_type count = 0;
    get(count);
    m_failed |= count > m_rest.size() / least_size || count > elements.max_size();
    elements.resize(m_failed ? 0 : count);
    if constexpr (plain<element>) {
      if (!elements.empty()) get_bytes(elements.data(), elements.size() * sizeof(element));
    } else {
      for (element& each : elements) get(each);
    }
  }

  void get_bytes(void* into, std::size_t size) {
    if ((m_failed |= size > m_rest.size())) return;
    std::memcpy(into, m_rest.data(), size);
    m_rest.remove_prefix(size);
  }

  std::string_view m_rest;
  bool m_failed = false;
};

/// A command of the same kind as the last keeps that one's memory.
template <std::size_t Index = 0>
bool read_command(reader& read, std::size_t kind, command& into) {
  if constexpr (Index == std::variant_size_v<command>) {
    return false;
  } else {
    if (kind != Index) return read_command<Index + 1>(read, kind, into);
    read(into.index() == Index ? std::get<Index>(into) : into.emplace<Index>());
    return true;
  }
}

bool is_whole(const launch& work) {
  return std::ranges::all_of(work.arguments, [&](const argument& each) {
    return each.kind <= argument_kind::sampler && std::size_t{each.data_offset} + each.data_size <= work.data.size();
  });
}

}  // namespace

// Flattened, so that most of the copies have a size that the compiler knows.
[[gnu::flatten]] std::string_view pack(std::uint64_t sequence, const node_header& header, const command& work,
                                       std::string& scratch) {
  for (;;) {
    writer write{scratch};
    write(std::uint8_t{0}, sequence, header, static_cast<std::uint8_t>(work.index()));
    std::visit(write, work);
    if (write.size() <= scratch.size()) return {scratch.data(), write.size()};
    scratch.resize(2 * write.size());
  }
}

bool unpack(std::string_view entry, std::uint64_t& sequence, node& into) {
  reader read{entry};
  std::uint8_t mark = 0;
  std::uint8_t kind = 0;
  read(mark, sequence, static_cast<node_header&>(into), kind);
  if (mark != 0 || !read_command(read, kind, into.work) || !read.has_read_all()) return false;
  if (const auto* moved = std::get_if<transfer>(&into.work)) return moved->way <= direction::download;
  const auto* launched = std::get_if<launch>(&into.work);
  return launched == nullptr || is_whole(*launched);
}

}  // namespace clmux::wire
