#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "codecs/deflate.h"
#include "compact/directory.h"

namespace tensortap::detail {

/// One word of each row of a chunk.
struct WordColumn {
  std::vector<std::uint64_t> values;  ///< only one, if all are equal
  std::size_t mask = 0;

  std::uint64_t operator[](std::size_t row) const noexcept { return values[row & mask]; }
};

/// A chunk of a compact segment's records. It inflates only the words that are asked for.
class RecordChunk {
 public:
  /// `shared` says that only a part of it is wanted, so that the next query may want another. Its
  /// words then go through a cache of the process. The references must outlive it.
  RecordChunk(const Fd& fd, const std::filesystem::path& path, const Directory& directory,
              std::uint64_t number, bool shared);

  [[nodiscard]] std::uint64_t number() const noexcept { return number_; }
  [[nodiscard]] std::uint64_t first_place() const noexcept { return number_ * records_per_chunk; }
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }

  /// Null if the chunk is damaged. Valid as long as this object.
  const WordColumn* word(std::size_t word);
  /// Makes ready every word, for `row`. False if the chunk is damaged.
  bool inflate_all() { return complete_ || inflate_rest(); }
  [[nodiscard]] RowWords row(std::size_t index) const noexcept {
    RowWords row{};
    for (std::size_t i = 0; i < word_count_; ++i) row[i] = (*words_[i])[index];
    return row;
  }
  /// Whether its bytes in the file pass their checksum.
  bool read_stored();

 private:
  bool inflate_rest();
  [[nodiscard]] std::shared_ptr<const WordColumn> inflate_word(std::size_t word) const;

  const Fd& fd_;
  const std::filesystem::path& path_;
  const Directory& directory_;
  std::uint64_t number_;
  std::uint64_t size_;
  std::size_t word_count_;
  bool shared_;
  bool damaged_ = false;
  bool complete_ = false;
  std::vector<PlaneStart> starts_;
  std::vector<std::byte> stored_;
  std::array<std::shared_ptr<const WordColumn>, words_per_row> words_;
};

}  // namespace tensortap::detail
