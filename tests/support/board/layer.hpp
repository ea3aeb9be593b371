#pragma once

#include <CL/cl_icd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "tests/support/board/contract.hpp"

/// An OpenCL loader layer that makes PoCL behave as Intel's FPGA runtime does.
namespace clmux::test::board {

// layer.cpp: settings, the journal and what every entry point needs.

/// PoCL's entry points.
const cl_icd_dispatch& driver();

/// Guards all of the layer's state. Never held across a wait, a build or a callback.
std::unique_lock<std::mutex> lock_board();

/// State that is never destroyed, because a program may call OpenCL from its own static destructors.
template <typename State>
State& lasting() {
  static auto* const state = new State;
  return *state;
}

struct memory {
  std::string name;
  std::uint64_t size = 0;
};
std::vector<memory> memories();
std::uint64_t setting(const char* variable);
int open_board_file(const char* name);

void append_to_journal(const std::string& event);

template <typename... Fields>
void record(const char* event, const Fields&... fields) {
  std::ostringstream line;
  line << event;
  ((line << ' ' << fields), ...);
  append_to_journal(line.str());
}

/// The caller's side of a clGet...Info call.
struct query {
  std::size_t capacity;
  void* value;
  std::size_t* size;

  [[nodiscard]] cl_int bytes(const void* data, std::size_t count) const;
  [[nodiscard]] cl_int text(const std::string& answer) const { return bytes(answer.c_str(), answer.size() + 1); }
  template <typename Number>
  [[nodiscard]] cl_int number(Number answer) const {
    return bytes(&answer, sizeof answer);
  }
};

inline std::nullptr_t fail(cl_int* error, cl_int code) {
  if (error != nullptr) *error = code;
  return nullptr;
}

// device.cpp: identity, contexts and queues.

void install_device(cl_icd_dispatch& table);

// memory.cpp: where buffers live. Callers hold the lock, also when they drop a `storage`.

inline constexpr cl_uint base_alignment = 1024;

/// A root buffer's place on the board, shared with its sub-buffers and the commands that use it.
struct storage;

void install_memory(cl_icd_dispatch& table);
void* buffer_with_properties_entry();
std::shared_ptr<storage> find_storage(cl_mem buffer);
void retarget_if_unallocated(storage& buffer, cl_uint location);
cl_int place_for_transfer(storage& buffer);
cl_int place_for_kernel(storage& buffer, cl_uint location);

// commands.cpp: when commands start and how they end.

/// Programs with the same contents are the same image.
enum class image_id : std::size_t {};

struct launch {
  std::string kernel;
  image_id image{};
  bool fails = false;
};

struct request {
  cl_command_queue queue = nullptr;
  cl_uint wait_count = 0;
  const cl_event* wait_list = nullptr;
  cl_event* event = nullptr;
  bool blocking = false;
  bool follows_whole_queue = false;
  bool is_barrier = false;
  std::optional<launch> kernel;
};

/// Places a command's buffers and lists them. Runs under the lock.
using placement = std::function<cl_int(std::vector<std::shared_ptr<storage>>&)>;
/// Hands a command to PoCL with the given wait list, without blocking. Runs under the lock.
using native_enqueue = std::function<cl_int(cl_uint, const cl_event*, cl_event*)>;

void install_commands(cl_icd_dispatch& table);
cl_int enqueue(const request& asked, const placement& place, const native_enqueue& native);
/// Callers of these two hold the lock.
void load_if_first(image_id image);
void forget_loaded_image();

// transfers.cpp: every command but a kernel.

void install_transfers(cl_icd_dispatch& table);

// programs.cpp: images, kernels and their arguments.

void install_programs(cl_icd_dispatch& table);

}  // namespace clmux::test::board
