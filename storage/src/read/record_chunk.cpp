#include "read/record_chunk.h"

#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <tuple>
#include <utility>

#include "format/file_io.h"

namespace tensortap::detail {
namespace {

/// The words that were inflated last. Queries by step, by name or in batches come back to the same
/// chunks many times. A chunk is known by its checksum, so nothing here ever goes out of date.
class WordCache {
 public:
  using Key = std::tuple<std::uint64_t, std::uint64_t, std::size_t>;  // checksum, rows, word
  using Column = std::shared_ptr<const WordColumn>;

  // Nobody waits for the lock, since a process may be forked while another thread holds it.
  Column find(const Key& key) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    const auto found = columns_.find(key);
    return found == columns_.end() ? nullptr : found->second;
  }

  void add(const Key& key, const Column& column) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || columns_.contains(key)) return;
    oldest_first_.emplace_back(key, cost_of(*column));
    bytes_ += cost_of(*column);
    columns_.emplace(key, column);
    for (; bytes_ > most_bytes; oldest_first_.pop_front()) {
      columns_.erase(oldest_first_.front().first);
      bytes_ -= oldest_first_.front().second;
    }
  }

 private:
  static constexpr std::size_t most_bytes = std::size_t{64} << 20U;  // two whole blocks

  static std::size_t cost_of(const WordColumn& column) {
    constexpr std::size_t bookkeeping = 256;
    return bookkeeping + (column.values.size() * sizeof(std::uint64_t));
  }

  std::mutex mutex_;
  std::map<Key, Column> columns_;
  std::deque<std::pair<Key, std::size_t>> oldest_first_;
  std::size_t bytes_ = 0;
};

WordCache& word_cache() {
  static auto* const cache = new WordCache;  // never destroyed: a thread may read during exit
  return *cache;
}

}  // namespace

RecordChunk::RecordChunk(const Fd& fd, const std::filesystem::path& path,
                         const Directory& directory, std::uint64_t number, bool shared)
    : fd_(fd),
      path_(path),
      directory_(directory),
      number_(number),
      size_(directory.of(Table::records).count_in(number)),
      word_count_(word_at(directory.of(Table::records).element_size)),
      shared_(shared) {}

bool RecordChunk::read_stored() {
  if (damaged_ || !stored_.empty()) return !damaged_;
  const StoredChunk& chunk = directory_.of(Table::records).chunks[number_];
  starts_.resize(word_count_ * sizeof(std::uint64_t));
  const auto starts = std::as_writable_bytes(std::span(starts_));
  read_at(fd_, path_, directory_.planes_offset + (number_ * starts.size()), starts);
  std::vector<std::byte> stored(chunk.size);
  read_at(fd_, path_, chunk.offset, stored);
  damaged_ = records_checksum(stored, starts) != chunk.checksum;
  stored_ = std::move(stored);
  return !damaged_;
}

std::shared_ptr<const WordColumn> RecordChunk::inflate_word(std::size_t word) const {
  const auto starts =
      std::span(starts_).subspan(word * sizeof(std::uint64_t), sizeof(std::uint64_t));
  std::uint64_t constant = 0;
  bool varies = false;
  for (std::size_t byte = 0; byte < starts.size(); ++byte) {
    if (starts[byte] < first_plane_offset) {
      constant |= std::uint64_t{starts[byte]} << (8 * byte);
    } else {
      varies = true;
    }
  }
  auto column = std::make_shared<WordColumn>();
  column->values.assign(varies ? records_per_chunk : 1, constant);
  column->mask = column->values.size() - 1;
  std::uint64_t* __restrict const values = column->values.data();
  std::array<std::uint8_t, records_per_chunk> plane{};
  for (std::size_t byte = 0; byte < starts.size(); ++byte) {
    if (starts[byte] < first_plane_offset) continue;
    const std::size_t offset = starts[byte] - first_plane_offset;
    if (offset > stored_.size() ||
        !inflate_plane(std::span(stored_).subspan(offset),
                       std::as_writable_bytes(std::span(plane)).first(size_))) {
      return nullptr;
    }
    // A fixed length, which -O2 vectorises.
    for (std::size_t i = 0; i < plane.size(); ++i)
      values[i] |= std::uint64_t{plane[i]} << (8 * byte);
  }
  return column;
}

const WordColumn* RecordChunk::word(std::size_t word) {
  auto& column = words_.at(word);
  if (column) return column.get();
  const WordCache::Key key{directory_.of(Table::records).chunks[number_].checksum, size_, word};
  if (shared_) column = word_cache().find(key);
  if (column || !read_stored()) return column.get();
  column = inflate_word(word);
  damaged_ = !column;
  if (column && shared_) word_cache().add(key, column);
  return column.get();
}

bool RecordChunk::inflate_rest() {
  for (std::size_t i = 0; i < word_count_; ++i) {
    if (word(i) == nullptr) return false;
  }
  stored_ = std::vector<std::byte>();
  complete_ = true;
  return true;
}

}  // namespace tensortap::detail
