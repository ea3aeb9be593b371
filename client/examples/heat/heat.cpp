// Heat spreads through a plate whose edges are held at fixed temperatures. Each MPI rank has a band of rows on its
// node's device, and trades edge rows with its neighbours at every step. Rank 0 checks the result on the host.
//
// usage: clmux-heat [STEPS]
//
// SIGUSR1 ends the run early, still with a checked result. Slurm's `--signal` sends it ahead of a time limit.

#include <mpi.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <clmux/clmux.hpp>

namespace {

constexpr std::size_t columns = 256;
constexpr std::size_t band_rows = 64;
constexpr std::size_t band_cells = band_rows * columns;
constexpr float rate = 0.2F;
constexpr float tolerance = 1e-4F;

constexpr const char* source = R"(
  kernel void diffuse(global const float* now, global float* next, uint columns, float rate) {
    const size_t i = (get_global_id(1) + 1) * columns + get_global_id(0) + 1;
    next[i] = now[i] + rate * (now[i - 1] + now[i + 1] + now[i - columns] + now[i + columns] - 4 * now[i]);
  }
)";

volatile std::sig_atomic_t told_to_stop = 0;

/// `count` rows of the plate as it starts, from row `first`. No two bands are alike, so a misplaced halo shows.
std::vector<float> initial_rows(std::size_t first, std::size_t count) {
  std::vector<float> cells(count * columns);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::size_t row = first + i / columns;
    cells[i] = static_cast<float>((row * 3 + i % columns) % 101) / 100;
  }
  return cells;
}

/// One rank's rows, between two halo rows: copies of its neighbours' nearest rows, or the plate's fixed edges.
class band {
 public:
  band(int rank, int ranks)
      : m_above{rank > 0 ? rank - 1 : MPI_PROC_NULL}, m_below{rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL} {
    const std::vector<float> cells = initial_rows(static_cast<std::size_t>(rank) * band_rows, band_rows + 2);
    write(m_now, 0, cells);
    write(m_next, 0, cells);
  }

  void step() {
    m_queue.submit([&](clmux::handler& h) {
      h.set_args(clmux::accessor{m_now, h, clmux::read_only}, clmux::accessor{m_next, h, clmux::read_write},
                 static_cast<unsigned>(columns), rate);
      h.parallel_for(clmux::range{band_rows, columns - 2}, m_diffuse);
    });
    std::swap(m_now, m_next);
    shift(1, m_above, band_rows + 1, m_below);
    shift(band_rows, m_below, 0, m_above);
  }

  std::vector<float> read(std::size_t first_row, std::size_t rows) {
    std::vector<float> cells(rows * columns);
    m_queue.submit([&](clmux::handler& h) {
      h.copy(clmux::accessor{m_now, h, clmux::range{cells.size()}, clmux::id{first_row * columns}, clmux::read_only},
             cells.data());
    });
    m_queue.wait_and_throw();
    return cells;
  }

 private:
  void write(clmux::buffer<float>& to, std::size_t first_row, const std::vector<float>& cells) {
    m_queue.submit([&](clmux::handler& h) {
      h.copy(cells.data(),
             clmux::accessor{to, h, clmux::range{cells.size()}, clmux::id{first_row * columns}, clmux::write_only});
    });
    m_queue.wait_and_throw();
  }

  /// Sends row `edge` to one neighbour, and fills row `halo` from the other.
  void shift(std::size_t edge, int to, std::size_t halo, int from) {
    std::vector<float> row = read(edge, 1);
    MPI_Sendrecv_replace(row.data(), columns, MPI_FLOAT, to, 0, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (from != MPI_PROC_NULL) write(m_now, halo, row);
  }

  int m_above;
  int m_below;
  clmux::queue m_queue{[](const clmux::exception_list& errors) { std::rethrow_exception(*errors.begin()); }};
  clmux::kernel m_diffuse = clmux::build_source(m_queue.get_context(), source).get_kernel("diffuse");
  clmux::buffer<float> m_now{clmux::range{band_cells + 2 * columns}};
  clmux::buffer<float> m_next{m_now.get_range()};
};

/// `bands` is the plate without its first and last rows.
bool agrees_with_host(const std::vector<float>& bands, long steps) {
  const std::size_t rows = bands.size() / columns;
  std::vector<float> now = initial_rows(0, rows + 2);
  std::vector<float> next = now;
  for (long step = 0; step < steps; ++step, now.swap(next)) {
    for (std::size_t row = 1; row <= rows; ++row) {
      for (std::size_t i = row * columns + 1; i < (row + 1) * columns - 1; ++i)
        next[i] = now[i] + rate * (now[i - 1] + now[i + 1] + now[i - columns] + now[i + columns] - 4 * now[i]);
    }
  }
  return std::equal(bands.begin(), bands.end(), now.begin() + columns,
                    [](float device, float host) { return std::abs(device - host) <= tolerance; });
}

long parse_steps(int argc, char** argv) {
  const std::string_view text = argc > 1 ? argv[1] : "200";
  long steps = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), steps).ptr;
  if (argc > 2 || end != text.data() + text.size() || steps < 1)
    throw std::invalid_argument{"the only argument is the number of steps, from 1"};
  return steps;
}

bool run(long wanted_steps) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  band mine{rank, ranks};
  long steps = 0;
  for (int stop = 0; steps < wanted_steps && stop == 0; ++steps) {
    mine.step();
    stop = told_to_stop;  // The signal reaches each rank at another moment, and all must stop at the same step.
    MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }

  std::vector<float> bands(rank == 0 ? static_cast<std::size_t>(ranks) * band_cells : 0);
  MPI_Gather(mine.read(1, band_rows).data(), band_cells, MPI_FLOAT, bands.data(), band_cells, MPI_FLOAT, 0,
             MPI_COMM_WORLD);
  if (rank != 0) return true;
  const bool right = agrees_with_host(bands, steps);
  std::cout << "ranks: " << ranks << ", steps: " << steps << ", result: " << (right ? "matches" : "DIFFERS from")
            << " the host's\n";
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGUSR1, [](int) { told_to_stop = 1; });
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);  // The library has threads, which make no MPI calls.
  bool right = false;
  try {
    right = run(parse_steps(argc, argv));
  } catch (const std::exception& error) {
    std::cerr << "clmux-heat: " + std::string{error.what()} + '\n';
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);  // The other ranks would wait for this one for ever.
  }
  MPI_Finalize();
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
