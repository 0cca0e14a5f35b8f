#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

#include "compact/directory.h"
#include "format/file_io.h"

namespace tensortap::detail {

/// A file with no name that collects a part of a segment before its place is known.
struct Spool {
  Fd fd;
  std::filesystem::path path;  ///< of the segment, for messages
  std::uint64_t size = 0;

  explicit Spool(const std::filesystem::path& segment) : fd(scratch_file(segment)), path(segment) {}

  /// Returns where they lie.
  std::uint64_t append(std::span<const std::byte> bytes);
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// All from `from` on.
  void copy_to(const DraftFile& file, std::uint64_t offset, std::uint64_t from = 0) const;
};

/// Writes all of a compact segment but its user block and its commits. `directory` says where its
/// chunks lie in `chunks`, which ends with their planes.
Offsets write_compact_image(const DraftFile& file, const Locator& locator, Directory directory,
                            const Spool& chunks, const Spool& heap);

}  // namespace tensortap::detail
