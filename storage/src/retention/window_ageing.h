#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "tensortap/storage/attempt_writer.h"
#include "tensortap/storage/ledger.h"
#include "tensortap/storage/window.h"

namespace tensortap::detail {

/// Applies `rule` to the sealed window segments, and writes the ledger. What goes leaves no gap,
/// only an expired entry, by which readers know a record whose first fragments are gone.
void age_window(const std::filesystem::path& attempt, Ledger& ledger, const WindowRule& rule,
                const StoreOptions& options);

/// The size of the window segments that hold any record of `ranges`.
std::uint64_t window_bytes(const std::filesystem::path& attempt, const Ledger& ledger,
                           std::span<const SeqRange> ranges);

WindowExtent window_extent(const std::filesystem::path& attempt, const Ledger& ledger,
                           SeqRange range);

}  // namespace tensortap::detail
