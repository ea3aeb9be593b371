#pragma once

// How each kind of field goes to and from the wire. Only the generated sources include this.

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "proto/compact/fields.hpp"

namespace clmux::compact {

/// Of an integer. `plain` is also that of everything else.
enum class coding { plain, zigzag, fixed };

template <typename T>
concept number = std::is_integral_v<T> || std::is_enum_v<T>;

/// Appends fields to a message's bytes.
class writer {
 public:
  explicit writer(std::string& bytes) : m_to{bytes} {}

  /// A field with no presence is left out if it is zero or empty.
  template <coding Coding, typename T>
  void field(std::uint32_t tag, const T& value) {
    if (value != T{}) put<Coding>(tag, value);
  }
  template <coding Coding, typename T>
  void field(std::uint32_t tag, const T* value) {
    if (value != nullptr) put<Coding>(tag, *value);
  }
  template <coding Coding, typename T>
  void field(std::uint32_t tag, const repeated<T>& values) {
    if constexpr (number<T>) {
      static_assert(Coding == coding::plain);
      m_to.add_packed_uint64(tag, values.begin(), values.end());
    } else {
      for (const T& each : values) put<Coding>(tag, each);
    }
  }
  template <coding Coding, typename Key, typename T>
  void field(std::uint32_t tag, const std::map<Key, T>& values) {
    for (const auto& [key, value] : values) {
      std::string entry;
      writer{entry}.put<Coding>(1, key);
      writer{entry}.put<Coding>(2, value);
      m_to.add_message(tag, entry);
    }
  }

 private:
  template <coding Coding, typename T>
  void put(std::uint32_t tag, const T& value) {
    if constexpr (Coding == coding::zigzag) {
      m_to.add_sint64(tag, value);
    } else if constexpr (Coding == coding::fixed) {
      m_to.add_fixed64(tag, value);
    } else if constexpr (number<T>) {
      m_to.add_uint64(tag, static_cast<std::uint64_t>(value));
    } else if constexpr (std::is_same_v<T, std::string>) {
      m_to.add_bytes(tag, value);
    } else {
      m_to.add_message(tag, value.SerializeAsString());
    }
  }

  protozero::pbf_writer m_to;
};

/// Reads one message's fields. It throws `protozero::exception` where the bytes are malformed.
class reader {
 public:
  explicit reader(std::string_view bytes, int depth = 0) : m_from{bytes.data(), bytes.size()}, m_depth{depth} {
    constexpr int deepest = 100;
    if (depth > deepest) throw protozero::exception{};
  }

  bool next() { return m_from.next(); }
  [[nodiscard]] std::uint32_t tag() const { return m_from.tag(); }
  void skip() { m_from.skip(); }

  template <coding Coding, typename T>
  void field(T& value) {
    if constexpr (Coding == coding::zigzag) {
      value = static_cast<T>(as(wire::varint).get_sint64());
    } else if constexpr (Coding == coding::fixed) {
      value = as(wire::fixed64).get_fixed64();
    } else if constexpr (number<T>) {
      value = static_cast<T>(as(wire::varint).get_uint64());
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = as(wire::length_delimited).get_bytes();
    } else {
      for (reader inner = nested(); inner.next();) value.read_field(inner);
    }
  }
  template <coding Coding, typename T>
  void field(repeated<T>& values) {
    if constexpr (number<T>) {
      if (m_from.wire_type() == wire::length_delimited) {
        for (const std::uint64_t each : m_from.get_packed_uint64()) values.Add(static_cast<T>(each));
        return;
      }
    }
    field<Coding>(*values.Add());
  }
  template <coding Coding, typename Key, typename T>
  void field(std::map<Key, T>& values) {
    Key key{};
    T value{};
    for (reader entry = nested(); entry.next();) {
      switch (entry.tag()) {
        case 1: entry.field<Coding>(key); break;
        case 2: entry.field<Coding>(value); break;
        default: entry.skip();
      }
    }
    values.insert_or_assign(key, std::move(value));
  }

 private:
  using wire = protozero::pbf_wire_type;

  protozero::pbf_reader& as(wire expected) {
    if (m_from.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception{};
    return m_from;
  }
  reader nested() {
    const protozero::data_view bytes = as(wire::length_delimited).get_view();
    return reader{{bytes.data(), bytes.size()}, m_depth + 1};
  }

  protozero::pbf_reader m_from;
  int m_depth;
};

}  // namespace clmux::compact
