#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

// The processes that the stress program starts. Each takes orders as lines of its input, answers with lines of its
// output, and exits with status 0 at the end of its input. Times are CLOCK_MONOTONIC nanoseconds.
namespace clmux::test::stress {

/// Writes one whole line, from any thread.
void say(std::string line);

/// The two lines of `run_graphs`. An error's time runs until now.
void say_graph(std::size_t thread, std::uint64_t began, bool clean);
void say_error(const std::string& code, std::uint64_t since, const std::string& text);

/// Says `wrong`, and ends the process with the reason on its standard error.
[[noreturn]] void give_up(const std::string& reason);

/// Runs `work(thread, finish)` on that many threads, and sets `finish` at the end of the input.
void run_threads(std::size_t threads, const std::function<void(std::size_t, const std::atomic<bool>&)>& work);

/// Runs random graphs on several threads, beside data that lives as long as the process, and checks every result.
///   graph THREAD BEGAN CLEAN      it has finished a graph; CLEAN is 1 if there was no error
///   error CODE SINCE UNTIL TEXT   the library gave an error, whose cause must lie between those times
/// CODE is `lost` or `unavailable`, with `start` for either before the process has attached, or else a number.
/// It is `lost-shared` in place of `lost` where the cause may be another thread's lost USM, which is of any age.
void run_graphs(std::uint64_t seed, std::size_t threads, const std::vector<std::size_t>& devices);

/// The same with random commands, as an OpenCL program. `arguments` start this program again.
void run_opencl(std::uint64_t seed, std::size_t threads, const std::vector<std::size_t>& devices, char** arguments);

/// Attaches, says `ready`, and then does as it is told:
///   check          launches a kernel, checks the result, and says `right TIME`
///   recover        the same, but tries again after `device_lost`
///   spin           starts an endless kernel of one work-group, and says `spinning`
///   wait           waits for that, and says `ended exceeded TEXT` for `limit_exceeded`
///   endless        starts that kernel, and says `submitted` at once
///   submit         launches a chain of three kernels after a `check`, and says `submitted` at once
///   verify         waits for all, and says `right, with N errors` if each of the chain ran once, or else `lost`
///   crash          launches another program's kernel that makes a stray store, and says `crashed` once that has failed
///   work           keeps making checks
///   report         ends that, and says `ERRORS LONGEST_GAP CHECKS`
///   calibrate US   says how many rounds make a kernel that fills the device take so many microseconds
///   flood PATTERN ROUNDS   keeps launching that kernel, as a `chain`, on 14 `queues`, `independent` or each
///                          awaited: `wait`
///   count          says how many of those have completed
///   hold MIB       has kernels fill so much of the device's memory, and says `held`
///   inspect        says `kept` if every byte of that is right and there has been no error, or else `lost`
void run_puppet(std::size_t device);

/// An OpenCL program that says `ready`, and then does as it is told:
///   calibrate US    says how many rounds make a kernel that fills the device 500 times take so many microseconds
///   run ROUNDS MS   launches that kernel and waits for it, again and again; or a tiny one if ROUNDS is 0. It says
///                   the launches a second, and their median and 99th percentile in microseconds
void run_launcher(std::size_t device);

}  // namespace clmux::test::stress
