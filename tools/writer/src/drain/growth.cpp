#include "drain/growth.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <system_error>

#include "tensortap/rundir/attempt_files.h"

namespace tensortap::writer {
namespace {

using namespace std::chrono_literals;

constexpr auto shortest_measurement = 1s;
constexpr auto longest_measurement = 30min;
// A warning needs a rate that has lasted, and has already cost a share of the room.
constexpr auto measurement_for_warning = 10s;
constexpr double share_for_warning = 0.02;
constexpr std::chrono::duration<double> warning_horizon = 7 * 24h;

}  // namespace

void Growth::add_sample(detail::Clock::time_point time, std::uint64_t size, std::uint64_t room) {
  samples_.push_back({time, size});
  if (!first_) first_ = samples_.back();
  while (samples_.size() > 2 && time - samples_.front().time > longest_measurement) {
    samples_.pop_front();
  }
  room_ = room;
}

std::optional<double> Growth::bytes_per_second() const {
  if (samples_.empty()) return std::nullopt;
  const std::chrono::duration<double> time = samples_.back().time - samples_.front().time;
  if (time < shortest_measurement) return std::nullopt;
  const std::uint64_t before = std::min(samples_.front().size, samples_.back().size);
  return static_cast<double>(samples_.back().size - before) / time.count();
}

std::optional<std::uint64_t> Growth::room() const {
  return samples_.empty() ? std::nullopt : std::optional(room_);
}

std::string Growth::warning(int ranks) const {
  if (!first_ || samples_.back().time - first_->time < measurement_for_warning) return "";
  const double rate = bytes_per_second().value_or(0) * ranks;
  const double grown =
      (static_cast<double>(samples_.back().size) - static_cast<double>(first_->size)) * ranks;
  const auto room = static_cast<double>(room_);
  if (grown < share_for_warning * room || rate * warning_horizon.count() <= room) return "";
  return fmt::format(
      "{} Whole tensors then stop being stored. Set store.max_size, capture less, or make room.",
      detail::describe_growth(rate, room / rate));
}

std::uint64_t size_on_disk(const std::filesystem::path& folder) {
  std::uint64_t size = 0;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(folder, gone), end; entry != end;
       entry.increment(gone)) {
    struct stat file{};
    if (::lstat(entry->path().c_str(), &file) == 0) {
      size += static_cast<std::uint64_t>(file.st_blocks) * 512;
    }
  }
  return size;
}

}  // namespace tensortap::writer
