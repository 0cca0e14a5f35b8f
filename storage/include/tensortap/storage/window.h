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

/// The room that the windows of the rank's earlier attempts take.
std::uint64_t earlier_window_bytes(const std::filesystem::path& attempt);

}  // namespace tensortap::detail
