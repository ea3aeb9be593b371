#include "client/core/commands/includes.hpp"

#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include <fmt/format.h>

#include "client/core/commands/macro_table.hpp"
#include "common/base/text.hpp"
#include "common/os/standard_numbers.hpp"
#include "common/protocol/build_options.hpp"

namespace clmux::detail {
namespace {

namespace fs = std::filesystem;
using common::error_code;

constexpr std::size_t max_files = 4096;
constexpr std::size_t max_total_size = std::size_t{32} << 20;
constexpr std::string_view quoting_macro = "#define CLMUX_QUOTE(name) #name\n";

std::string without_byte_order_mark(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return std::string{text};
}

/// A "name" or <name> without its marks.
fs::path path_in(const std::string& name) { return name.substr(1, name.size() - 2); }

bool is_absolute_name(const std::string& name) { return name[1] == '/'; }

/// Makes an absolute name relative. The worker has only a copy of the files, whose root is its last include directory.
std::string below_root(std::string name) { return name.insert(1, "."); }

std::string name_of_copy(const fs::path& file) { return below_root('"' + file.lexically_normal().string() + '"'); }

/// On a real file system `/..` is `/`, but in the worker's copy such a path would lead out of the copy.
bool climbs_past_root(const fs::path& path) { return *path.relative_path().lexically_normal().begin() == ".."; }

/// The worker's copy has no symbolic links, so a `..` after one would lead elsewhere there. Such a path is resolved.
fs::path followed(const fs::path& path) {
  const std::size_t dots = (path.native() + '/').rfind("/../");
  if (dots == std::string::npos) return path;
  const fs::path head = path.native().substr(0, dots + 3);
  std::error_code missing;
  const fs::path real = fs::canonical(head, missing);
  if (missing || fs::equivalent(real, head.lexically_normal(), missing)) return path;
  return real / fs::path{path.native().substr(dots + 3)}.relative_path();
}

/// The source or one of its files, with the changes that make it find the others in the worker.
struct source_text {
  struct change {
    std::size_t end = 0;
    std::string text;
  };

  /// Each line keeps its number.
  [[nodiscard]] std::string changed() const {
    std::string whole;
    std::size_t done = 0;
    for (const auto& [begin, each] : changes) {
      if (begin < done) continue;
      whole.append(text, done, begin - done).append(each.text);
      for (done = begin; done < each.end; ++done) whole += text[done] == '\n' ? "\\\n" : "";
    }
    return whole.append(text, done);
  }

  std::string text;
  /// Its directory. Empty for the source.
  fs::path beside;
  /// By where they begin.
  std::map<std::size_t, change> changes;
};

/// Tokens that macros turn into a file's name.
struct computed_name {
  source_text* owner;
  token_list tokens;
  /// They are the condition of an `#if`, and the names are those that it asks about.
  bool is_test = false;
};

/// What a name means.
struct lookup {
  std::optional<fs::path> file;
  /// The name that means the same to the worker's compiler.
  std::string name;
};

/// Finds more files than the compiler will read, as it cannot know which `#if` holds.
class collector {
 public:
  /// After the headers, and before any other. Drivers look there first.
  void add_working_directory() {
    std::error_code unreachable;
    const fs::path directory = fs::current_path(unreachable) / "";
    if (!unreachable) m_directories.push_back(directory);
  }

  void add_directory(const fs::path& directory) {
    std::error_code unreachable;
    m_directories.push_back(followed(fs::absolute(directory, unreachable)));
    if (unreachable) m_directories.pop_back();
  }

  /// Before any directory. They lie in one that no system has.
  void add_headers(std::span<const embedded_header> headers) {
    if (headers.empty()) return;
    m_directories.emplace_back("/clmux/embedded");
    for (const embedded_header& header : headers) {
      add_file(m_directories.front() / header.name, without_byte_order_mark(header.text));
    }
  }

  /// What follows a -D. Some drivers take its quotes away, and some leave them.
  void define(std::string option) {
    const std::size_t equals = option.find('=');
    option = equals != std::string::npos ? option.replace(equals, 1, " ") : option + " 1";
    std::string unquoted;
    for (std::size_t at = 0; at < option.size(); ++at) {
      if (option[at] != '"') unquoted += option[at] == '\\' && option[at + 1] == '"' ? option[++at] : option[at];
    }
    for (const std::string& form : {option, unquoted}) {
      for (const token_list& line : find_directives("#define " + form)) m_macros.define(std::span{line}.subspan(1));
    }
  }

  common::result<> collect(v1::BuildRequest& request) {
    source_text source{std::move(*request.mutable_code())};
    m_unscanned.push_back(&source);
    // A file may define what makes another name.
    while (!m_unscanned.empty()) {
      for (; !m_unscanned.empty(); m_unscanned.pop_front()) scan(*m_unscanned.front());
      for (const computed_name& computed : m_computed) {
        for (const std::string& name : names_of(computed)) find(name, *computed.owner);
      }
    }
    if (!m_outcome) return m_outcome;
    for (std::size_t number = 0; number < m_computed.size(); ++number) {
      if (!m_computed[number].is_test) redirect(m_computed[number], number);
    }
    const std::string preamble = redirect_tests();

    request.set_code(preamble + source.changed());
    for (const auto& [path, found] : m_files) {
      v1::BuildRequest::File& file = *request.add_files();
      file.set_path(path.string());
      file.set_text(found.changed());
    }
    if (m_files.empty()) return {};
    m_directories.emplace_back("/");
    for (const fs::path& directory : m_directories)
      request.add_include_directories(directory.lexically_normal().string());
    return {};
  }

 private:
  void scan(source_text& owner) {
    for (const token_list& line : find_directives(owner.text)) {
      const std::string& directive = line[0].text;
      const token_list rest{line.begin() + 1, line.end()};
      if (rest.empty()) continue;
      if (is_include_directive(directive))
        rest[0].is_file_name() ? note_name(owner, rest[0]) : m_computed.push_back({&owner, rest});
      if (directive == "define") m_macros.define(rest);
      const bool is_condition = directive == "if" || directive == "elif";
      if (is_condition) m_computed.push_back({&owner, rest, true});
      for (std::size_t at = is_condition ? 0 : 1; at < rest.size(); ++at) {
        if (!is_include_test(rest[at].text)) continue;
        if (at + 2 < rest.size() && rest[at + 2].is_file_name()) {
          note_name(owner, rest[at + 2]);
        } else if (rest[at].text == "__has_include") {
          m_open_tests.emplace_back(&owner, rest[at]);
        }
      }
    }
  }

  void note_name(source_text& owner, const source_token& name) {
    if (const lookup found = find(name.text, owner); found.name != name.text)
      owner.changes[name.begin] = {name.end, found.name};
  }

  /// The places where a compiler looks for it, in order.
  [[nodiscard]] std::vector<fs::path> places_of(const std::string& name, const source_text& owner) const {
    if (is_absolute_name(name)) return {path_in(name)};
    std::vector<fs::path> places;
    if (name[0] == '"' && !owner.beside.empty()) places.push_back(owner.beside / path_in(name));
    for (const fs::path& directory : m_directories) places.push_back(directory / path_in(name));
    return places;
  }

  /// Adds every file of that name, for `#include_next`, and returns the first.
  lookup find(const std::string& name, const source_text& owner) {
    lookup first{.name = is_absolute_name(name) ? below_root(name) : name};
    bool copy_misleads = false;
    for (const fs::path& place : places_of(name, owner)) {
      const fs::path real = followed(place);
      const bool exists = try_path(real);
      if (first.file) continue;
      copy_misleads |= real != place || (exists && climbs_past_root(place));
      if (copy_misleads && (exists || real != place)) first.name = name_of_copy(real);
      if (exists) first.file = real;
    }
    return first;
  }

  bool needs_other_names(const computed_name& computed) {
    return std::ranges::any_of(names_of(computed),
                               [&](const std::string& name) { return find(name, *computed.owner).name != name; });
  }

  [[nodiscard]] std::set<std::string> names_of(const computed_name& computed) const {
    const std::set<std::string> foreseen =
        computed.is_test ? m_macros.tested_names(computed.tokens) : m_macros.file_names(computed.tokens);
    std::set<std::string> names = foreseen;
    for (const std::string& name : foreseen) {
      // Only the driver knows its own macros, so any file will do whose name is the same up to one of those.
      const std::string start = name.substr(0, std::min(name.find("__OPENCL"), name.find("CL_VERSION")));
      if (start == name) continue;
      for (const fs::path& place : places_of(start + name.back(), *computed.owner)) {
        std::error_code unreadable;
        auto at = common::above_standard_numbers([&] {
          return fs::directory_iterator{place.parent_path(), unreadable};
        });
        for (; at != fs::directory_iterator{}; at.increment(unreadable)) {
          const std::string file = at->path().filename();
          if (file.starts_with(place.filename().native()) && at->path().extension() == path_in(name).extension())
            names.insert(start + file.substr(place.filename().native().size()) + name.back());
        }
      }
    }
    return names;
  }

  /// Handles an `#include` whose name comes from macros and may be absolute. A macro cannot edit a quoted name, but it
  /// can quote the name a second time, which gives a relative name. A file of that name is added, and it includes the
  /// real file. The compiler thus still decides which definitions of the macros hold.
  void redirect(const computed_name& computed, std::size_t number) {
    if (!needs_other_names(computed)) return;
    const fs::path folder = fmt::format("/clmux/computed/{}", number);
    for (const std::string& name : names_of(computed)) {
      const lookup found = find(name, *computed.owner);
      add_file(folder / with_escapes(name), "#include " + (found.file ? name_of_copy(*found.file) : found.name) + "\n");
    }
    add_file(folder / "choice.h",
             fmt::format("{}#define CLMUX_QUOTED(name) CLMUX_QUOTE(name)\n#include CLMUX_QUOTED({})\n", quoting_macro,
                         spelling_of(computed.tokens)));
    computed.owner->changes[computed.tokens.front().begin] = {computed.tokens.back().end,
                                                              name_of_copy(folder / "choice.h")};
  }

  /// The same for `__has_include`: it asks for the name quoted again, and an empty file answers for each one that
  /// exists. Returns the lines that must precede the source.
  std::string redirect_tests() {
    const auto misleads = [&](const computed_name& each) { return each.is_test && needs_other_names(each); };
    if (m_open_tests.empty() || std::ranges::none_of(m_computed, misleads)) return {};
    for (const computed_name& computed : m_computed) {
      if (!computed.is_test) continue;
      for (const std::string& name : names_of(computed)) {
        if (find(name, *computed.owner).file)
          add_file("/" / computed.owner->beside / ".clmux-has" / with_escapes(name), {});
      }
    }
    for (const auto& [owner, test] : m_open_tests) owner->changes[test.begin] = {test.end, "CLMUX_HAS"};
    return fmt::format("{}#define CLMUX_HAS(name) __has_include(CLMUX_QUOTE(.clmux-has/name))\n#line 1\n",
                       quoting_macro);
  }

  bool try_path(const fs::path& path) {
    std::error_code missing;
    if (m_files.contains(path.lexically_normal())) {
      add_way_to(path);
      return true;
    }
    if (!m_outcome || !fs::is_regular_file(path, missing)) return false;
    m_total_size += fs::file_size(path, missing);
    if (m_files.size() >= max_files || m_total_size > max_total_size) {
      m_outcome = common::fail(error_code::limit_exceeded,
                               "the source includes more than {} files or {}, such as {}: split the program, or pass "
                               "its data in buffers",
                               max_files, common::size_text(max_total_size), common::printable(path.string()));
      return false;
    }
    const auto stream = common::above_standard_numbers([&] { return std::ifstream{path, std::ios::binary}; });
    std::ostringstream contents;
    contents << stream.rdbuf();
    if (stream) add_file(path, without_byte_order_mark(contents.view()));
    return static_cast<bool>(stream);
  }

  /// A directory that the path leaves again by `..` must be in the worker's copy too.
  void add_way_to(const fs::path& path) {
    fs::path walked;
    for (const fs::path& part : path) {
      if (part == "..") m_files.try_emplace((walked / ".clmux-empty").lexically_normal());
      walked /= part;
    }
  }

  /// The first text for a path stays.
  void add_file(const fs::path& path, std::string text) {
    add_way_to(path);
    const auto [file, is_new] =
        m_files.try_emplace(path.lexically_normal(), source_text{std::move(text), path.parent_path()});
    if (is_new) m_unscanned.push_back(&file->second);
  }

  std::vector<fs::path> m_directories;
  macro_table m_macros;
  std::map<fs::path, source_text> m_files;
  std::deque<source_text*> m_unscanned;
  std::vector<computed_name> m_computed;
  /// Each `__has_include` whose name is left to macros.
  std::vector<std::pair<source_text*, source_token>> m_open_tests;
  std::uintmax_t m_total_size = 0;
  common::result<> m_outcome;
};

}  // namespace

common::result<v1::BuildRequest> make_source_request(std::string_view source, std::string_view options,
                                                     std::span<const embedded_header> headers) {
  v1::BuildRequest request;
  request.set_code(without_byte_order_mark(source));
  if (request.code().find('\0') < request.code().find_last_not_of('\0')) {
    return common::fail(
        error_code::build,
        "the source has a NUL byte in it: save it as UTF-8, or use build_spirv or load_binary for what is not text");
  }
  collector files;
  files.add_headers(headers);
  files.add_working_directory();
  const std::vector<std::string> words = common::split_options(options);
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (word->starts_with("-D")) files.define(*word == "-D" && word + 1 != words.end() ? word[1] : word->substr(2));
    if (!word->starts_with("-I")) {
      *request.mutable_options() += " " + *word;
      continue;
    }
    if (*word == "-I" && word + 1 == words.end())
      return common::fail(error_code::build, "the build options end with -I: give it a directory");
    std::string directory = *word == "-I" ? *++word : word->substr(2);
    std::erase(directory, '"');
    files.add_directory(directory);
  }
  return files.collect(request).map([&] { return std::move(request); });
}

}  // namespace clmux::detail
