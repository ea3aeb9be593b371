#include "server/supervisor/accept/hello_handler.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "common/base/text.hpp"
#include "common/os/driver_faults.hpp"
#include "common/protocol/device_info.hpp"
#include "server/supervisor/accept/descriptor_budget.hpp"

namespace clmux::supervisor {
namespace {

using common::descriptor;
using common::error_code;
using common::fail;
using common::result;

constexpr std::chrono::seconds inquiry_time{2};

/// The grant stands for the device's file, which a container need not have.
v1::DeviceList devices_of(const v1::Grant& grant, const v1::DeviceList& all) {
  v1::DeviceList given;
  if (!grant.has_device()) return given;
  v1::Device& device = *given.add_devices() = all.devices(static_cast<int>(grant.device()));
  device.clear_node();
  // Programs size their buffers by these.
  constexpr std::uint32_t cl_device_max_mem_alloc_size = 0x1010;
  constexpr std::uint32_t cl_device_global_mem_size = 0x101F;
  const std::uint64_t limit = grant.limits().user_memory();
  for (const std::uint32_t query : {cl_device_max_mem_alloc_size, cl_device_global_mem_size}) {
    if (limit != 0 && common::number_of(device, query) > limit) (*device.mutable_numbers())[query] = limit;
  }
  return given;
}

/// Replaces what the client says of itself, since each label would get a context of its own.
result<> hold_to(const v1::Grant& grant, v1::Hello::Attach& request) {
  if (!grant.has_device() || request.device() != grant.device()) {
    return fail(error_code::permission_denied,
                "the grant `{}` is not for device {}: choose the one that `clmuxctl devices` lists",
                common::printable(grant.name()), request.device());
  }
  request.set_label(grant.domain());
  return {};
}

}  // namespace

void hello_handler::receive(caller guest, const v1::Hello& hello) {
  if (const auto directed = direct(guest, hello); !directed) guest.refuse(directed.error());
}

result<> hello_handler::direct(caller& guest, const v1::Hello& hello) {
  if (hello.version() == 0) {
    return fail(error_code::invalid, "the Hello has no protocol version: set one; this daemon's newest is {}",
                common::protocol_version);
  }
  guest.version = std::min(hello.version(), common::protocol_version);
  if (!hello.has_attach()) guest.attachments.clear();
  if (hello.has_administer()) return administer(guest);
  if (hello.has_inquire()) {
    inquire(std::move(guest), hello.inquire().worker());
    return {};
  }
  if (m_pool.is_stopping()) {
    m_pool.turn_away(guest);
    return {};
  }
  if (hello.has_attach()) return attach(guest, hello.attach());
  if (!hello.has_list_devices()) {
    return fail(error_code::feature_not_supported,
                "the Hello has no purpose that this clmux daemon knows: set one, or upgrade the daemon");
  }
  v1::Welcome welcome;
  v1::DeviceList listed;
  for (const device_state& device : m_pool.devices()) *listed.add_devices() = device.as_listed();
  *welcome.mutable_devices() = guest.who.grant ? devices_of(*guest.who.grant, listed) : listed;
  guest.answer(std::move(welcome));
  return {};
}

result<> hello_handler::attach(caller& guest, v1::Hello::Attach request) {
  if (m_devices.devices().empty()) return fail(error_code::runtime, "{}", common::no_device_text);
  if (!request.device_id().empty()) {
    const auto found = std::ranges::find(m_devices.devices(), request.device_id(), &v1::Device::id);
    if (found == m_devices.devices().end()) {
      return fail(error_code::device_lost,
                  "the daemon has been restarted with other devices, and without this one: make a new queue");
    }
    request.set_device(found->index());
  }
  if (request.device() >= static_cast<std::uint32_t>(m_devices.devices_size())) {
    return fail(error_code::invalid, "there is no device {}: choose one that `clmuxctl devices` lists",
                request.device());
  }
  if (guest.who.grant) {
    if (auto held = hold_to(*guest.who.grant, request); !held) return held;
  }
  if (request.label().size() > common::max_label_size) {
    return fail(error_code::invalid, "the label is longer than {} bytes: shorten CLMUX_DOMAIN", common::max_label_size);
  }
  if (guest.attachments.size() != (request.ring() ? 1U : 0U) + (request.node() ? 1U : 0U)) {
    return fail(error_code::invalid,
                "the Hello must carry one descriptor for each of `ring` and `node` that it sets, and no other");
  }
  descriptor offered;
  if (request.node()) {
    offered = std::move(guest.attachments.back());
    guest.attachments.pop_back();
    request.clear_node();
  }
  const std::string& node = m_devices.devices(static_cast<int>(request.device())).node();
  if (!node.empty() && !guest.who.grant) {
    if (auto allowed = check_device_node(node, offered); !allowed) return allowed;
  }
  offered.reset();
  // What a newer client added means nothing here, and could be too large to pass on.
  request.DiscardUnknownFields();
  m_pool.attach(std::move(guest), std::move(request));
  return {};
}

result<> hello_handler::administer(caller& guest) {
  const auto held =
      static_cast<std::size_t>(std::count_if(m_admissions.begin(), m_admissions.end(), [&](const admission& each) {
        return each.holder.who.uid == guest.who.uid;
      }));
  if (held >= administrative_connections_per_user()) {
    return fail(error_code::limit_exceeded,
                "user {} has {} administrative connections to the clmux daemon, which allows no more: close some",
                guest.who.uid, held);
  }
  // The reserve has room for one connection of each user.
  const claim kind = held == 0 ? claim::administration : claim::newcomer;
  if (!may_keep(guest.connection, kind) || !may_open(3, kind)) return tl::unexpected{descriptor_shortage()};
  auto link = common::make_rpc_connection();
  if (!link) return fail(error_code::limit_exceeded, "the clmux daemon {}: try again", link.error().message);
  descriptor rpc_end{::fcntl(link->server_end.get(), F_DUPFD_CLOEXEC, 0)};
  if (!rpc_end) return tl::unexpected{descriptor_shortage()};

  const std::string token = link->token;
  const auto entry = m_admissions.emplace(m_admissions.end());
  // The caller has nothing more to send, so any input means that it has hung up.
  auto farewell = m_loop.on_input(guest.connection, [this, token, entry] {
    m_rpc.revoke(token);
    m_pool.stop_recording(entry->holder.who);
    ::shutdown(entry->rpc_end.get(), SHUT_RDWR);
    m_admissions.erase(entry);
  });
  if (!farewell) {
    m_admissions.erase(entry);
    return fail(error_code::limit_exceeded, "the clmux daemon {}: try again", farewell.error().message);
  }
  guest.who.admission = ++m_last_admission;
  m_rpc.admit(token, guest.who);
  m_rpc.serve_admitted(std::move(link->server_end));
  v1::Welcome welcome;
  welcome.mutable_admitted()->set_token(token);
  guest.answer(std::move(welcome), std::array{link->client_end.get()});
  *entry = {std::move(guest), std::move(rpc_end), std::move(*farewell)};
  return {};
}

void hello_handler::inquire(caller guest, std::uint64_t pid) {
  const auto held =
      static_cast<std::size_t>(std::count_if(m_inquiries.begin(), m_inquiries.end(),
                                             [&](const inquiry& each) { return each.asker.who.uid == guest.who.uid; }));
  if (find_worker(pid, guest.who) == nullptr || held >= idle_connections_per_user() ||
      !may_keep(guest.connection, claim::returning_client)) {
    return tell_exit(guest, pid);
  }
  const auto entry = m_inquiries.insert(m_inquiries.end(), {std::move(guest), pid});
  entry->deadline = m_loop.after(inquiry_time, [this, entry] {
    tell_exit(entry->asker, entry->worker);
    m_inquiries.erase(entry);
  });
}

void hello_handler::answer_inquiries() {
  for (auto entry = m_inquiries.begin(); entry != m_inquiries.end();) {
    const bool reaped = find_worker(entry->worker, entry->asker.who) == nullptr;
    if (reaped) tell_exit(entry->asker, entry->worker);
    entry = reaped ? m_inquiries.erase(entry) : std::next(entry);
  }
}

const worker* hello_handler::find_worker(std::uint64_t pid, const peer& asker) const {
  for (const auto& each : m_pool.workers()) {
    if (std::cmp_equal(each.process.pid(), pid) && (asker.administrator || each.process.has_served(asker.uid))) {
      return &each.process;
    }
  }
  return nullptr;
}

void hello_handler::tell_exit(const caller& asker, std::uint64_t pid) const {
  v1::Welcome welcome;
  if (const worker* present = find_worker(pid, asker.who)) {
    welcome.set_fate(present->is_staying() ? "is still running" : "has stopped serving, but has not yet exited");
  } else {
    welcome.set_fate(m_pool.history().tell(pid, asker.who));
  }
  asker.answer(std::move(welcome));
}

}  // namespace clmux::supervisor
