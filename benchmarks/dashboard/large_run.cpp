// Writes a run of made-up statistics straight through the store, for first_paint.py.
//
//   bench_large_run RUN NAMES STEPS
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "tensortap/rundir/attempt_files.h"
#include "tensortap/stats.h"
#include "tensortap/storage/attempt_writer.h"

namespace {

using namespace tensortap;
using namespace tensortap::detail;

void write_run(const char* run, std::uint32_t name_count, std::int64_t steps) {
  create_run(run);
  const NewAttempt attempt = create_attempt(run, 0, describe_this_process());
  AttemptWriter writer(attempt.folder, {});
  std::vector<std::string> names;
  names.reserve(name_count);
  for (std::uint32_t i = 0; i < name_count; ++i) names.push_back("act/layer." + std::to_string(i));

  std::minstd_rand random(1);
  std::uniform_real_distribution<double> noise(0.9, 1.1);
  std::vector<Stats> of_step(name_count);
  constexpr std::int64_t count = 4096;
  Piece piece{.mode = {1, "train"}, .kind = Kind::stats, .series = Series::stats};
  piece.shape = {&count, 1};
  piece.total_size = sizeof(Stats);
  for (piece.step = 0; piece.step < steps; ++piece.step) {
    const double drift = 1 + (static_cast<double>(piece.step) / static_cast<double>(steps));
    for (std::uint32_t i = 0; i < name_count; ++i, ++piece.seq) {
      // One name spikes for one step, which the first paint has to show.
      const bool spikes = i == name_count / 2 && piece.step == steps * 2 / 3;
      const double size = noise(random) * drift * (1 + (i % 100)) * (spikes ? 1e6 : 1);
      of_step[i] = {.count = count, .min = -3 * size, .max = 4 * size, .mean = 0, .std = size};
      piece.name = {i + 2, names[i]};
      piece.bytes = std::as_bytes(std::span(&of_step[i], 1));
      writer.append(piece.seq, piece);
    }
    writer.commit();
  }
  writer.seal();
  RankStatus status;
  status.state = RunState::finished;
  status.attempted = status.stored = writer.stored();
  status.step = steps - 1;
  write_status(attempt.folder, status);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::invalid_argument("usage: bench_large_run RUN NAMES STEPS");
    write_run(argv[1], static_cast<std::uint32_t>(std::stoul(argv[2])), std::stoll(argv[3]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
