#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensortap/rundir/attempt_files.h"
#include "tensortap/stats.h"
#include "tensortap/storage/attempt_writer.h"

namespace tensortap::testing {

/// What a test may say about a record beside its name, step and values.
struct RecordOptions {
  std::string mode = "train";
  std::uint32_t call = 0;
  bool replaces = false;
  detail::Encoding encoding = detail::Encoding::raw;
  std::string attributes{};
};

inline Stats stats_of(std::span<const float> values) {
  const auto size = static_cast<std::int64_t>(values.size());
  return compute_stats({.data = values.data(), .dtype = DType::float32, .shape = {&size, 1}});
}

/// `count` values that depend on `seed`.
inline std::vector<float> ramp(std::size_t count, std::int64_t seed) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(seed) + (static_cast<float>(i % 4099) / 8);
  }
  return values;
}

/// A running attempt that a test fills straight through the store, with no ring or writer process.
class StoredAttempt {
 public:
  explicit StoredAttempt(const std::filesystem::path& run, int rank = 0,
                         const detail::StoreOptions& options = {.min_free = 0})
      : options_(options), attempt_(start(run, rank)) {
    restart();
  }

  /// A piece with the next `seq` that owns what it points to until `commit`.
  detail::Piece piece(const std::string& name, std::int64_t step, std::span<const std::byte> bytes,
                      std::vector<std::int64_t> shape, const RecordOptions& options = {}) {
    return {.name = text(name),
            .mode = text(options.mode),
            .attributes = text(options.attributes),
            .shape = shapes_.emplace_back(std::move(shape)),
            .encoding = options.encoding,
            .replaces = options.replaces,
            .step = step,
            .call = options.call,
            .seq = seq_++,
            .ns_since_epoch = static_cast<std::int64_t>(seq_),
            .total_size = bytes.size(),
            .bytes = payloads_.emplace_back(bytes.begin(), bytes.end())};
  }
  detail::Piece tensor_piece(const std::string& name, std::int64_t step,
                             std::span<const float> values, const RecordOptions& options = {}) {
    detail::Piece result = piece(name, step, std::as_bytes(values),
                                 {static_cast<std::int64_t>(values.size())}, options);
    if (values.size() == 1) result.series = detail::Series::values;
    return result;
  }
  detail::Piece stats_piece(const std::string& name, std::int64_t step,
                            const std::vector<float>& values, const RecordOptions& options = {}) {
    const Stats stats = stats_of(values);
    detail::Piece result = piece(name, step, std::as_bytes(std::span(&stats, 1)),
                                 {static_cast<std::int64_t>(values.size())}, options);
    result.kind = Kind::stats;
    result.series = detail::Series::stats;
    return result;
  }
  static detail::Piece fragment(detail::Piece whole, std::size_t offset, std::size_t size) {
    whole.offset = offset;
    whole.bytes = whole.bytes.subspan(offset, size);
    return whole;
  }

  void append(const detail::Piece& piece) { writer_->append(position_++, piece); }
  void tensor(const std::string& name, std::int64_t step, const std::vector<float>& values,
              const RecordOptions& options = {}) {
    append(tensor_piece(name, step, values, options));
  }
  void stats(const std::string& name, std::int64_t step, const std::vector<float>& values,
             const RecordOptions& options = {}) {
    append(stats_piece(name, step, values, options));
  }

  void commit() {
    writer_->commit();
    payloads_.clear();
    shapes_.clear();
  }
  /// Replaces the store's writer, as after a kill.
  void restart() { writer_ = std::make_unique<detail::AttemptWriter>(folder(), options_); }
  /// Seals the segments, and ends the attempt in good order.
  void finish() {
    writer_->seal();
    RankStatus status;
    status.state = RunState::finished;
    status.attempted = status.stored = writer_->stored();
    detail::write_status(folder(), status);
    crash();
  }
  /// Ends the attempt as if its processes had been killed.
  void crash() { attempt_.lock.close(); }

  [[nodiscard]] const std::filesystem::path& folder() const { return attempt_.folder; }
  [[nodiscard]] detail::AttemptWriter& writer() const { return *writer_; }

 private:
  static detail::NewAttempt start(const std::filesystem::path& run, int rank) {
    detail::create_run(run);
    return detail::create_attempt(run, rank, detail::describe_this_process());
  }
  detail::Text text(const std::string& value) {
    if (value.empty()) return {};
    const auto found = ids_.try_emplace(value, static_cast<std::uint32_t>(ids_.size() + 1)).first;
    return {found->second, found->first};
  }

  detail::StoreOptions options_;
  detail::NewAttempt attempt_;
  std::unique_ptr<detail::AttemptWriter> writer_;
  std::map<std::string, std::uint32_t> ids_;
  std::deque<std::vector<std::byte>> payloads_;
  std::deque<std::vector<std::int64_t>> shapes_;
  std::uint64_t position_ = 0;
  std::uint64_t seq_ = 0;
};

}  // namespace tensortap::testing
