#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

#include "tensortap/storage/attempt_writer.h"
#include "tensortap/storage/ledger.h"
#include "write/segment_sizing.h"

namespace tensortap::detail {

/// The part of store.max_size that this attempt's rank may fill. Ranks share it equally, so that
/// no writer has to look into another's folder.
std::optional<std::uint64_t> rank_share(const std::filesystem::path& attempt,
                                        const StoreOptions& options);

/// Expires tensors, then thins statistics and histograms, in this attempt and in its rank's
/// earlier ones, until the rank fits its share or nothing more may go. Writes the ledgers.
void keep_within_share(const std::filesystem::path& attempt, Ledger& ledger,
                       const StoreOptions& options);

/// Deletes the sealed segment at `place`, whose records become gaps unless `reason` is null.
void expire_segment(const std::filesystem::path& attempt, Ledger& ledger, Series series,
                    std::size_t place, const char* reason, bool fsync);

}  // namespace tensortap::detail
