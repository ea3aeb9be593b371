#include "server/device/cuda/kernel_calls.hpp"

#include <algorithm>
#include <limits>

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

#include "server/device/cuda/slab_pool.hpp"

namespace clmux::server::cuda {
namespace {

/// The pattern is repeated to 128 bytes, and a fill starts at a multiple of its own pattern's size. So the byte for an
/// address is the one at that address modulo 128. Each thread takes an aligned 16 bytes, and only the first and the
/// last can have fewer to write.
constexpr const char* fill_assembly = R"(.version 6.0
.target sm_50
.address_size 64
.visible .entry fill(.param .u64 fill_start, .param .u64 fill_end, .param .align 16 .b8 fill_pattern[128]) {
  .reg .pred %p;
  .reg .b16 %byte;
  .reg .b32 %group, %size, %item;
  .reg .b64 %start, %end, %at, %next, %from, %pattern, %low, %high;
  ld.param.u64 %start, [fill_start];
  ld.param.u64 %end, [fill_end];
  mov.u64 %pattern, fill_pattern;
  mov.u32 %group, %ctaid.x;
  mov.u32 %size, %ntid.x;
  mov.u32 %item, %tid.x;
  cvt.u64.u32 %at, %item;
  mad.wide.u32 %at, %group, %size, %at;
  and.b64 %next, %start, -16;
  mad.lo.u64 %at, %at, 16, %next;
  add.u64 %next, %at, 16;
  setp.lt.u64 %p, %at, %start;
  setp.gt.or.u64 %p, %next, %end, %p;
  @%p bra PART;
  and.b64 %from, %at, 127;
  add.u64 %from, %from, %pattern;
  ld.param.v2.u64 {%low, %high}, [%from];
  st.global.v2.u64 [%at], {%low, %high};
  ret;
PART:
  max.u64 %at, %at, %start;
  min.u64 %next, %next, %end;
BYTE:
  setp.ge.u64 %p, %at, %next;
  @%p ret;
  and.b64 %from, %at, 127;
  add.u64 %from, %from, %pattern;
  ld.param.u8 %byte, [%from];
  st.global.u8 [%at], %byte;
  add.u64 %at, %at, 1;
  bra BYTE;
}
)";
constexpr std::size_t fill_width = 16;
constexpr unsigned fill_block = 256;

/// As NVIDIA's OpenCL driver chooses, since the order in which a kernel adds up can follow from it.
unsigned default_block(std::size_t items, unsigned max_threads) {
  constexpr unsigned usual = 256;
  auto size = static_cast<unsigned>(std::clamp<std::size_t>(std::min(usual, max_threads), 1, items));
  while (items % size != 0) --size;
  return size;
}

}  // namespace

common::result<call_setup> call_setup::create(const context& device) {
  call_setup made{{device.attribute(device_attribute::max_grid_x), device.attribute(device_attribute::max_grid_y),
                   device.attribute(device_attribute::max_grid_z)}};
  module_handle loaded = nullptr;
  return device.check(device->module_load(&loaded, fill_assembly), "load the kernel that fills")
      .and_then([&] {
        return device.check(device->module_function(&made.fill, loaded, "fill"), "find the kernel that fills");
      })
      .map([&] { return made; });
}

std::int32_t kernel_calls::begin(const launch_command& launch) {
  const loaded_kernel& kernel = static_cast<const module&>(*launch.program->native).kernels[launch.kernel];
  if (kernel.function == nullptr) return CL_INVALID_KERNEL;
  m_call = {.function = kernel.function};
  if (const std::int32_t refusal = bind_arguments(launch, kernel.abi); refusal != CL_SUCCESS) return refusal;

  m_range = {.groups = {1, 1, 1}, .dimensions = static_cast<std::uint32_t>(launch.global.size())};
  m_offset = {};
  if (launch.local.empty()) m_call.block[0] = default_block(launch.global[0], kernel.max_threads);
  for (std::size_t axis = 0; axis < launch.global.size(); ++axis) {
    if (!launch.local.empty()) m_call.block[axis] = static_cast<unsigned>(launch.local[axis]);
    // `check_launch` keeps the groups within 32 bits. NVIDIA's kernels take no more of an offset.
    m_range.groups[axis] = static_cast<std::uint32_t>(launch.global[axis] / m_call.block[axis]);
    if (!launch.offset.empty()) m_offset[axis] = static_cast<std::uint32_t>(launch.offset[axis]);
  }
  place_call();
  return CL_SUCCESS;
}

std::int32_t kernel_calls::bind_arguments(const launch_command& launch, const ptx::kernel_abi& abi) {
  using kind = ptx::parameter::kind;
  m_words.assign(abi.parameters.size(), 0);
  m_parameters.resize(abi.parameters.size() + 1);
  m_parameters.back() = &m_range;
  m_call.parameters = m_parameters.data();
  for (std::size_t index = 0; index < abi.parameters.size(); ++index) {
    const ptx::parameter& wanted = abi.parameters[index];
    const kernel_argument& given = launch.arguments[index];
    const auto* value = std::get_if<value_argument>(&given);
    const auto* pointer = std::get_if<buffer_argument>(&given);
    const auto* local = std::get_if<local_argument>(&given);
    m_parameters[index] = &m_words[index];
    if (wanted.what == kind::value && value != nullptr) {
      if (value->size != wanted.size) return CL_INVALID_ARG_SIZE;
      m_parameters[index] = const_cast<char*>(&launch.values[value->offset]);
    } else if (wanted.what == kind::pointer && pointer != nullptr) {
      if (pointer->buffer) m_words[index] = address_of(*pointer->buffer, pointer->offset);
    } else if (wanted.what == kind::local && local != nullptr) {
      // Kernels cast such pointers to those of vectors.
      const std::size_t alignment = std::max<std::size_t>(wanted.alignment, 16);
      m_words[index] = (m_call.shared_size + alignment - 1) / alignment * alignment;
      m_call.shared_size = static_cast<unsigned>(m_words[index] + local->size);
    } else if (wanted.what != kind::unused) {
      // Where the signature is not known, a null pointer comes as a value.
      const bool is_null =
          wanted.what == kind::pointer && value != nullptr && value->size == sizeof(address) &&
          std::ranges::count(std::span{launch.values}.subspan(value->offset, value->size), '\0') == sizeof(address);
      if (!is_null) return CL_INVALID_ARG_VALUE;
    }
  }
  return CL_SUCCESS;
}

std::int32_t kernel_calls::begin(const fill_command& fill) {
  for (std::size_t at = 0; at < m_pattern.size(); at += fill.pattern.size())
    fill.pattern.copy(&m_pattern[at], fill.pattern.size());
  const address start = address_of(*fill.buffer, fill.offset);
  m_words.assign({start, start + fill.size});
  m_parameters.assign({m_words.data(), &m_words[1], m_pattern.data()});
  const std::size_t threads = (start % fill_width + fill.size + fill_width - 1) / fill_width;
  const auto groups = static_cast<unsigned>((threads + fill_block - 1) / fill_block);
  m_call = {
      .function = m_setup.fill, .grid = {groups, 1, 1}, .block = {fill_block, 1, 1}, .parameters = m_parameters.data()};
  m_range = {.groups = m_call.grid};
  return CL_SUCCESS;
}

bool kernel_calls::advance() {
  for (std::size_t axis = 0; axis < m_call.grid.size(); ++axis) {
    if ((m_range.first_group[axis] += m_call.grid[axis]) != m_range.groups[axis]) {
      place_call();
      return true;
    }
    m_range.first_group[axis] = 0;
  }
  return false;
}

void kernel_calls::describe(const launch_command& launch, std::string& bytes) const {
  const auto add = [&](const auto* first, std::size_t count) {
    bytes.append(reinterpret_cast<const char*>(first), count * sizeof *first);
  };
  bytes.clear();
  add(&m_range, 1);
  add(&m_call.block, 1);
  add(&m_call.shared_size, 1);
  add(m_words.data(), m_words.size());
  for (const kernel_argument& argument : launch.arguments) {
    if (const auto* value = std::get_if<value_argument>(&argument)) add(&launch.values[value->offset], value->size);
  }
}

void kernel_calls::place_call() {
  for (std::size_t axis = 0; axis < m_call.grid.size(); ++axis) {
    m_call.grid[axis] = std::min(m_setup.max_grid[axis], m_range.groups[axis] - m_range.first_group[axis]);
    m_range.first_item[axis] = m_offset[axis] + m_range.first_group[axis] * m_call.block[axis];
  }
}

box_copy box_of(const copy_command& copy) {
  const auto side = [&](const device_buffer& buffer, std::size_t offset, const copy_command::pitches& pitch) {
    const bool is_one_row = copy.rows == 1 && copy.slices == 1;
    return box_copy::side{.start = address_of(buffer, offset),
                          .row_pitch = is_one_row ? copy.size : pitch.row,
                          .rows_in_slice = is_one_row ? 1 : pitch.slice / pitch.row};
  };
  return {side(*copy.source, copy.source_offset, copy.source_pitches),
          side(*copy.target, copy.target_offset, copy.target_pitches), copy.size, copy.rows, copy.slices};
}

}  // namespace clmux::server::cuda
