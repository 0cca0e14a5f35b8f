#pragma once

#include <filesystem>
#include <memory>

#include "tensortap/storage/name_index.h"
#include "tensortap/storage/segment.h"

// The `.idx` file beside a sealed segment that is not compacted: one of whole tensors, or any of
// format 1.
namespace tensortap::detail {

/// For whole tensors. Does nothing for a segment that is small or damaged.
void write_index_file(const Segment& segment);

/// Null if it is missing, damaged or another segment's.
std::shared_ptr<NameIndex::Source> open_index_file(const std::filesystem::path& attempt,
                                                   const LedgerEntry& entry);

}  // namespace tensortap::detail
