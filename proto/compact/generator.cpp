// usage: clmux-compact-generator DESCRIPTOR_SET OUTPUT
//
// Writes OUTPUT/NAME.pb.h and .pb.cc for each NAME.proto in the set. These compact messages have the accessors and the
// wire format of protoc's classes, but need no libprotobuf. The client library is loaded into other people's programs,
// many of which have a libprotobuf of their own, and two versions of that cannot share a process.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

#include <fmt/format.h>
#include <google/protobuf/descriptor.pb.h>
#include <boost/algorithm/string.hpp>

namespace {

namespace protobuf = google::protobuf;
using field_descriptor = protobuf::FieldDescriptor;

/// `Outer_Inner`, as protoc has it.
template <typename Descriptor>
std::string flat_name(const Descriptor& named) {
  return boost::replace_all_copy(named.full_name().substr(named.file()->package().size() + 1), ".", "_");
}

std::string camel_case(std::string name) {
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (at == 0 || name[at - 1] == '_') name[at] = static_cast<char>(std::toupper(name[at]));
  }
  return boost::erase_all_copy(name, "_");
}

std::string type_of(const field_descriptor& field) {
  switch (field.type()) {
    case field_descriptor::TYPE_BOOL: return "bool";
    case field_descriptor::TYPE_INT32:
    case field_descriptor::TYPE_SINT32: return "std::int32_t";
    case field_descriptor::TYPE_INT64:
    case field_descriptor::TYPE_SINT64: return "std::int64_t";
    case field_descriptor::TYPE_UINT32: return "std::uint32_t";
    case field_descriptor::TYPE_UINT64:
    case field_descriptor::TYPE_FIXED64: return "std::uint64_t";
    case field_descriptor::TYPE_STRING:
    case field_descriptor::TYPE_BYTES: return "std::string";
    case field_descriptor::TYPE_ENUM: return flat_name(*field.enum_type());
    case field_descriptor::TYPE_MESSAGE: return flat_name(*field.message_type());
    default: throw std::runtime_error{field.full_name() + ": add its type to " __FILE_NAME__ " and coding.hpp"};
  }
}

std::string_view coding_of(const field_descriptor& field) {
  switch (field.type()) {
    case field_descriptor::TYPE_SINT32:
    case field_descriptor::TYPE_SINT64: return "zigzag";
    case field_descriptor::TYPE_FIXED64: return "fixed";
    default: return "plain";
  }
}

/// The text of one class, in parts.
struct class_text {
  std::string accessors;
  std::string members;
  std::string writes;
  std::string reads;
};

/// Adds a field. Each pattern may use its name as $name, its type as $type, and the patterns after it.
void add_field(const field_descriptor& field, class_text& text) {
  const bool is_message = field.type() == field_descriptor::TYPE_MESSAGE;
  const bool is_text = field.cpp_type() == field_descriptor::CPPTYPE_STRING;
  const protobuf::OneofDescriptor* choice = field.real_containing_oneof();
  std::string accessors;
  std::string member = "  $type m_$name{};\n";
  // What the writer is given, and what the reader fills.
  std::string source = "m_$name";
  std::string target = "m_$name";

  if (field.is_repeated()) {
    const std::string all = field.is_map() ? fmt::format("std::map<{}, {}>", type_of(*field.message_type()->map_key()),
                                                         type_of(*field.message_type()->map_value()))
                                           : "compact::repeated<$type>";
    member = fmt::format("  {} m_$name;\n", all);
    accessors = fmt::format(
        "  const {0}& $name() const {{ return m_$name; }}\n"
        "  {0}* mutable_$name() {{ return &m_$name; }}\n"
        "  int $name_size() const {{ return static_cast<int>(m_$name.size()); }}\n"
        "  void clear_$name() {{ m_$name.clear(); }}\n",
        all);
    if (!field.is_map()) {
      accessors +=
          "  const $type& $name(int index) const { return m_$name[index]; }\n"
          "  $type* mutable_$name(int index) { return &m_$name[index]; }\n"
          "  $type* add_$name() { return m_$name.Add(); }\n"
          "  void add_$name($type value) { m_$name.Add(std::move(value)); }\n";
    }
  } else {
    if (choice != nullptr) {
      const std::string place = fmt::format("<{}>(m_{})", field.index_in_oneof() + 1, choice->name());
      member.clear();
      source = "std::get_if" + boost::replace_first_copy(place, "(", "(&");
      target = "compact::ensure" + place;
      accessors = fmt::format("  void clear_$name() {{ if (has_$name()) clear_{}(); }}\n", choice->name());
    } else if (field.has_presence()) {
      member = "  std::optional<$type> m_$name;\n";
      source = "(m_$name ? &*m_$name : nullptr)";
      target = "compact::ensure(m_$name)";
      accessors = "  void clear_$name() { m_$name.reset(); }\n";
    } else {
      accessors = "  void clear_$name() { m_$name = {}; }\n";
    }
    accessors += is_message || is_text ? "  const $type&" : "  $type";
    accessors += field.has_presence() ? " $name() const { return compact::value_or_unset($source); }\n"
                                        "  bool has_$name() const { return $source != nullptr; }\n"
                                      : " $name() const { return m_$name; }\n";
    if (is_message || is_text) accessors += "  $type* mutable_$name() { return &$target; }\n";
    if (!is_message) accessors += "  void set_$name($type value) { $target = std::move(value); }\n";
    if (is_text) {
      accessors +=
          "  void set_$name(const void* bytes, std::size_t size) {\n"
          "    $target.assign(static_cast<const char*>(bytes), size);\n"
          "  }\n";
    }
  }

  const auto expand = [&](std::string pattern) {
    boost::replace_all(pattern, "$source", source);
    boost::replace_all(pattern, "$target", target);
    boost::replace_all(pattern, "$type", type_of(field));
    boost::replace_all(pattern, "$name", field.name());
    return pattern;
  };
  text.accessors += expand(accessors);
  text.members += expand(member);
  const std::string_view coding = coding_of(field);
  text.writes += expand(fmt::format("  to.field<compact::coding::{}>({}, $source);\n", coding, field.number()));
  text.reads +=
      expand(fmt::format("    case {}: return from.field<compact::coding::{}>($target);\n", field.number(), coding));
}

void add_choice(const protobuf::OneofDescriptor& choice, class_text& text) {
  std::string types = "std::monostate";
  std::string cases = boost::to_upper_copy(choice.name()) + "_NOT_SET";
  for (int index = 0; index < choice.field_count(); ++index) {
    types += ", " + type_of(*choice.field(index));
    cases += ", k" + camel_case(choice.field(index)->name());
  }
  text.members += fmt::format("  std::variant<{}> m_{};\n", types, choice.name());
  text.accessors += fmt::format(
      "  enum {0}Case {{ {2} }};\n"
      "  {0}Case {1}_case() const {{ return static_cast<{0}Case>(m_{1}.index()); }}\n"
      "  void clear_{1}() {{ m_{1}.emplace<0>(); }}\n",
      camel_case(choice.name()), choice.name(), cases);
}

/// The header and the source of one file.
class file_text {
 public:
  explicit file_text(const protobuf::FileDescriptor& file) : m_file{&file} {
    for (int index = 0; index < file.enum_type_count(); ++index) add_enum(*file.enum_type(index));
    for (int index = 0; index < file.message_type_count(); ++index) add_message(*file.message_type(index));
  }

  [[nodiscard]] std::string header() const {
    std::string includes = "#pragma once\n#include \"proto/compact/fields.hpp\"\n";
    for (int index = 0; index < m_file->dependency_count(); ++index) includes += include_of(*m_file->dependency(index));
    return includes + in_namespace(m_enums + m_classes);
  }
  [[nodiscard]] std::string source() const {
    return include_of(*m_file) + "#include \"proto/compact/coding.hpp\"\n" + in_namespace(m_functions);
  }

 private:
  static std::string include_of(const protobuf::FileDescriptor& file) {
    return fmt::format("#include \"{}\"\n", std::filesystem::path{file.name()}.replace_extension(".pb.h").string());
  }

  /// The inner namespace keeps these apart from protoc's classes, so that mixing the two fails to link.
  [[nodiscard]] std::string in_namespace(const std::string& text) const {
    return fmt::format("namespace {}::inline compact_form {{\n{}}}\n",
                       boost::replace_all_copy(m_file->package(), ".", "::"), text);
  }

  /// Returns the lines that bring its names into the class around it.
  std::string add_enum(const protobuf::EnumDescriptor& type) {
    const std::string prefix = type.containing_type() != nullptr ? flat_name(type) + "_" : "";
    std::string aliases = fmt::format("  using {} = {};\n", type.name(), flat_name(type));
    m_enums += fmt::format("enum {} : int {{\n", flat_name(type));
    for (int index = 0; index < type.value_count(); ++index) {
      const protobuf::EnumValueDescriptor& value = *type.value(index);
      m_enums += fmt::format("  {}{} = {},\n", prefix, value.name(), value.number());
      aliases += fmt::format("  static constexpr auto {1} = {0}{1};\n", prefix, value.name());
    }
    m_enums += "};\n";
    return aliases;
  }

  /// After the messages that it holds.
  // NOLINTNEXTLINE(misc-no-recursion): each message is entered once.
  void add_message(const protobuf::Descriptor& type) {
    if (type.file() != m_file || !m_entered.insert(&type).second) return;
    class_text text;
    for (int index = 0; index < type.enum_type_count(); ++index) text.accessors += add_enum(*type.enum_type(index));
    for (int index = 0; index < type.nested_type_count(); ++index) {
      const protobuf::Descriptor& inner = *type.nested_type(index);
      if (inner.map_key() != nullptr) continue;
      add_message(inner);
      text.accessors += fmt::format("  using {} = {};\n", inner.name(), flat_name(inner));
    }
    for (int index = 0; index < type.real_oneof_decl_count(); ++index) add_choice(*type.oneof_decl(index), text);
    // In the order of their numbers, so that a message has the bytes that protobuf would give it.
    std::map<int, const field_descriptor*> fields;
    for (int index = 0; index < type.field_count(); ++index) fields[type.field(index)->number()] = type.field(index);
    for (const auto& [number, field] : fields) {
      const field_descriptor& held = field->is_map() ? *field->message_type()->map_value() : *field;
      if (held.message_type() != nullptr) add_message(*held.message_type());
      add_field(*field, text);
    }
    m_classes += fmt::format(
        "class {0} : public compact::message<{0}> {{\n public:\n  {0}() {{}}\n{1}"
        "  void write_fields(std::string& bytes) const;\n  void read_field(compact::reader& from);\n"
        " private:\n{2}}};\n",
        flat_name(type), text.accessors, text.members);
    m_functions += fmt::format(
        "void {0}::write_fields(std::string& bytes) const {{\n  compact::writer to{{bytes}};\n{1}}}\n"
        "void {0}::read_field(compact::reader& from) {{\n  switch (from.tag()) {{\n{2}"
        "    default: return from.skip();\n  }}\n}}\n",
        flat_name(type), text.writes, text.reads);
  }

  const protobuf::FileDescriptor* m_file;
  std::set<const protobuf::Descriptor*> m_entered;
  std::string m_enums;
  std::string m_classes;
  std::string m_functions;
};

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  if (!(std::ofstream{path} << text << std::flush)) throw std::runtime_error{"cannot write " + path.string()};
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) throw std::runtime_error{"usage: clmux-compact-generator DESCRIPTOR_SET OUTPUT"};
  std::ifstream input{arguments[1]};
  protobuf::FileDescriptorSet files;
  if (!files.ParseFromIstream(&input)) throw std::runtime_error{"that is no descriptor set"};
  protobuf::DescriptorPool pool;
  for (const protobuf::FileDescriptorProto& each : files.file()) {
    const protobuf::FileDescriptor* file = pool.BuildFile(each);
    if (file == nullptr) return 1;
    std::filesystem::path output = std::filesystem::path{arguments[2]} / each.name();
    const file_text text{*file};
    write_file(output.replace_extension(".pb.h"), text.header());
    write_file(output.replace_extension(".cc"), text.source());
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
