#include "tests/bench/loops/loops.hpp"

namespace clmux::bench {
namespace {

constexpr cl_uint wide_launches = 100;
constexpr cl_uint added_by_wide_launches = wide_launches * (wide_launches - 1) / 2;

/// Ones, of which the first few have grown.
expectation grown_by(cl_uint amount) {
  return [=](std::size_t at) { return at < few_items ? 1 + amount : 1; };
}

/// Checks that each round has added `amount` to the buffer.
auto check_growth(workbench& on, const cl::Buffer& buffer, cl_uint amount) {
  return [&on, &buffer, amount](cl_uint rounds) { on.expect_holds(buffer, grown_by(rounds * amount)); };
}

/// Checks the items that the last round read: its input, with 1 added to the first `incremented`.
auto check_output(const workbench& on, std::size_t items, std::size_t incremented) {
  return [&on, items, incremented](cl_uint) {
    expect_all(std::span{on.output}.first(items),
               [&](std::size_t at) { return on.input[at] + (at < incremented ? 1 : 0); });
  };
}

/// For a loop whose rounds leave nothing behind that they have not checked.
void nothing_unread(cl_uint /*rounds*/) {}

loop launch_finish(workbench& on) {
  const auto once = [&](cl_uint) {
    on.increment(on.first);
    on.queue.finish();
  };
  return {"launch_finish", once, check_growth(on, on.first, 1)};
}

loop write_launch_read(workbench& on) {
  const auto once = [&](cl_uint round) {
    on.input[0] = round;
    on.write(on.first, few_items, CL_TRUE);
    on.increment(on.first);
    on.read(on.first, few_items, CL_TRUE);
    expect(on.output[0] == round + 1);
  };
  return {"write_launch_read", once, check_output(on, few_items, few_items)};
}

loop same_unblocked(workbench& on) {
  const auto once = [&](cl_uint round) {
    on.input[0] = round;
    on.write(on.first, few_items, CL_FALSE);
    on.increment(on.first);
    on.read(on.first, few_items, CL_FALSE);
    on.queue.finish();
    expect(on.output[0] == round + 1);
  };
  return {"same_unblocked", once, check_output(on, few_items, few_items)};
}

loop same_with_a_mib(workbench& on) {
  const auto once = [&](cl_uint round) {
    on.input[0] = round;
    on.write(on.first, items_in_mib, CL_FALSE);
    on.increment(on.first, items_in_mib);
    on.read(on.first, items_in_mib, CL_TRUE);
    expect(on.output[0] == round + 1);
  };
  return {"same_1MiB", once, check_output(on, items_in_mib, items_in_mib)};
}

loop ten_with_reads(workbench& on) {
  const auto once = [&](cl_uint round) {
    for (cl_uint step = 0; step < 10; ++step) {
      on.increment(on.first);
      on.queue.enqueueReadBuffer(on.first, CL_FALSE, 0, bytes_of(1), &on.output[step]);
    }
    on.queue.finish();
    for (cl_uint step = 0; step < 10; ++step) expect(on.output[step] == 2 + 10 * round + step);
  };
  return {"ten_with_reads", once, check_growth(on, on.first, 10)};
}

loop ten_with_writes(workbench& on) {
  constexpr std::size_t written = 16;
  const auto once = [&](cl_uint round) {
    on.input[0] = round;
    for (int step = 0; step < 10; ++step) {
      on.write(on.first, written, CL_FALSE);
      on.increment(on.first);
    }
    on.read(on.first, 1, CL_TRUE);
    expect(on.output[0] == round + 1);
  };
  const auto check = [&](cl_uint rounds) {
    const expectation unwritten = grown_by(10 * rounds);
    on.expect_holds(on.first, [&](std::size_t at) { return at < written ? on.input[at] + 1 : unwritten(at); });
  };
  return {"ten_with_writes", once, check};
}

/// A simulation's step: the host waits for a count from its middle, while the rest runs.
loop step_with_count(workbench& on) {
  const auto once = [&](cl_uint round) {
    for (int step = 0; step < 5; ++step) on.increment(on.first);
    cl::Event counted;
    on.queue.enqueueReadBuffer(on.first, CL_FALSE, 0, bytes_of(1), on.pinned, nullptr, &counted);
    for (int step = 0; step < 10; ++step) on.increment(on.second);
    counted.wait();
    expect(*on.pinned == 1 + 5 * (round + 1));
  };
  const auto check = [&](cl_uint rounds) {
    on.expect_holds(on.first, grown_by(5 * rounds));
    on.expect_holds(on.second, grown_by(10 * rounds));
  };
  return {"step_with_count", once, check};
}

loop fresh_buffer(workbench& on) {
  constexpr std::size_t items = items_in_mib / 16;
  const auto once = [&](cl_uint round) {
    on.input[0] = round;
    const cl::Buffer fresh = on.copy_of_input(items);
    on.increment(fresh);
    on.read(fresh, items, CL_TRUE);
    expect(on.output[0] == round + 1);
  };
  return {"fresh_buffer", once, check_output(on, items, few_items)};
}

/// An array expression: each result is a new buffer, released while the next launch still needs it.
loop ten_temporaries(workbench& on) {
  const auto once = [&](cl_uint round) {
    on.input[0] = round;
    on.write(on.first, 1, CL_FALSE);
    cl::Buffer total = on.first;
    for (int step = 0; step < 10; ++step) {
      cl::Buffer next = on.new_buffer(bytes_of(items_in_mib));
      on.queue.enqueueNDRangeKernel(with_arguments(on.sum, total, on.first, next), cl::NullRange, items_in_mib);
      total = std::move(next);
    }
    on.read(total, 1, CL_TRUE);
    expect(on.output[0] == 11 * round);
  };
  return {"ten_temporaries", once, nothing_unread};
}

loop scratch(workbench& on, std::size_t bytes) {
  const auto once = [&on, bytes](cl_uint) {
    const cl::Buffer space = on.new_buffer(bytes);
    on.increment(space);
    on.queue.finish();
  };
  // A new buffer's contents are undefined, so only a further round that writes them first has a result.
  const auto check = [&on, bytes](cl_uint rounds) {
    const cl::Buffer space = on.new_buffer(bytes);
    on.write(space, few_items, CL_FALSE);
    on.increment(space);
    on.read(space, few_items, CL_TRUE);
    check_output(on, few_items, few_items)(rounds);
  };
  return {"scratch_1GiB", once, check};
}

loop map_launch_map(workbench& on) {
  const auto once = [&](cl_uint round) {
    const auto map = [&](cl_map_flags flags) {
      return static_cast<cl_uint*>(on.queue.enqueueMapBuffer(on.mappable, CL_TRUE, flags, 0, bytes_of(few_items)));
    };
    cl_uint* items = map(CL_MAP_WRITE_INVALIDATE_REGION);
    items[0] = round;
    on.queue.enqueueUnmapMemObject(on.mappable, items);
    on.increment(on.mappable);
    items = map(CL_MAP_READ);
    expect(items[0] == round + 1);
    on.queue.enqueueUnmapMemObject(on.mappable, items);
  };
  return {"map_launch_map", once, nothing_unread};
}

loop profiled(workbench& on) {
  const auto once = [&](cl_uint) {
    cl::Event done;
    on.profiling_queue.enqueueNDRangeKernel(with_arguments(on.add, on.second, 1U), cl::NullRange, few_items,
                                            cl::NullRange, nullptr, &done);
    done.wait();
    const cl_ulong start = done.getProfilingInfo<CL_PROFILING_COMMAND_START>();
    expect(done.getProfilingInfo<CL_PROFILING_COMMAND_END>() >= start);
  };
  return {"profiled", once, check_growth(on, on.second, 1)};
}

/// Each launch has 16 arguments: eight buffers, four numbers and four vectors.
void launch_wide(cl::Kernel& wide, const cl::CommandQueue& queue, const workbench::wide_buffers& buffers) {
  for (cl_uint step = 0; step < wide_launches; ++step) {
    cl_uint index = 0;
    for (const cl::Buffer& buffer : buffers) wide.setArg(index++, buffer);
    while (index < 12) wide.setArg(index++, step);
    while (index < 16) wide.setArg(index++, cl_float4{});
    queue.enqueueNDRangeKernel(wide, cl::NullRange, few_items);
  }
}

loop hundred_wide(workbench& on) {
  const auto once = [&](cl_uint) {
    launch_wide(on.wide, on.queue, on.operands);
    on.queue.finish();
  };
  return {"hundred_wide", once, check_growth(on, on.operands[0], added_by_wide_launches)};
}

loop fresh_kernel(workbench& on) {
  const auto once = [&](cl_uint) {
    {
      cl::Kernel fresh{on.program, "add"};
      on.queue.enqueueNDRangeKernel(with_arguments(fresh, on.first, 1U), cl::NullRange, few_items);
    }
    on.queue.finish();
  };
  return {"fresh_kernel", once, check_growth(on, on.first, 1)};
}

loop ten_across_queues(workbench& on) {
  const auto once = [&](cl_uint) {
    std::vector<cl::Event> last;
    for (int step = 0; step < 10; ++step) {
      const cl::CommandQueue& queue = step % 2 == 0 ? on.other_queue : on.queue;
      cl::Event done;
      queue.enqueueNDRangeKernel(with_arguments(on.add, on.first, 1U), cl::NullRange, few_items, cl::NullRange, &last,
                                 &done);
      queue.flush();
      last.clear();
      last.push_back(std::move(done));
    }
    last.front().wait();
  };
  return {"ten_across_queues", once, check_growth(on, on.first, 10)};
}

loop image(workbench& on) {
  const auto once = [&](cl_uint round) {
    constexpr std::array<std::size_t, 3> origin{};
    constexpr std::array<std::size_t, 3> whole{picture_side, picture_side, 1};
    on.input[0] = round;
    on.queue.enqueueWriteImage(on.picture, CL_FALSE, origin, whole, 0, 0, on.input.data());
    on.queue.enqueueNDRangeKernel(with_arguments(on.invert, on.picture, on.negative), cl::NullRange,
                                  {picture_side, picture_side});
    on.queue.enqueueReadImage(on.negative, CL_TRUE, origin, whole, 0, 0, on.output.data());
    expect(on.output[0] == ~round);
  };
  const auto check = [&](cl_uint) { expect_all(on.output, [&](std::size_t at) { return ~on.input[at]; }); };
  return {"image_1MiB", once, check};
}

}  // namespace

std::vector<loop> all_loops(workbench& on, std::size_t scratch_bytes) {
  return {launch_finish(on),   write_launch_read(on),      same_unblocked(on),    same_with_a_mib(on),
          ten_with_reads(on),  ten_with_writes(on),        step_with_count(on),   fresh_buffer(on),
          ten_temporaries(on), scratch(on, scratch_bytes), map_launch_map(on),    profiled(on),
          hundred_wide(on),    fresh_kernel(on),           ten_across_queues(on), image(on)};
}

loop ceiling_loop(workbench& on) {
  constexpr cl_uint queues = 8;
  // A queue is waited for only when its turn comes again, so the thread never stands idle while the device works.
  const auto once = [&](cl_uint round) {
    while (on.streams.size() < queues) on.streams.emplace_back(cl::CommandQueue{on.context}, on.new_wide_buffers());
    const auto& [queue, buffers] = on.streams[round % queues];
    queue.finish();
    launch_wide(on.wide, queue, buffers);
    queue.flush();
  };
  const auto check = [&](cl_uint rounds) {
    for (cl_uint at = 0; at < queues; ++at) {
      const cl_uint turns = (rounds + queues - 1 - at) / queues;
      on.expect_holds(on.streams.at(at).second[0], grown_by(turns * added_by_wide_launches));
    }
  };
  return {"ceiling", once, check};
}

}  // namespace clmux::bench
