// The worker's end of the ring. The input is a list of steps, by a client that is honest until it is not.

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>

#include "common/base/ids.hpp"
#include "common/protocol/channel.hpp"
#include "common/protocol/constants.hpp"
#include "tests/fuzz/target.hpp"

namespace clmux::test::fuzz {
namespace {

struct step {
  enum class kind : std::uint8_t { write, read, complete, scribble, move_counter, count } what;
  std::uint8_t byte;
  std::uint16_t size;
  std::uint32_t place;
};

}  // namespace

void try_input(std::string_view input) {
  const auto shared = std::make_unique<common::channel_layout>();
  common::client_channel client{*shared};
  common::worker_channel worker{*shared};
  std::deque<std::string> unread;
  bool honest = true;
  std::string entry;

  for (step next{}; input.size() >= sizeof next; input.remove_prefix(sizeof next)) {
    std::memcpy(&next, input.data(), sizeof next);
    switch (step::kind{static_cast<std::uint8_t>(common::raw(next.what) % common::raw(step::kind::count))}) {
      case step::kind::write:
        entry.assign(next.size, static_cast<char>(next.byte));
        if (client.write_entry(entry)) unread.push_back(entry);
        client.publish_entries();
        break;
      case step::kind::read:
        require(!honest || worker.has_entries() != unread.empty(), "an honest client's entries are noticed");
        if (!worker.has_entries()) break;
        if (!worker.read_entry().map([&](std::string_view read) { entry = read; }))
          return require(!honest, "an honest client keeps its session");
        worker.publish_room();
        require(entry.size() <= common::max_entry_size, "an entry is bounded");
        require(!honest || entry == unread.front(), "an entry arrives as it was written");
        if (honest) unread.pop_front();
        break;
      case step::kind::complete:
        worker.write_completion({next.place}, next.byte % 2 == 0);
        if (next.size % 2 == 0) worker.publish_completions();
        break;
      case step::kind::scribble:
        honest = false;
        reinterpret_cast<std::uint8_t*>(shared.get())[next.place % sizeof *shared] = next.byte;
        break;
      default:
        honest = false;
        shared->entry_bytes_written += static_cast<std::uint64_t>(static_cast<std::int32_t>(next.place));
    }
  }
}

std::vector<std::string> examples() {
  using kind = step::kind;
  const step write{kind::write, 1, 50'000};
  const step read{kind::read};
  const std::array steps{write,
                         write,
                         read,
                         write,
                         read,
                         read,
                         step{kind::complete},
                         write,
                         step{kind::scribble, 9, 0, 256},
                         step{kind::move_counter, 0, 0, 8},
                         read,
                         read};
  return {{reinterpret_cast<const char*>(steps.data()), sizeof steps}};
}

}  // namespace clmux::test::fuzz
