// One part of SYCL for each argument. Each prints what it finds, which must not depend on the route to the device.

#include <atomic>
#include <iostream>
#include <map>
#include <numeric>
#include <vector>

#include <sycl/sycl.hpp>

namespace {

constexpr int count = 1024;

template <typename... Values>
void show(const Values&... values) {
  ((std::cout << values << ' '), ...) << '\n';
}

long total(sycl::queue& q, const int* values) {
  std::vector<int> copy(count);
  q.copy(values, copy.data(), count).wait_and_throw();
  return std::accumulate(copy.begin(), copy.end(), 0L);
}

void usm() {
  sycl::queue q;
  for (const auto kind : {sycl::usm::alloc::device, sycl::usm::alloc::host, sycl::usm::alloc::shared}) {
    int* values = sycl::malloc<int>(count, q, kind);
    int* const middle = values + 3;
    int* const end = values + count;
    q.fill(values, 2, count).wait();
    q.memset(values + 1, 0, sizeof(int)).wait();
    q.parallel_for(count, [=](sycl::id<1> i) {
       if (middle + i < end) middle[i] += static_cast<int>(i);
     }).wait();
    int* other = sycl::aligned_alloc_device<int>(1024, count, q);
    q.copy(values, other, count, q.prefetch(values, count)).wait();
    show(total(q, other), sycl::get_pointer_type(middle, q.get_context()) == kind,
         reinterpret_cast<std::uintptr_t>(other) % 1024, kind == sycl::usm::alloc::device ? 0 : end[-1]);
    sycl::free(other, q);
    sycl::free(values, q);
  }

  using triple = std::array<short, 3>;
  std::vector<triple, sycl::usm_allocator<triple, sycl::usm::alloc::shared>> odd{q};
  while (odd.size() < 100) odd.push_back({1, 2, 3});
  q.fill(odd.data() + 1, triple{4, 5, 6}, 98).wait();
  std::vector<int> plain(count);
  q.fill(plain.data(), 7, count).wait();
  show(odd[0][2], odd[98][2], odd[99][2], total(q, plain.data()));
}

struct tree {
  tree* left;
  tree* right;
  int* value;
};

tree* grow(sycl::queue& q, int depth) {
  if (depth == 0) return nullptr;
  int* value = sycl::malloc_device<int>(1, q);
  q.fill(value, depth, 1).wait();
  return new (sycl::malloc_shared<tree>(1, q)) tree{grow(q, depth - 1), grow(q, depth - 1), value};
}

void linked() {
  sycl::queue q;
  tree* root = grow(q, 8);
  auto* found = sycl::malloc_host<std::pair<int, tree*>>(1, q);
  q.single_task([=] {
     tree* stack[32] = {root};
     *found = {};
     for (int size = 1; size != 0;) {
       tree* at = stack[--size];
       *found = {found->first + *at->value, at};
       if (at->left != nullptr) stack[size++] = at->left;
       if (at->right != nullptr) stack[size++] = at->right;
     }
   }).wait_and_throw();
  while (root->left != nullptr) root = root->left;
  show(found->first, found->second == root);
}

void reductions() {
  sycl::queue q;
  int* sum = sycl::malloc_shared<int>(1, q);
  *sum = 5;
  int largest = 0;
  {
    sycl::buffer most{&largest, sycl::range{1}};
    q.submit([&](sycl::handler& h) {
      h.parallel_for(sycl::range{100'003}, sycl::reduction(sum, std::plus{}), sycl::reduction(most, h, sycl::maximum{}),
                     [](sycl::id<1> i, auto& all, auto& top) {
                       all += static_cast<int>(i % 7);
                       top.combine(static_cast<int>(i % 1000));
                     });
    });
  }
  q.wait_and_throw();
  show(*sum, largest);
}

class sum_by_sub_group;
class of_eight;

void sub_groups() {
  using namespace sycl::info::kernel_device_specific;
  sycl::queue q;
  const sycl::device device = q.get_device();
  for (const std::size_t size : device.get_info<sycl::info::device::sub_group_sizes>()) show("size", size);
  show(device.get_info<sycl::info::device::max_num_sub_groups>());

  const auto bundle = sycl::get_kernel_bundle<sycl::bundle_state::executable>(q.get_context());
  const sycl::kernel summing = bundle.get_kernel<sum_by_sub_group>();
  const std::size_t width = summing.get_info<max_sub_group_size>(device);
  // The host counts on the width, so a wrong one gives a wrong sum.
  int* parts = sycl::malloc_shared<int>(count, q);
  q.parallel_for<sum_by_sub_group>(sycl::nd_range<1>{count, 128}, [=](sycl::nd_item<1> item) {
     parts[item.get_global_id(0)] = sycl::reduce_over_group(item.get_sub_group(), 1, sycl::plus{});
   }).wait_and_throw();
  int sum = 0;
  for (std::size_t first = 0; first < count; first += width) sum += parts[first];
  show(width, sum, summing.get_info<max_num_sub_groups>(device));

  q.parallel_for<of_eight>(sycl::nd_range<1>{count, 64}, [=](sycl::nd_item<1> item) [[sycl::reqd_sub_group_size(8)]] {
     const int own = static_cast<int>(item.get_global_id(0));
     parts[own] = sycl::permute_group_by_xor(item.get_sub_group(), own, 7);
   }).wait_and_throw();
  show(bundle.get_kernel<of_eight>().get_info<compile_sub_group_size>(device), parts[0], parts[count - 2]);
}

void uneven_groups() {
  sycl::queue q;
  int* sizes = sycl::malloc_shared<int>(10, q);
  q.parallel_for(sycl::nd_range<1>{10, 4}, [=](sycl::nd_item<1> item) {
     sizes[item.get_global_id(0)] = static_cast<int>(item.get_local_range(0));
   }).wait_and_throw();
  show(sizes[0], sizes[9]);
}

void queues() {
  for (const bool in_order : {true, false}) {
    sycl::queue q = in_order ? sycl::queue{sycl::property::queue::in_order{}} : sycl::queue{};
    int* values = sycl::malloc_shared<int>(count, q);
    sycl::event last = q.fill(values, 1, count);
    for (int round = 0; round < 200; ++round) {
      const std::vector<sycl::event> before = in_order ? std::vector<sycl::event>{} : std::vector{last};
      std::vector<sycl::event> halves;
      for (int* half : {values, values + count / 2})
        halves.push_back(
            q.parallel_for(count / 2, before, [=](sycl::id<1> i) { half[i] = (half[i] * 3 + round) % 1009; }));
      last = q.submit([&](sycl::handler& h) {
        if (!in_order) h.depends_on(halves);
        h.host_task([=] { values[round] += values[count - 1]; });
      });
    }
    q.wait_and_throw();
    show(total(q, values));
    sycl::free(values, q);
  }
}

/// The host and a running kernel take turns.
void atomics() {
  using shared_int = sycl::atomic_ref<int, sycl::memory_order::seq_cst, sycl::memory_scope::system>;
  sycl::queue q;
  int* turn = sycl::malloc_shared<int>(1, q);
  *turn = 0;
  sycl::event done = q.single_task([=] {
    for (int next = 1; next < 10; next += 2) {
      while (shared_int{*turn}.load() != next) continue;
      ++shared_int{*turn};
    }
  });
  for (int next = 0; next < 10; next += 2) {
    while (std::atomic_ref{*turn}.load() != next) continue;
    ++std::atomic_ref{*turn};
  }
  done.wait_and_throw();
  show(*turn);
}

void profiling() {
  using namespace sycl::info::event_profiling;
  sycl::queue q{sycl::property::queue::enable_profiling{}};
  int* values = sycl::malloc_device<int>(count, q);
  const sycl::event filled = q.fill(values, 1, count);
  const sycl::event doubled = q.parallel_for(count, filled, [=](sycl::id<1> i) { values[i] *= 2; });
  for (const sycl::event& each : {filled, doubled}) {
    const std::uint64_t start = each.get_profiling_info<command_start>();
    show(start != 0, start <= each.get_profiling_info<command_end>());
  }
  show(filled.get_profiling_info<command_end>() <= doubled.get_profiling_info<command_start>(), total(q, values));
}

/// A buffer that is made over shared memory.
void buffers() {
  sycl::queue q;
  int* values = sycl::malloc_shared<int>(count, q);
  std::iota(values, values + count, 0);
  {
    sycl::buffer data{values, sycl::range{count}};
    q.submit([&](sycl::handler& h) {
      const sycl::accessor each{data, h};
      h.parallel_for(count, [=](sycl::id<1> i) { each[i] *= 2; });
    });
    show(sycl::host_accessor{data}[5]);
  }
  show(total(q, values));
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::map<std::string, void (*)()> parts{
      {"atomics", atomics}, {"buffers", buffers},       {"linked", linked},         {"profiling", profiling},
      {"queues", queues},   {"reductions", reductions}, {"sub_groups", sub_groups}, {"uneven_groups", uneven_groups},
      {"usm", usm}};
  parts.at(arguments[1])();
}
