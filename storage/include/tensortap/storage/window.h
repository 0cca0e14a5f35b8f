#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "tensortap/rundir/seq_range.h"
#include "tensortap/storage/segment_format.h"

// What the flight recorder asks of an attempt's window series.
namespace tensortap::detail {

/// Records below `floor` go, and so do the oldest past StoreOptions::window_size, unless they are
/// in `kept`.
struct WindowRule {
  std::uint64_t floor = 0;
  std::span<const SeqRange> kept{};
};

/// What the window has of a range of records.
struct WindowExtent {
  StepRange steps = StepRange::none();
  bool cut = false;  ///< some of them have been discarded
};

// For an attempt that has no writer.

/// The size of the window segments that hold any record of `ranges`.
std::uint64_t window_bytes(const std::filesystem::path& attempt, std::span<const SeqRange> ranges);
/// Discards all of its window that is not in `kept`.
void reduce_window(const std::filesystem::path& attempt, std::span<const SeqRange> kept);

}  // namespace tensortap::detail
