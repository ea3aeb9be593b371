#include "server/device/cuda/ptx/edit.hpp"

#include <algorithm>
#include <charconv>
#include <deque>

#include "common/base/text.hpp"
#include "server/device/cuda/ptx/item_editor.hpp"

namespace clmux::server::ptx {
namespace {

/// OpenCL's formats for vectors and for `char` are passed on to a `printf` that, under CUDA, does not know them.
bool has_own_format(const item& variable) {
  bool is_in_format = false;
  for (const token word : std::ranges::subrange{std::ranges::find(variable.all, "="), variable.all.end()}) {
    char letter = 0;
    if (std::from_chars(word.begin(), word.end(), letter).ec != std::errc{}) continue;
    if (is_in_format && (letter == 'v' || letter == 'h')) return true;
    const bool is_modifier = std::string_view{"-+ #.0123456789l"}.find(letter) != std::string_view::npos;
    is_in_format = is_in_format ? is_modifier : letter == '%';
  }
  return false;
}

/// What holds for an item or for any that it uses, however indirectly.
struct traits {
  std::string obstacle;
  bool reads_range_in_function = false;
  bool prints = false;
  bool has_own_format = false;

  /// Returns whether anything changed.
  bool add(const traits& used) {
    const traits before = *this;
    if (obstacle.empty()) obstacle = used.obstacle;
    reads_range_in_function |= used.reads_range_in_function;
    prints |= used.prints;
    has_own_format |= used.has_own_format;
    return *this != before;
  }
  bool operator==(const traits&) const = default;
};

struct symbol {
  const item* source;
  item_editor editor;
  traits all;
  std::vector<symbol*> uses;
  std::vector<symbol*> users;
  bool is_kept = false;
};

class module_editor {
 public:
  explicit module_editor(const outline& module) : m_module{&module} {
    const auto takes_constants = [](const item& each) {
      return each.what == item::kind::kernel && std::ranges::any_of(each.parameters, [](tokens declaration) {
               return std::ranges::count(declaration, ".const") != 0;
             });
    };
    const bool moves_constants = std::ranges::any_of(module.items, takes_constants);
    for (const item& each : module.items) {
      symbol& added = m_symbols.emplace_back(symbol{&each, {each, moves_constants}});
      // A definition stands for its prototype.
      if (symbol*& named = m_by_name[each.name]; named == nullptr || each.what != item::kind::prototype) named = &added;
    }
    for (symbol& each : m_symbols) describe(each);
    spread_traits();
  }

  edited_module finish() {
    edited_module made;
    for (symbol& each : m_symbols) {
      if (each.source->what == item::kind::kernel) made.kernels.emplace(each.source->name, admit(each));
    }
    made.text = fmt::format(".version {}\n.target {}\n.address_size 64\n{}", m_module->version, m_module->architecture,
                            shared_declarations());
    for (const symbol& each : m_symbols) {
      if (m_by_name.at(each.source->name)->is_kept && each.editor.obstacle().empty()) made.text += each.editor.text();
    }
    return made;
  }

 private:
  void describe(symbol& subject) {
    const item& source = *subject.source;
    subject.all = {.obstacle = subject.editor.obstacle(),
                   .reads_range_in_function = source.what == item::kind::function && subject.editor.reads_range(),
                   .prints = source.what == item::kind::prototype && source.name == "vprintf",
                   .has_own_format = source.what == item::kind::variable && has_own_format(source)};
    if (source.what == item::kind::prototype && !subject.all.prints)
      subject.all.obstacle =
          fmt::format("calls `{}`, which only the OpenCL driver has", common::printable(source.name));
    for (const token word : subject.editor.mentions()) {
      const auto found = m_by_name.find(word);
      if (found == m_by_name.end()) continue;
      if (found->second->source->what == item::kind::kernel) subject.all.obstacle = "refers to a kernel";
      subject.uses.push_back(found->second);
      found->second->users.push_back(&subject);
    }
  }

  /// A symbol's traits can change only a few times, so this takes time in proportion to the uses.
  void spread_traits() {
    std::vector<symbol*> changed;
    changed.reserve(m_symbols.size());
    for (symbol& each : m_symbols) changed.push_back(&each);
    while (!changed.empty()) {
      const symbol* next = changed.back();
      changed.pop_back();
      for (symbol* user : next->users) {
        if (user->all.add(next->all)) changed.push_back(user);
      }
    }
  }

  static common::result<kernel_abi> admit(symbol& kernel) {
    if (!kernel.all.obstacle.empty()) return refuse("{}", kernel.all.obstacle);
    if (kernel.all.prints && kernel.all.has_own_format) return refuse("prints vectors or short integers");
    kernel.editor.pass_range(kernel.all.reads_range_in_function);
    for (std::vector wanted{&kernel}; !wanted.empty();) {
      symbol* next = wanted.back();
      wanted.pop_back();
      if (!std::exchange(next->is_kept, true)) wanted.insert(wanted.end(), next->uses.begin(), next->uses.end());
    }
    return kernel.editor.abi();
  }

  const outline* m_module;
  std::deque<symbol> m_symbols;
  std::map<token, symbol*> m_by_name;
};

}  // namespace

common::result<edited_module> edit_for_cuda(std::string_view assembly) {
  if (assembly.find(own_prefix) != std::string_view::npos) return refuse("it has a name with `{}` in it", own_prefix);
  // That section describes the kernels' arguments for clGetKernelArgInfo, and comes last.
  const auto all = tokenize(assembly.substr(0, assembly.find("\n.metadata_section")));
  if (!all) return common::pass_on(all);
  return read_outline(*all).map([](const outline& module) { return module_editor{module}.finish(); });
}

}  // namespace clmux::server::ptx
