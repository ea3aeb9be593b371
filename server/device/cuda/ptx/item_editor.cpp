#include "server/device/cuda/ptx/item_editor.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>

#include "common/base/text.hpp"

namespace clmux::server::ptx {
namespace {

constexpr std::size_t range_words = sizeof(range_values) / sizeof(std::uint32_t);
constexpr const char* uses_images = "uses images or samplers";

bool is_listed(std::string_view list, std::string_view word) {
  return list.find(' ' + std::string{word} + ' ') != std::string_view::npos;
}

/// These mean the same under either driver.
constexpr std::string_view plain_instructions =
    " abs activemask add addc and atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx call clz cnot copysign cos cvt"
    " cvta div dp2a dp4a ex2 exit fence fma fns isspacep ld ldmatrix ldu lg2 lop3 mad mad24 madc match max membar min "
    "mma"
    " mov mul mul24 nanosleep neg not or popc prefetch prefetchu prmt rcp red redux rem ret rsqrt sad selp set setp shf"
    " shfl shl shr sin slct sqrt st sub subc szext tanh testp trap vabsdiff vadd vmad vmax vmin vote vshl vshr vsub "
    "wmma"
    " xor .branchtargets .local .param .pragma .reg .shared ";
constexpr std::string_view image_instructions = " istypep suld suq sured sust tex tld4 txq ";
constexpr std::string_view opaque_types = " .samplerref .surfref .texref ";
/// These would show the room that the edits take.
constexpr std::string_view layout_registers = " %aggr_smem_size %dynamic_smem_size %total_smem_size ";

std::optional<std::size_t> number_in(token word) {
  std::size_t value = 0;
  const auto [end, fault] = std::from_chars(word.begin(), word.end(), value);
  return fault == std::errc{} && end == word.end() ? std::optional{value} : std::nullopt;
}

/// In bytes, of one such as `.u32`. 0 for any other word.
std::size_t size_of_type(token type) {
  if (type.size() < 3 || type[0] != '.' || std::string_view{"busf"}.find(type[1]) == std::string_view::npos) return 0;
  const std::size_t bits = number_in(type.substr(2)).value_or(0);
  return bits >= 8 && bits <= 64 && std::has_single_bit(bits) ? bits / 8 : 0;
}

/// Whether they are these, where an empty token stands for any.
bool matches(tokens run, std::initializer_list<token> pattern) {
  return std::ranges::equal(run, pattern, [](token found, token wanted) { return wanted.empty() || found == wanted; });
}

std::string unknown(std::string_view what) {
  return fmt::format("has `{}` in its PTX, which the CUDA back end does not know",
                     common::printable(what.substr(0, 80)));
}

}  // namespace

std::string shared_declarations() {
  return fmt::format(".extern .shared .align {1} .b8 {0}local[];\n.shared .align 4 .b8 {0}range_copy[{2}];\n",
                     own_prefix, local_alignment, sizeof(range_values));
}

item_editor::item_editor(const item& subject, bool moves_constants)
    : m_item{&subject}, m_moves_constants{moves_constants} {
  const bool is_linked = subject.all.front().data() != subject.directive.data();
  if (subject.what == item::kind::variable) {
    edit_variable();
  } else if (subject.what == item::kind::kernel) {
    if (!is_linked) replace(subject.directive, ".visible .entry");
    for (const tokens declaration : subject.parameters) edit_parameter(declaration);
  } else if (std::ranges::any_of(subject.all,
                                 [](token word) { return word[0] == '.' && is_listed(opaque_types, word); })) {
    give_up(uses_images);
  } else if (subject.name == "vprintf" && subject.what == item::kind::prototype && !is_linked) {
    replace(subject.directive, ".extern .func");
  }
  for (const tokens statement : subject.statements) edit_statement(statement);
}

void item_editor::edit_variable() {
  for (const token word : m_item->all) {
    if (word[0] == '.' && is_listed(opaque_types, word)) give_up(uses_images);
    if (word[0] != '.' && word != m_item->name && !number_in(word)) m_mentions.insert(word);
  }
  if (m_item->directive == ".const" && m_moves_constants) replace(m_item->directive, ".global");
}

void item_editor::edit_parameter(tokens declaration) {
  parameter& made = m_abi.parameters.emplace_back();
  if (matches(declaration, {".param", "", ""}) && is_listed(opaque_types, declaration[1])) {
    made.what = parameter::kind::unused;
    m_opaque.insert(declaration[2]);
    replace(declaration[1], ".u64");
  } else if (matches(declaration, {".param", "", ""})) {
    made.size = size_of_type(declaration[1]);
  } else if (matches(declaration, {".param", ".align", "", ".b8", "", "[", "", "]"})) {
    made.size = number_in(declaration[6]).value_or(0);
  } else if (matches(declaration, {".param", ".u64", ".ptr", "", ".align", "", ""})) {
    const token space = declaration[3];
    if (space == ".global" || space == ".const") {
      made.what = parameter::kind::pointer;
      replace(space, ".global");
    } else if (const std::size_t alignment = number_in(declaration[5]).value_or(0);
               space == ".shared" && std::has_single_bit(alignment) && alignment <= local_alignment) {
      made = {.what = parameter::kind::local, .alignment = alignment};
      m_locals.insert(declaration[6]);
      replace(text_of(declaration.subspan(2, 4)), "");
    }
  }
  if (made.what == parameter::kind::value && made.size == 0) give_up(unknown(text_of(declaration)));
}

void item_editor::edit_statement(tokens statement) {
  const std::size_t guard = statement[0] != "@" ? 0 : statement[1] == "!" ? 3 : 2;
  const token instruction = guard < statement.size() ? statement[guard] : statement[0];
  const token name = instruction.substr(0, instruction.find('.', 1));
  if (is_listed(image_instructions, name)) return give_up(uses_images);
  if (!is_listed(plain_instructions, name)) return give_up(unknown(instruction));
  if (m_moves_constants && instruction.find(".const") != token::npos) edit_constant_access(instruction);

  for (const token word : statement.subspan(guard + 1)) {
    if (word.starts_with("%envreg")) {
      edit_range_read(statement);
    } else if (word[0] == '%') {
      if (is_listed(layout_registers, word)) give_up(unknown(word));
    } else if (m_opaque.contains(word) || (word[0] == '.' && is_listed(opaque_types, word))) {
      give_up(uses_images);
    } else if (m_locals.contains(word)) {
      edit_local_read(statement);
    } else {
      m_mentions.insert(word);
    }
  }
}

/// Nothing may change constant memory while a kernel runs, so it can be read through the cache for read-only data.
void item_editor::edit_constant_access(token instruction) {
  for (const auto& [old, instead] : {std::pair<token, token>{"ld.const.", "ld.global.nc."},
                                     {"cvta.const.", "cvta.global."},
                                     {"cvta.to.const.", "cvta.to.global."}}) {
    if (instruction.starts_with(old)) return replace(instruction.substr(0, old.size()), std::string{instead});
  }
  give_up(unknown(instruction));
}

/// A function cannot reach its kernel's parameters, so it reads the copy that the kernel has made.
void item_editor::edit_range_read(tokens statement) {
  const bool is_move =
      matches(statement, {"mov.b32", "", ",", "", ";"}) || matches(statement, {"mov.u32", "", ",", "", ";"});
  const bool is_read = is_move && statement[3].starts_with("%envreg");
  const std::size_t index = is_read ? number_in(statement[3].substr(7)).value_or(range_words) : range_words;
  if (index >= range_words) return give_up(unknown(text_of(statement)));
  m_reads_range = true;
  const bool is_kernel = m_item->what == item::kind::kernel;
  replace(text_of(statement),
          fmt::format("ld.{}.b32 {}, [{}{}+{}];", is_kernel ? "param" : "shared", statement[1], own_prefix,
                      is_kernel ? "range" : "range_copy", index * sizeof(std::uint32_t)));
}

void item_editor::edit_local_read(tokens statement) {
  const bool is_load = matches(statement, {"", "", ",", "[", "", "]", ";"}) && statement[0].starts_with("ld.param.");
  const std::size_t bits = is_load ? 8 * size_of_type(statement[0].substr(8)) : 0;
  if (bits < 32) return give_up(unknown(text_of(statement)));
  append(statement.back(),
         fmt::format(" {{ .reg .b{1} {0}base; mov.u{1} {0}base, {0}local; add.s{1} {2}, {2}, {0}base; }}", own_prefix,
                     bits, statement[1]));
}

void item_editor::pass_range(bool for_functions) {
  m_abi.takes_range = m_reads_range || for_functions;
  if (!m_abi.takes_range) return;
  replace(m_item->parameters_end, fmt::format("{}.param .align 4 .b8 {}range[{}])",
                                              m_abi.parameters.empty() ? "" : ", ", own_prefix, sizeof(range_values)));
  if (!for_functions) return;
  // Every thread writes the same values before it reads any, so no barrier is needed.
  std::string copy = fmt::format(" {{ .reg .b32 {}word;", own_prefix);
  for (std::size_t at = 0; at < sizeof(range_values); at += sizeof(std::uint32_t))
    copy += fmt::format(" ld.param.b32 {0}word, [{0}range+{1}]; st.shared.b32 [{0}range_copy+{1}], {0}word;",
                        own_prefix, at);
  append(m_item->body_start, copy + " }");
}

std::string item_editor::text() const {
  const std::string_view original = text_of(m_item->all);
  std::string edited;
  const char* done = original.data();
  for (const auto& [place, text] : m_splices) {
    edited.append(done, place.first).append(text);
    done = place.first + place.second;
  }
  return edited.append(done, original.end()) + '\n';
}

void item_editor::replace(std::string_view old, std::string text) {
  m_splices.emplace(std::pair{old.data(), old.size()}, std::move(text));
}

void item_editor::give_up(std::string reason) {
  if (m_obstacle.empty()) m_obstacle = std::move(reason);
}

}  // namespace clmux::server::ptx
