#pragma once

#include <filesystem>

#include "tensortap/storage/ledger.h"

// What a writer finds in the folder that the ledger does not tell of.
namespace tensortap::detail {

/// Lists the segments that are newer than the ledger, as some may be after a power loss without
/// fsync. Returns whether there were any. Writes nothing.
bool adopt_unlisted(const std::filesystem::path& attempt, Ledger& ledger);

/// Removes drafts, and the segments that are no longer listed. Unless the ledger is `trusted`, an
/// unlisted segment may be a damaged one, and is kept.
void remove_leftovers(const std::filesystem::path& attempt, const Ledger& ledger, bool trusted);

}  // namespace tensortap::detail
