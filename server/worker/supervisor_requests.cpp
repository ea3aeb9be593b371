#include "server/worker/supervisor_requests.hpp"

#include <array>

namespace clmux::server {

common::result<> supervisor_requests::prepare_move(common::session_id session, const internal::Move& move) {
  internal::Request request = request_for(session);
  *request.mutable_move() = move;
  return ask(request).map([](const granted& /*nothing*/) {});
}

common::result<std::shared_ptr<void>> supervisor_requests::claim_name(common::session_id session,
                                                                      const v1::PublishRequest& request,
                                                                      const common::descriptor& file) {
  internal::Request claim = request_for(session);
  claim.mutable_claim_name()->set_name(request.name());
  claim.mutable_claim_name()->set_exclusive(request.exclusive());
  const auto release = [this, session, number = claim.number()](void* /*nothing*/) {
    internal::Report message;
    message.mutable_release_name()->set_session(common::raw(session));
    message.mutable_release_name()->set_request(number);
    m_reports->put(std::move(message));
  };
  return ask(claim, std::array{file.get()}).map([&](const granted& /*nothing*/) {
    return std::shared_ptr<void>{nullptr, release};
  });
}

common::result<common::descriptor> supervisor_requests::find_name(common::session_id session, const std::string& name) {
  internal::Request request = request_for(session);
  request.set_find_name(name);
  return ask(request).map([](granted found) { return std::move(found.file); });
}

void supervisor_requests::keep(common::session_id owner, const slab& kept) {
  internal::Report message;
  message.mutable_keep_slab()->set_session(common::raw(owner));
  message.mutable_keep_slab()->set_name(kept.name);
  message.mutable_keep_slab()->set_size(kept.size);
  static_cast<void>(m_reports->send(message, std::array{kept.file.get()}));
}

common::result<slab_keeper::slab> supervisor_requests::claim(common::session_id owner, std::uint64_t inside) {
  internal::Request request = request_for(owner);
  request.set_claim_slab(inside);
  return ask(request).map([](granted found) {
    return slab{found.slab.name(), found.slab.size(), std::move(found.file)};
  });
}

void supervisor_requests::release(common::session_id owner, std::uint64_t name) {
  internal::Request request = request_for(owner);
  request.set_release_slab(name);
  static_cast<void>(ask(request));
}

void supervisor_requests::end_claims(common::session_id session) {
  internal::Report message;
  message.set_reclaimed(common::raw(session));
  m_reports->put(std::move(message));
}

void supervisor_requests::deliver(std::uint64_t number, answer given) {
  const std::lock_guard lock{m_mutex};
  if (auto awaited = m_awaited.extract(number)) awaited.mapped().set_value(std::move(given));
}

internal::Request supervisor_requests::request_for(common::session_id session) {
  internal::Request request;
  request.set_number(++m_last_number);
  request.set_session(common::raw(session));
  return request;
}

supervisor_requests::answer supervisor_requests::ask(const internal::Request& request,
                                                     std::span<const int> attachments) {
  std::unique_lock lock{m_mutex};
  std::future<answer> awaited = m_awaited[request.number()].get_future();
  lock.unlock();
  internal::Report message;
  *message.mutable_request() = request;
  // With no supervisor the process is about to exit, which the client must see instead of an error.
  if (const auto sent = m_reports->send(message, attachments); !sent && !failed_as(sent, common::condition::hung_up)) {
    deliver(request.number(), common::fail(common::error_code::limit_exceeded,
                                           "the device's worker {} to its daemon: try again", sent.error().message));
  }
  return awaited.get();
}

}  // namespace clmux::server
