#include "client/core/commands/includes.hpp"

#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>

#include "common/base/text.hpp"

namespace clmux::detail {
namespace {

namespace fs = std::filesystem;
using common::error_code;

constexpr std::size_t max_files = 4096;
constexpr std::size_t max_total_size = std::size_t{32} << 20;
constexpr std::string_view blanks = " \t\r\n";

std::string without_byte_order_mark(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return std::string{text};
}

/// Splits at blanks outside double quotes. The quotes stay, since what they mean is the compiler's business.
std::vector<std::string> split_options(std::string_view options) {
  std::vector<std::string> words(1);
  bool quoted = false;
  for (const char letter : options) {
    quoted ^= letter == '"';
    if (quoted || blanks.find(letter) == std::string_view::npos) {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

/// Past blanks, a bracket, comments and the ends of continued lines.
std::size_t skip_to_name(std::string_view text, std::size_t at) {
  while (at < text.size()) {
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("/*") || rest.starts_with("\\\n") || rest.starts_with("\\\r\n")) {
      const std::string_view ending = rest.starts_with('/') ? "*/" : "\n";
      at += std::min(rest.find(ending, rest.starts_with('/') ? 2 : 1), rest.size()) + ending.size();
    } else if (rest[0] == ' ' || rest[0] == '\t' || rest[0] == '(') {
      ++at;
    } else {
      break;
    }
  }
  return at;
}

/// Finds more files than the compiler will read, as it cannot know which `#if` holds.
class collector {
 public:
  explicit collector(v1::BuildRequest& request) : m_request{&request} {}

  /// After the headers, and before any other. Drivers look there first.
  void add_working_directory() {
    std::error_code unreachable;
    m_working_directory = fs::current_path(unreachable) / "";
    if (!unreachable) m_directories.push_back(m_working_directory);
  }

  void add_directory(const fs::path& directory) {
    std::error_code unreachable;
    m_directories.push_back(fs::absolute(directory, unreachable));
    if (unreachable) m_directories.pop_back();
  }

  /// Before any directory. They lie in one that no system has.
  void add_headers(std::span<const embedded_header> headers) {
    if (headers.empty()) return;
    m_directories.emplace_back("/clmux/embedded");
    for (const embedded_header& header : headers) {
      const fs::path path = (m_directories.front() / header.name).lexically_normal();
      if (m_seen.insert(path).second) m_embedded.emplace(path, header.text);
    }
  }

  common::result<> collect(std::string_view options) {
    scan(*m_request->mutable_code(), {});
    for (const auto& [path, text] : m_embedded) add_file(path, text);
    read_found();
    // A name that comes from a macro is spelled out somewhere, or else was pasted together from pieces.
    if (m_has_computed_include) {
      try_every_word(options, {});
      try_every_word(m_request->code(), {});
      for (const fs::path& directory : m_directories) add_headers_below(directory, directory != m_working_directory);
      for (int index = 0; read_found(), index < m_request->files_size(); ++index) {
        try_every_word(m_request->files(index).text(), fs::path{m_request->files(index).path()}.parent_path());
      }
    }
    if (!m_outcome || m_request->files().empty()) return m_outcome;
    // The root comes last, for includes that were absolute.
    m_directories.emplace_back("/");
    for (const fs::path& directory : m_directories)
      m_request->add_include_directories(directory.lexically_normal().string());
    return {};
  }

 private:
  /// Makes absolute includes relative to the root, since the worker sees only its copy of the files.
  void scan(std::string& text, const fs::path& beside) {
    // Any use of the word will do, since `__has_include` and a directive with comments in it name files too.
    constexpr std::string_view keyword = "include";
    for (std::size_t at = text.find(keyword); at != std::string::npos; at = text.find(keyword, at + 1)) {
      const std::size_t open = skip_to_name(text, at + keyword.size());
      if (open >= text.size()) return;
      if (text[open] != '"' && text[open] != '<') {
        const std::size_t before = std::string_view{text}.substr(0, at).find_last_not_of(" \t");
        m_has_computed_include |= before != std::string::npos && text[before] == '#';
        continue;
      }
      at = text.find_first_of("\">\n", open + 1);
      if (at == std::string::npos) return;
      if (try_name(text.substr(open + 1, at - open - 1), beside) && text[open + 1] == '/') text.insert(open + 1, ".");
    }
  }

  void try_every_word(std::string_view text, const fs::path& beside) {
    std::set<std::string> words;
    boost::split(words, text, boost::is_any_of("\"<>\\\r\n"));
    std::set<std::string> shorter;
    boost::split(shorter, text, boost::is_any_of("\"<>\\\r\n \t(),=;"));
    words.merge(shorter);
    for (const std::string& word : words) {
      if (word.find('.') != std::string::npos) try_name(word, beside);
    }
  }

  void add_headers_below(const fs::path& directory, bool recursively) {
    static const std::set<fs::path> endings{".h", ".cl", ".clh", ".inc", ".inl"};
    std::error_code unreadable;
    for (fs::recursive_directory_iterator at{directory, fs::directory_options::skip_permission_denied, unreadable}, end;
         at != end && m_outcome; at.increment(unreadable)) {
      if (!recursively) at.disable_recursion_pending();
      if (endings.contains(at->path().extension())) try_path(at->path());
    }
  }

  bool try_name(const fs::path& name, const fs::path& beside) {
    bool found = !beside.empty() && try_path(beside / name);
    for (const fs::path& directory : m_directories) found |= try_path(directory / name);
    return found;
  }

  bool try_path(const fs::path& path) {
    std::error_code missing;
    if (m_embedded.contains(path.lexically_normal())) return true;
    if (!m_outcome || !fs::is_regular_file(path, missing)) return false;
    if (!m_seen.insert(path.lexically_normal()).second) return true;
    m_total_size += fs::file_size(path, missing);
    if (m_seen.size() > max_files || m_total_size > max_total_size) {
      m_outcome =
          common::fail(error_code::limit_exceeded,
                       "the source may include more than {} files or {}, such as {}: name narrower directories with -I",
                       max_files, common::size_text(max_total_size), common::printable(path.string()));
      return false;
    }
    m_unread.push_back(path);
    return true;
  }

  void read_found() {
    for (; !m_unread.empty(); m_unread.pop_front()) {
      const fs::path path = m_unread.front();
      const std::ifstream stream{path, std::ios::binary};
      if (!stream) continue;
      std::ostringstream contents;
      contents << stream.rdbuf();
      add_file(path, contents.view());
    }
  }

  void add_file(const fs::path& path, std::string_view text) {
    v1::BuildRequest::File& file = *m_request->add_files();
    file.set_path(path.lexically_normal().string());
    file.set_text(without_byte_order_mark(text));
    scan(*file.mutable_text(), path.parent_path());
  }

  v1::BuildRequest* m_request;
  std::vector<fs::path> m_directories;
  fs::path m_working_directory;
  std::map<fs::path, std::string_view> m_embedded;
  std::set<fs::path> m_seen;
  std::deque<fs::path> m_unread;
  std::uintmax_t m_total_size = 0;
  bool m_has_computed_include = false;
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
  collector files{request};
  files.add_headers(headers);
  files.add_working_directory();
  const std::vector<std::string> words = split_options(options);
  for (auto word = words.begin(); word != words.end(); ++word) {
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
  return files.collect(request.options()).map([&] { return std::move(request); });
}

}  // namespace clmux::detail
