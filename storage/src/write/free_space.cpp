#include "write/free_space.h"

#include <fmt/format.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <utility>

#include "tensortap/core/file.h"
#include "tensortap/core/text.h"
#include "tensortap/storage/disk_room.h"
#include "tensortap/storage/segment_format.h"

namespace tensortap::detail {
namespace {

constexpr std::uint64_t largest_default = std::uint64_t{10} << 30U;
constexpr std::uint64_t most_kept_from_reducers = std::uint64_t{1} << 30U;
constexpr std::uint64_t bytes_between_looks = std::uint64_t{16} << 20U;
constexpr std::chrono::milliseconds time_between_looks{100};

struct Disk {
  std::uint64_t free = 0;
  std::uint64_t keep = 0;
};

Disk measure_disk(const std::filesystem::path& folder, std::optional<std::uint64_t> min_free) {
  struct statvfs disk{};
  if (::statvfs(folder.c_str(), &disk) != 0) throw_file_error("measure the disk of", folder);
  const std::uint64_t total = std::uint64_t{disk.f_blocks} * disk.f_frsize;
  if (total == 0) return {.free = UINT64_MAX};  // Some FUSE file systems report no size.
  return {.free = std::uint64_t{disk.f_bavail} * disk.f_frsize,
          .keep = min_free.value_or(std::min(total / 20, largest_default))};
}

}  // namespace

std::uint64_t room_above_min_free(const std::filesystem::path& folder,
                                  std::optional<std::uint64_t> min_free) {
  const auto [free, keep] = measure_disk(folder, min_free);
  return free - std::min(free, keep);
}

FreeSpace::FreeSpace(std::filesystem::path folder, std::optional<std::uint64_t> min_free)
    : folder_(std::move(folder)), min_free_(min_free) {}

void FreeSpace::forget_if_old() {
  if (std::chrono::steady_clock::now() - measured_ > time_between_looks) until_next_look_ = 0;
}

void FreeSpace::measure() {
  const Disk disk = measure_disk(folder_, min_free_);
  free_ = disk.free;
  keep_ = disk.keep;
  measured_ = std::chrono::steady_clock::now();
  until_next_look_ = bytes_between_looks;
  stopped_ = {};
  if (free_ > keep_ && free_ - keep_ > bytes_between_looks) warning_.clear();
}

bool FreeSpace::take(Series series, std::uint64_t bytes) {
  if (bytes > until_next_look_) measure();
  const bool whole = holds_bulk(series);
  const std::uint64_t floor = whole ? keep_ : std::min(keep_ / 2, most_kept_from_reducers);
  bool& stopped = stopped_[slot_of(series)];
  if (!stopped && series != Series::values && floor > 0 &&
      (free_ < floor || free_ - floor < bytes)) {
    stopped = true;
    warning_ = fmt::format(
        "the disk of {} has {} free, and store.min_free keeps {} of it, so {} are dropped. Logged "
        "numbers and alerts go on. Free some space, lower store.min_free or set store.max_size.",
        printable(folder_.native()), format_size(free_), format_size(keep_),
        whole ? "whole tensors" : "whole tensors and statistics");
  }
  if (stopped) return false;
  free_ -= std::min(free_, bytes);
  until_next_look_ -= std::min(until_next_look_, bytes);
  return true;
}

}  // namespace tensortap::detail
