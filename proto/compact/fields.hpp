#pragma once

// What the compact messages are made of. See generator.cpp.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include <boost/container/deque.hpp>
#include <boost/container/options.hpp>

// NOLINTBEGIN(readability-identifier-naming): these are protobuf's names, so that a source compiles with either.
namespace clmux::compact {

class reader;

/// As in protobuf, adding a message or a string moves none of the others.
template <typename T>
using elements = std::conditional_t<
    std::is_scalar_v<T>, std::vector<T>,
    boost::container::deque<T, void, boost::container::deque_options_t<boost::container::block_size<4>>>>;

template <typename T>
class repeated : public elements<T> {
 public:
  using elements<T>::elements;

  [[nodiscard]] int size() const { return static_cast<int>(elements<T>::size()); }
  const T& operator[](int index) const { return elements<T>::operator[](static_cast<std::size_t>(index)); }
  T& operator[](int index) { return elements<T>::operator[](static_cast<std::size_t>(index)); }

  T* Add() { return &this->emplace_back(); }
  void Add(T value) { this->push_back(std::move(value)); }
  template <typename Iterator>
  void Add(Iterator first, Iterator last) {
    this->insert(this->end(), first, last);
  }
  template <typename Iterator>
  void Assign(Iterator first, Iterator last) {
    this->assign(first, last);
  }
  void MergeFrom(const repeated& other) { Add(other.begin(), other.end()); }
};

/// What a field that is not set reads as. It is never destroyed, since the library's threads outlive its statics.
template <typename T>
const T& unset() {
  static const T& value = *new T{};
  return value;
}

template <typename T>
decltype(auto) value_or_unset(const T* value) {
  if constexpr (std::is_scalar_v<T>) {
    return T{value != nullptr ? *value : T{}};
  } else {
    return value != nullptr ? *value : unset<T>();
  }
}

/// Makes a field present, and keeps what it holds if it was.
template <typename T>
T& ensure(std::optional<T>& field) {
  return field ? *field : field.emplace();
}
template <std::size_t Index, typename... Types>
auto& ensure(std::variant<Types...>& choice) {
  return choice.index() == Index ? std::get<Index>(choice) : choice.template emplace<Index>();
}

/// Gives the bytes to `read_field`, one field at a time. False if they are malformed, or nested more than 100 deep.
bool parse(std::string_view bytes, void* message, void (*read_field)(void*, reader&));

template <typename Message>
class message {
 public:
  static const Message& default_instance() { return unset<Message>(); }

  void Clear() { self() = Message{}; }

  bool SerializeToString(std::string* bytes) const {
    bytes->clear();
    self().write_fields(*bytes);
    return true;
  }
  [[nodiscard]] std::string SerializeAsString() const {
    std::string bytes;
    self().write_fields(bytes);
    return bytes;
  }
  [[nodiscard]] std::size_t ByteSizeLong() const { return SerializeAsString().size(); }

  /// Fields that it does not know are dropped.
  bool ParseFromString(std::string_view bytes) {
    Clear();
    return parse(bytes, &self(), [](void* target, reader& from) { static_cast<Message*>(target)->read_field(from); });
  }
  bool ParseFromArray(const void* bytes, int size) {
    return ParseFromString({static_cast<const char*>(bytes), static_cast<std::size_t>(size)});
  }

 private:
  friend Message;
  message() = default;

  Message& self() { return static_cast<Message&>(*this); }
  [[nodiscard]] const Message& self() const { return static_cast<const Message&>(*this); }
};

}  // namespace clmux::compact
// NOLINTEND(readability-identifier-naming)
