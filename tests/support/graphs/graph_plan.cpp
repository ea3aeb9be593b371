#include "tests/support/graphs/graph_plan.hpp"

#include <algorithm>
#include <random>
#include <sstream>

namespace clmux::test::plan {
namespace {

struct span {
  std::size_t begin;
  std::size_t end;

  [[nodiscard]] bool meets(const span& other) const { return begin < other.end && other.begin < end; }
};

/// Where in its object the `n`th byte of a part is.
std::size_t place(const part& box, std::size_t n) {
  const std::size_t x = n % box.size[2] + box.offset[2];
  const std::size_t y = n / box.size[2] % box.size[1] + box.offset[1];
  const std::size_t z = n / box.size[2] / box.size[1] + box.offset[0];
  return box.start + (z * box.extent[1] + y) * box.extent[2] + x;
}

span view_of(const part& box) { return {box.start, box.start + volume(box.extent)}; }
span hull_of(const part& box) { return {place(box, 0), place(box, volume(box.size) - 1) + 1}; }
bool is_contiguous(const part& box) { return hull_of(box).end - hull_of(box).begin == volume(box.size); }

class generator {
 public:
  generator(std::uint64_t seed, const options& wanted) : m_random{seed}, m_options{wanted} {}

  program run() {
    for (std::size_t count = 2 + below(4); count != 0; --count) create(false);
    for (std::size_t count = below(4); count != 0; --count) create(true);
    for (std::size_t count = 40 + below(120); count != 0; --count) add_any();
    while (!m_live.empty()) destroy(m_live.back());
    wait();
    return m_program;
  }

 private:
  struct usm_use {
    std::size_t step;
    std::size_t object;
    span bytes;
    bool writes;
  };

  // Not the standard distributions, so that a seed means the same with every standard library.
  std::size_t below(std::size_t limit) { return m_random() % limit; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }
  std::size_t any_of(const std::vector<std::size_t>& choices) { return choices[below(choices.size())]; }

  [[nodiscard]] bool is_usm(std::size_t index) const { return m_program.objects[index].kind == storage::usm; }

  step begin(action what) {
    return {.what = what,
            .queue = below(m_options.devices * queues_per_device),
            .salt = static_cast<std::uint32_t>(below(1U << 30))};
  }

  /// A buffer, or if allowed an allocation that the step's device has.
  std::size_t pick_object(const step& user, bool buffers, bool allocations) {
    std::vector<std::size_t> choices;
    for (const std::size_t index : m_live) {
      const bool local = m_program.objects[index].device == user.queue / queues_per_device;
      if (is_usm(index) ? allocations && local : buffers) choices.push_back(index);
    }
    return choices.empty() ? pick_object(user, true, false) : any_of(choices);
  }

  part whole(std::size_t index) {
    const triple all{1, 1, m_program.objects[index].size};
    return {index, 0, 1, all, all, {}, one_in(4)};
  }

  /// A view with any shape. Its rows hold whole words, so that it can be reinterpreted.
  part pick_view(std::size_t index, bool flat) {
    part view = whole(index);
    std::size_t rest = view.extent[2];
    if (one_in(2)) {
      const std::size_t blocks = rest / m_options.alignment;
      const std::size_t first = below(blocks);
      view.start = first * m_options.alignment;
      rest = (1 + below(blocks - first)) * m_options.alignment - (one_in(3) ? 4 * below(8) : 0);
    }
    view.dimensions = flat ? 1 : 1 + static_cast<int>(below(3));
    for (auto axis = static_cast<std::size_t>(3 - view.dimensions); axis < 2; ++axis) {
      std::size_t side = 2 + below(7);
      while (rest / 4 % side != 0) --side;
      view.extent[axis] = side;
      rest /= side;
    }
    view.extent[2] = rest;
    view.size = view.extent;
    return view;
  }

  /// The last dimension is cut at multiples of `width`.
  part pick_part(std::size_t index, bool flat = false, std::size_t width = 1) {
    part box = pick_view(index, flat);
    if (one_in(3)) return box;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::size_t unit = axis == 2 ? width : 1;
      const std::size_t units = box.extent[axis] / unit;
      if (one_in(4)) continue;
      const std::size_t first = below(units);
      box.offset[axis] = first * unit;
      box.size[axis] = (1 + below(units - first)) * unit;
    }
    return box;
  }

  /// A part with as many bytes as `other`, of its shape or flat.
  std::optional<part> pick_match(std::size_t index, const part& other) {
    for (int attempt = 0; attempt < 20; ++attempt) {
      part box = pick_view(index, is_usm(index));
      box.size = attempt < 15 ? other.size : triple{1, 1, volume(other.size)};
      if (!std::equal(box.size.begin(), box.size.end(), box.extent.begin(), std::less_equal{})) continue;
      for (std::size_t axis = 0; axis < 3; ++axis) box.offset[axis] = below(box.extent[axis] - box.size[axis] + 1);
      return box;
    }
    return std::nullopt;
  }

  /// Whether one command may read `from` and write `to`. OpenCL leaves overlapping sub-buffers undefined.
  static bool compatible(const part& from, const part& to, bool discards) {
    if (from.object != to.object || !view_of(from).meets(view_of(to))) return true;
    const bool one_view = from.start == to.start && volume(from.extent) == volume(to.extent);
    return one_view && !discards && !hull_of(from).meets(hull_of(to));
  }

  void add_any() {
    const std::size_t roll = below(100);
    if (roll < 32) return add_blend(action::kernel);
    if (roll < 46) return add_blend(action::host_task);
    if (roll < 53) return add_host_access();
    if (roll < 62) return add_fill();
    if (roll < 73) return add_copy();
    if (roll < 88) return add_transfer(roll < 80 ? action::copy_in : action::copy_out);
    if (roll < 95) return release_one();
    if (roll < 96) return wait();
    const std::size_t old = any_of(m_live);
    destroy(old);
    create(is_usm(old));
  }

  void add_blend(action what) {
    step next = begin(what);
    const bool kernel = what == action::kernel;
    next.mode = static_cast<write_mode>(below(3));
    if (kernel || !one_in(4)) next.to = pick_part(pick_object(next, true, kernel));
    const part from = pick_part(pick_object(next, true, kernel));
    if (!next.to || (!one_in(5) && compatible(from, *next.to, next.mode == write_mode::replace))) next.from = from;
    next.held = !kernel && one_in(2);
    next.throws = !kernel && m_options.failures && one_in(6);
    add(next);
  }

  void add_host_access() {
    step next = begin(action::host_access);
    const part box = pick_part(pick_object(next, true, false));
    (one_in(2) ? next.from : next.to) = box;
    next.mode = static_cast<write_mode>(below(3));
    next.held = one_in(2);
    unblock(box.object);
    add(next);
  }

  void add_fill() {
    step next = begin(action::fill);
    const std::size_t index = pick_object(next, true, true);
    next.width = is_usm(index) ? any_of({1, 2, 3, 4, 12}) : any_of({1, 4});
    next.to = pick_part(index, is_usm(index), next.width);
    next.to->size[2] -= next.to->size[2] % next.width;
    add(next);
  }

  void add_copy() {
    step next = begin(action::copy);
    const std::size_t first = pick_object(next, true, true);
    next.from = pick_part(first, is_usm(first));
    next.to = pick_match(pick_object(next, !is_usm(first), is_usm(first)), *next.from);
    if (!next.to || !compatible(*next.from, *next.to, false)) return;
    if (one_in(2)) std::swap(next.from, next.to);
    add(next);
  }

  void add_transfer(action what) {
    step next = begin(what);
    const std::size_t index = pick_object(next, true, true);
    (what == action::copy_in ? next.to : next.from) = pick_part(index, is_usm(index));
    add(next);
  }

  void transfer_whole(action what, std::size_t index) {
    step next = begin(what);
    if (is_usm(index)) next.queue = m_program.objects[index].device * queues_per_device + below(queues_per_device);
    (what == action::copy_in ? next.to : next.from) = whole(index);
    add(next);
  }

  void create(bool usm) {
    const std::size_t blocks =
        one_in(24) && m_options.large ? (128 << 10) / m_options.alignment * (1 + below(3)) : 1 + below(12);
    const storage kind = usm ? storage::usm : static_cast<storage>(below(3));
    step next = begin(action::create);
    next.subject = m_program.objects.size();
    m_program.objects.push_back({kind, blocks * m_options.alignment, below(m_options.devices)});
    m_last_use.push_back(m_program.steps.size());
    m_live.push_back(next.subject);
    add(next);
    if ((usm || kind == storage::blank_buffer) && !one_in(4)) transfer_whole(action::copy_in, next.subject);
  }

  void destroy(std::size_t index) {
    if (m_program.objects[index].kind == storage::borrowing_buffer) {
      unblock(index);
    } else {
      transfer_whole(action::copy_out, index);
    }
    std::erase(m_live, index);
    add({.what = action::destroy, .subject = index});
  }

  void release_one() {
    if (m_held.empty()) return;
    const std::size_t held = any_of(m_held);
    std::erase(m_held, held);
    add({.what = action::release, .subject = held});
  }

  /// Releases held steps until none can stand between the host and the object.
  void unblock(std::size_t index) {
    while (!m_held.empty() && m_held.front() <= m_last_use[index]) release_one();
  }

  void wait() {
    while (!m_held.empty()) release_one();
    m_usm_uses.clear();
    add({.what = action::wait});
  }

  /// USM makes no edges, so the step names each earlier one that it conflicts with, unless its queue orders them.
  void order_usm(step& next, const part& box, bool writes) {
    const bool kernel = next.what == action::kernel;
    const usm_use use{m_program.steps.size(), box.object,
                      kernel ? span{0, m_program.objects[box.object].size} : hull_of(box), writes || kernel};
    for (const usm_use& earlier : m_usm_uses) {
      if (earlier.step == use.step || earlier.object != use.object || !earlier.bytes.meets(use.bytes)) continue;
      const bool ordered = is_in_order(next.queue) && m_program.steps[earlier.step].queue == next.queue;
      if ((earlier.writes || use.writes) && !ordered) next.after.push_back(earlier.step);
    }
    std::erase_if(m_usm_uses, [&](const usm_use& earlier) {
      return use.writes && earlier.object == use.object && use.bytes.begin <= earlier.bytes.begin &&
             earlier.bytes.end <= use.bytes.end;
    });
    m_usm_uses.push_back(use);
  }

  void add(step next) {
    const std::size_t index = m_program.steps.size();
    for (const auto* box : {&next.from, &next.to}) {
      if (!*box) continue;
      m_last_use[(*box)->object] = index;
      if (is_usm((*box)->object)) order_usm(next, **box, box == &next.to);
    }
    while (next.is_command() && one_in(6)) {
      const std::size_t earlier = index - 1 - below(std::min<std::size_t>(index, 12));
      if (m_program.steps[earlier].is_command()) next.after.push_back(earlier);
    }
    if (next.held) m_held.push_back(index);
    m_program.steps.push_back(std::move(next));
  }

  std::mt19937_64 m_random;
  options m_options;
  program m_program;
  std::vector<std::size_t> m_live;
  /// For each object, the last step that used it.
  std::vector<std::size_t> m_last_use;
  /// In ascending order.
  std::vector<std::size_t> m_held;
  std::vector<usm_use> m_usm_uses;
};

/// Whether a byte's last writer failed. The rules leave it open whether a host's or a strided access also counts for
/// the rest of its view, and the model accepts either.
enum class taint { none, perhaps, surely };

struct cell {
  std::uint8_t value = 0;
  bool known = false;
  taint failed = taint::none;
};

class model {
 public:
  model(const program& run, const std::vector<result>& results, bool lost)
      : m_program{run}, m_results{results}, m_lost{lost}, m_memory(run.objects.size()), m_first(run.objects.size()) {}

  verdict run() {
    for (std::size_t index = 0; index < m_program.steps.size() && m_verdict.fault.empty(); ++index) {
      const step& next = m_program.steps[index];
      log(index);
      if (next.what == action::create) create(next);
      if (next.what == action::destroy) destroy(next, m_results[index]);
      if (next.what < action::create) execute(next, m_results[index]);
    }
    return m_verdict;
  }

 private:
  void log(std::size_t index) {
    constexpr std::array names{"kernel",   "host_task", "host_access", "fill",    "copy", "copy_in",
                               "copy_out", "create",    "destroy",     "release", "wait"};
    constexpr std::array modes{" update", " keep_some", " replace"};
    constexpr std::array kinds{" blank", " copied", " borrowing", " usm"};
    const step& next = m_program.steps[index];
    m_log << index << ": " << names.at(static_cast<std::size_t>(next.what));
    if (next.what >= action::create && next.what != action::wait) m_log << ' ' << next.subject;
    if (next.what == action::create) {
      const object& made = m_program.objects[next.subject];
      m_log << kinds.at(static_cast<std::size_t>(made.kind)) << " of " << made.size;
    }
    if (next.is_command()) m_log << " on queue " << next.queue;
    for (const auto* box : {&next.from, &next.to}) {
      if (!*box) continue;
      m_log << (box == &next.to ? " to #" : " from #") << (*box)->object << '+' << (*box)->start;
      for (auto axis = static_cast<std::size_t>(3 - (*box)->dimensions); axis < 3; ++axis) {
        m_log << '[' << (*box)->offset[axis] << '+' << (*box)->size[axis] << '/' << (*box)->extent[axis] << ']';
      }
    }
    if (next.to) m_log << modes.at(static_cast<std::size_t>(next.mode));
    for (const std::size_t earlier : next.after) m_log << " after " << earlier;
    m_log << (next.held ? " held" : "") << (next.throws ? " throws" : "")
          << (m_results[index].failed ? " (failed)\n" : "\n");
  }

  void object_to(const std::string& fault) { m_verdict.fault = m_log.str() + "The last step " + fault; }

  void create(const step& next) {
    const object& made = m_program.objects[next.subject];
    const bool known = made.kind == storage::copied_buffer || made.kind == storage::borrowing_buffer;
    m_first[next.subject] = noise(next.salt, made.size);
    for (const std::uint8_t value : m_first[next.subject]) m_memory[next.subject].push_back({value, known});
  }

  void destroy(const step& next, const result& actual) {
    if (m_program.objects[next.subject].kind != storage::borrowing_buffer) return;
    taint worst = taint::none;
    for (const cell& each : m_memory[next.subject]) worst = std::max(worst, each.failed);
    if (m_lost && actual.seen == m_first[next.subject]) {
      const auto holds = [](const cell& each, std::uint8_t value) { return !each.known || each.value == value; };
      const bool unchanged = std::ranges::equal(m_memory[next.subject], actual.seen, holds);
      worst = std::max(worst, unchanged ? taint::perhaps : taint::surely);
    }
    if (worst == taint::none) compare(m_memory[next.subject], actual.seen);
    m_verdict.surely_lost += worst == taint::surely ? 1 : 0;
    m_verdict.perhaps_lost += worst == taint::none ? 0 : 1;
  }

  void compare(const std::vector<cell>& expected, const bytes& seen) {
    if (seen.size() != expected.size()) return object_to("read " + std::to_string(seen.size()) + " bytes");
    for (std::size_t n = 0; n < seen.size(); ++n) {
      if (!expected[n].known) continue;
      ++m_verdict.bytes_compared;
      if (seen[n] == expected[n].value) continue;
      return object_to("read " + std::to_string(seen[n]) + " for " + std::to_string(expected[n].value) + " at byte " +
                       std::to_string(n));
    }
  }

  /// Visits each byte through which failure can pass to or from the step, with how surely it does, whether the step
  /// discards it and whether it counts as written.
  template <typename Visit>
  void for_reach(const step& user, const part& box, bool written, Visit visit) {
    std::vector<cell>& cells = m_memory[box.object];
    const bool kernel = user.what == action::kernel;
    if (kernel && m_program.objects[box.object].kind == storage::usm) {
      for (cell& each : cells) {
        visit(each, taint::surely, false, written);
        // Its source is `const`, and so is spoilt only if it may have run.
        if (m_lost) visit(each, taint::perhaps, false, true);
      }
      return;
    }
    std::vector<bool> inside(cells.size());
    for (std::size_t n = 0; n < volume(box.size); ++n) inside[place(box, n)] = true;
    const span reach = user.what >= action::fill && is_contiguous(box) ? hull_of(box) : view_of(box);
    for (std::size_t at = reach.begin; at < reach.end; ++at) {
      const bool discarded = written && inside[at] && user.mode == write_mode::replace;
      visit(cells[at], kernel || inside[at] ? taint::surely : taint::perhaps, discarded, written);
    }
  }

  template <typename Visit>
  void for_reach(const step& user, Visit visit) {
    if (user.from) for_reach(user, *user.from, false, visit);
    if (user.to) for_reach(user, *user.to, true, visit);
  }

  void execute(const step& next, const result& actual) {
    taint doomed = next.throws ? taint::surely : taint::none;
    for (const std::size_t earlier : next.after) doomed = m_results[earlier].failed ? taint::surely : doomed;
    for_reach(next, [&](const cell& each, taint reach, bool discarded, bool /*written*/) {
      if (!discarded) doomed = std::max(doomed, std::min(each.failed, reach));
    });
    if (actual.failed && doomed == taint::none && !m_lost) return object_to("failed with no cause");
    if (!actual.failed && doomed == taint::surely) return object_to("succeeded, though a failure reaches it");
    if (!actual.failed) return apply(next, actual);

    if (next.is_command()) ++m_verdict.failed_commands;
    // A host accessor that throws has written nothing.
    taint most = next.is_command() ? taint::surely : taint::perhaps;
    const bool may_write_on_host =
        next.what == action::copy_in || next.what == action::copy || next.what == action::fill;
    // If only its upload was lost, the host still has the new bytes, and readers may be given those.
    if (m_lost && may_write_on_host && doomed != taint::surely) {
      apply(next, actual);
      most = taint::perhaps;
    }
    for_reach(next, [&](cell& each, taint reach, bool /*discarded*/, bool written) {
      if (written) each.failed = std::max(each.failed, std::min(reach, most));
    });
  }

  std::vector<cell> read(const part& box) {
    std::vector<cell> cells(volume(box.size));
    for (std::size_t n = 0; n < cells.size(); ++n) cells[n] = m_memory[box.object][place(box, n)];
    return cells;
  }

  void apply(const step& next, const result& actual) {
    std::vector<cell> input{{0, true}};
    if (next.from) input = read(*next.from);
    const bool on_host = next.what != action::kernel && next.what != action::copy;
    if (next.from && on_host) compare(input, actual.seen);
    if (!next.to) return;

    const std::size_t count = volume(next.to->size);
    if (next.what == action::fill || next.what == action::copy_in) {
      input.clear();
      for (const std::uint8_t value : noise(next.salt, next.what == action::fill ? next.width : count)) {
        input.push_back({value, true});
      }
    }
    for (std::size_t n = 0; n < count; ++n) {
      cell& target = m_memory[next.to->object][place(*next.to, n)];
      const cell& source = input[n % input.size()];
      if (next.what >= action::fill) {
        target = {source.value, source.known};
      } else if (next.mode != write_mode::keep_some || (n + next.salt) % 3 != 0) {
        const bool known = source.known && (target.known || next.mode != write_mode::update);
        target = {blend(next, n, target.value, source.value), known};
      }
    }
  }

  const program& m_program;
  const std::vector<result>& m_results;
  bool m_lost;
  std::vector<std::vector<cell>> m_memory;
  /// Each object's first contents, which a skipped write-back leaves.
  std::vector<bytes> m_first;
  std::ostringstream m_log;
  verdict m_verdict;
};

std::uint8_t scramble(std::uint32_t number) { return static_cast<std::uint8_t>(number * 2654435761U >> 24); }

}  // namespace

program generate(std::uint64_t seed, const options& wanted) { return generator{seed, wanted}.run(); }

bytes noise(std::uint32_t salt, std::size_t count) {
  bytes values(count);
  for (std::uint8_t& value : values) value = scramble(salt++);
  return values;
}

std::uint8_t blend(const step& writer, std::size_t n, std::uint8_t old, std::uint8_t input) {
  const std::uint32_t salted = static_cast<std::uint32_t>(n) + writer.salt;
  if (writer.mode == write_mode::keep_some && salted % 3 == 0) return old;
  return static_cast<std::uint8_t>((writer.mode == write_mode::update ? old * 5 : 0) + input * 3 + scramble(salted));
}

verdict judge(const program& run, const std::vector<result>& results, bool lost) {
  return model{run, results, lost}.run();
}

}  // namespace clmux::test::plan
