// The runtime has no scheduler thread. So PoCL gets every command at once, and checks it, but behind a user event of
// its own, its gate, which only advance() opens; and advance() runs only inside the program's calls.

#include <algorithm>
#include <chrono>
#include <list>
#include <span>
#include <thread>
#include <unordered_map>

#include "tests/support/board/layer.hpp"

namespace clmux::test::board {
namespace {

using clock = std::chrono::steady_clock;
using event_callback = void (*)(cl_event, cl_int, void*);

constexpr std::chrono::microseconds poll_interval{100};

struct command {
  cl_command_queue queue = nullptr;
  cl_event event = nullptr;
  cl_event gate = nullptr;
  bool is_barrier = false;
  std::optional<launch> kernel;
  std::vector<std::shared_ptr<command>> predecessors;  // until it starts
  std::vector<std::shared_ptr<storage>> buffers;       // until it ends
  cl_int status = CL_QUEUED;                           // as advance() last saw it
  unsigned references = 1;                             // the program's, each callback's, and one until it ends

  [[nodiscard]] bool ended() const { return status <= CL_COMPLETE; }
};

struct callback {
  std::shared_ptr<command> watched;
  cl_int status;
  event_callback function;
  void* data;
};

/// User events are PoCL's alone, and are not listed here.
struct schedule {
  std::unordered_map<cl_event, std::shared_ptr<command>> by_event;
  std::list<std::shared_ptr<command>> unfinished;  // oldest first
  std::list<callback> callbacks;
  std::optional<image_id> loaded;
  clock::time_point reprogrammed_at;  // nothing starts before it
};

std::shared_ptr<command> find_command(cl_event event) {
  const auto& by_event = lasting<schedule>().by_event;
  const auto found = by_event.find(event);
  return found == by_event.end() ? nullptr : found->second;
}

void drop_reference(command& dropped) {
  if (--dropped.references != 0) return;
  lasting<schedule>().by_event.erase(dropped.event);
  driver().clReleaseEvent(dropped.event);
}

cl_int native_status(cl_event event) {
  cl_int status = CL_INVALID_EVENT;
  driver().clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
  return status;
}

/// Returns whether the device is still busy.
bool reap(schedule& board) {
  bool busy = false;
  board.unfinished.remove_if([&](const std::shared_ptr<command>& each) {
    if (each->status == CL_QUEUED) return false;
    each->status = std::min(native_status(each->event), CL_SUBMITTED);
    if (!each->ended()) {
      busy = true;
      return false;
    }
    if (each->kernel && each->kernel->fails) each->status = CL_OUT_OF_RESOURCES;
    each->buffers.clear();
    driver().clReleaseEvent(each->gate);
    drop_reference(*each);
    return true;
  });
  return busy;
}

void start_ready(schedule& board, bool busy) {
  for (const auto& each : board.unfinished) {
    if (each->status != CL_QUEUED) continue;
    if (!std::ranges::all_of(each->predecessors, &command::ended)) continue;
    if (clock::now() < board.reprogrammed_at) return;
    if (each->kernel && each->kernel->image != board.loaded) {
      if (busy) return;
      record("reprogrammed", each->kernel->kernel);
      board.loaded = each->kernel->image;
      board.reprogrammed_at = clock::now() + std::chrono::milliseconds{setting(reprogram_variable)};
      if (clock::now() < board.reprogrammed_at) return;
    }
    if (each->kernel) record(each->kernel->fails ? "failed" : "launched", each->kernel->kernel);
    each->predecessors.clear();
    each->status = CL_SUBMITTED;
    driver().clSetUserEventStatus(each->gate, CL_COMPLETE);
    busy = true;
  }
}

/// Notes what has ended, starts what may start, and runs the callbacks that are due on the calling thread.
void advance() {
  auto& board = lasting<schedule>();
  auto lock = lock_board();
  start_ready(board, reap(board));
  for (;;) {
    const auto found = std::ranges::find_if(board.callbacks, [](auto& it) { return it.watched->status <= it.status; });
    if (found == board.callbacks.end()) return;
    const callback due = std::move(*found);
    const cl_int status = due.watched->status < 0 ? due.watched->status : due.status;
    board.callbacks.erase(found);
    lock.unlock();
    due.function(due.watched->event, status, due.data);
    lock.lock();
    drop_reference(*due.watched);
  }
}

template <typename Condition>
cl_int advance_until(Condition holds) {
  for (;; std::this_thread::sleep_for(poll_interval)) {
    advance();
    const auto lock = lock_board();
    if (holds()) return CL_SUCCESS;
  }
}

/// Waits until every command now in the queue has got as far as `status`.
cl_int advance_queue_to(cl_command_queue queue, cl_int status) {
  std::vector<std::shared_ptr<command>> awaited;
  {
    const auto lock = lock_board();
    for (const auto& each : lasting<schedule>().unfinished) {
      if (each->queue == queue) awaited.push_back(each);
    }
  }
  return advance_until([&] { return std::ranges::all_of(awaited, [&](auto& it) { return it->status <= status; }); });
}

/// Succeeds however the events ended, as OpenCL 1.0 did.
cl_int wait_for_events(cl_uint count, const cl_event* events) {
  if (count == 0 || events == nullptr) return CL_INVALID_VALUE;
  return advance_until([&] {
    return std::all_of(events, events + count, [](cl_event event) {
      const auto known = find_command(event);
      return known ? known->ended() : native_status(event) <= CL_COMPLETE;
    });
  });
}

cl_int get_event_info(cl_event event, cl_event_info name, size_t capacity, void* value, size_t* size) {
  auto lock = lock_board();
  const auto known = name == CL_EVENT_COMMAND_EXECUTION_STATUS ? find_command(event) : nullptr;
  if (!known) return driver().clGetEventInfo(event, name, capacity, value, size);
  if (!known->ended()) {
    lock.unlock();
    advance();
    lock.lock();
  }
  return query{capacity, value, size}.number(known->status);
}

cl_int set_event_callback(cl_event event, cl_int status, event_callback function, void* data) {
  auto lock = lock_board();
  const auto known = find_command(event);
  if (known) {
    if (function == nullptr || status < CL_COMPLETE || status > CL_SUBMITTED) return CL_INVALID_VALUE;
    ++known->references;
    lasting<schedule>().callbacks.push_back({known, status, function, data});
  }
  lock.unlock();
  advance();
  return known ? CL_SUCCESS : driver().clSetEventCallback(event, status, function, data);
}

cl_int set_user_event_status(cl_event event, cl_int status) {
  const cl_int error = driver().clSetUserEventStatus(event, status);
  advance();
  return error;
}

cl_int retain_event(cl_event event) {
  const auto lock = lock_board();
  const auto known = find_command(event);
  if (!known) return driver().clRetainEvent(event);
  ++known->references;
  return CL_SUCCESS;
}

cl_int release_event(cl_event event) {
  const auto lock = lock_board();
  const auto known = find_command(event);
  if (!known) return driver().clReleaseEvent(event);
  drop_reference(*known);
  return CL_SUCCESS;
}

void follow_queue(const request& asked, command& added) {
  cl_command_queue_properties properties = 0;
  driver().clGetCommandQueueInfo(asked.queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, nullptr);
  const bool in_order = (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0;
  const auto& unfinished = lasting<schedule>().unfinished;
  for (auto each = unfinished.rbegin(); each != unfinished.rend(); ++each) {
    if ((*each)->queue != asked.queue) continue;
    if (in_order || asked.follows_whole_queue || (*each)->is_barrier) added.predecessors.push_back(*each);
    if (in_order) return;
  }
}

void check_no_other_image_is_in_use(const launch& next) {
  for (const auto& each : lasting<schedule>().unfinished) {
    if (!each->kernel || each->kernel->image == next.image) continue;
    record("violation", next.kernel, "was enqueued before", each->kernel->kernel, "of another image had ended");
    return;
  }
}

cl_int admit(const request& asked, const placement& place, const native_enqueue& native,
             const std::shared_ptr<command>& added) {
  cl_context context = nullptr;
  cl_int error = driver().clGetCommandQueueInfo(asked.queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, nullptr);
  if (error == CL_SUCCESS && place) error = place(added->buffers);
  if (error == CL_SUCCESS) added->gate = driver().clCreateUserEvent(context, &error);
  if (error != CL_SUCCESS) return error;

  std::vector<cl_event> native_waits{added->gate};
  for (cl_event awaited : std::span{asked.wait_list, asked.wait_count}) {
    if (auto known = find_command(awaited)) {
      added->predecessors.push_back(std::move(known));
    } else {
      native_waits.push_back(awaited);
    }
  }
  error = native(static_cast<cl_uint>(native_waits.size()), native_waits.data(), &added->event);
  if (error != CL_SUCCESS) {
    driver().clSetUserEventStatus(added->gate, CL_COMPLETE);
    driver().clReleaseEvent(added->gate);
    return error;
  }

  auto& board = lasting<schedule>();
  follow_queue(asked, *added);
  if (asked.kernel) check_no_other_image_is_in_use(*asked.kernel);
  board.unfinished.push_back(added);
  board.by_event[added->event] = added;
  if (asked.event != nullptr) {
    ++added->references;
    *asked.event = added->event;
  }
  return CL_SUCCESS;
}

}  // namespace

cl_int enqueue(const request& asked, const placement& place, const native_enqueue& native) {
  if ((asked.wait_count == 0) != (asked.wait_list == nullptr)) return CL_INVALID_EVENT_WAIT_LIST;
  const auto added =
      std::make_shared<command>(command{.queue = asked.queue, .is_barrier = asked.is_barrier, .kernel = asked.kernel});
  advance();
  {
    const auto lock = lock_board();
    if (const cl_int error = admit(asked, place, native, added); error != CL_SUCCESS) {
      added->buffers.clear();
      return error;
    }
  }
  return advance_until([&] { return !asked.blocking || added->ended(); });
}

void load_if_first(image_id image) {
  auto& loaded = lasting<schedule>().loaded;
  if (!loaded) loaded = image;
}

void forget_loaded_image() { lasting<schedule>().loaded.reset(); }

void install_commands(cl_icd_dispatch& table) {
  // As on a board, a flush blocks while any of the queue's commands has yet to start.
  table.clFlush = [](cl_command_queue queue) { return advance_queue_to(queue, CL_SUBMITTED); };
  table.clFinish = [](cl_command_queue queue) { return advance_queue_to(queue, CL_COMPLETE); };
  table.clWaitForEvents = wait_for_events;
  table.clGetEventInfo = get_event_info;
  table.clSetEventCallback = set_event_callback;
  table.clSetUserEventStatus = set_user_event_status;
  table.clRetainEvent = retain_event;
  table.clReleaseEvent = release_event;
}

}  // namespace clmux::test::board
