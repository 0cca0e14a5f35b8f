#include "query/record_reduction.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "query/record_loading.h"
#include "tensortap/core/reduce.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

/// The elements that were stored, in a row.
class StoredValues {
 public:
  explicit StoredValues(const Record& tensor) : dtype_(tensor.dtype), bytes_(tensor.bytes) {
    const std::size_t size = element_size(dtype_);
    if (tensor.mask) {
      for (std::size_t index = 0; index < tensor.mask->bytes.size(); ++index) {
        if (tensor.mask->bytes[index] == std::byte{}) continue;
        std::ranges::copy(bytes_.subspan(index * size, size), std::back_inserter(chosen_));
      }
      bytes_ = chosen_;
    }
    count_ = static_cast<std::int64_t>(bytes_.size() / size);
  }

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] TensorView view() const { return {bytes_.data(), dtype_, {&count_, 1}}; }

 private:
  DType dtype_;
  std::span<const std::byte> bytes_;
  std::vector<std::byte> chosen_;
  std::int64_t count_ = 0;
};

std::uint64_t implied_zeros(const Record& tensor, std::int64_t stored) {
  if (!tensor.sparse) return 0;
  const std::uint64_t values_per_element = tensor.dtype == DType::float4_e2m1fn_x2 ? 2 : 1;
  const std::uint64_t elements = TensorView{.shape = tensor.shape}.element_count();
  return (elements - std::min(elements, static_cast<std::uint64_t>(stored))) * values_per_element;
}

void set_bytes(Record& record, std::span<const std::byte> bytes) {
  Payload payload = allocate_payload(bytes.size());
  std::ranges::copy(bytes, payload.bytes.begin());
  record.bytes = payload.bytes;
  record.owner = std::move(payload.owner);
}

}  // namespace

Stats stats_of(const Record& tensor) {
  const StoredValues values(tensor);
  Stats stats = compute_stats(values.view());
  if (const std::uint64_t zeros = implied_zeros(tensor, values.count()))
    stats.merge(stats_of_zeros(zeros));
  return stats;
}

Record reduce_record(Record record, Kind kind, const Share* share) {
  const Reducer* reducer = find_reducer(kind);
  if (record.kind != Kind::tensor || reducer == nullptr) return record;
  if (reducer->needs_row_major && (record.sparse || record.lossy)) {
    throw Error(fmt::format(
        "{} at step {} was stored sparse or with a loss, so its {} cannot be worked out. Record "
        "that with a listener of its own.",
        printable(record.name), record.step, reducer->name));
  }
  const StoredValues values(record);
  const ShardPlace place =
      share != nullptr && share->shard ? place_of(*share->shard) : ShardPlace();
  std::vector<std::byte> payload;
  const ReduceJob job{.reducer = reducer, .payload = &payload};
  reduce({.tensor = reducer->needs_row_major ? record.view() : values.view(),
          .more_zeros = implied_zeros(record, values.count()),
          .place = place.slices.empty() ? nullptr : &place},
         {&job, 1});
  record.kind = kind;
  record.sparse.reset();
  record.mask.reset();
  set_bytes(record, payload);
  decode_reduced(record);
  return record;
}

ShardPlace place_of(const Shard& shard) {
  return {shard.shape, shard.slices.value_or(std::vector<Shard::Stretches>())};
}

bool is_norm(const Record& record, const Share& share) noexcept {
  return !share.norm.empty() && record.kind == Kind::tensor && record.dtype == DType::float64 &&
         record.bytes.size() == sizeof(double);
}

void set_number(Record& norm, double number) {
  norm.dtype = DType::float64;
  set_bytes(norm, std::as_bytes(std::span(&number, 1)));
}

void set_histogram(Record& record, const BinCounts& bins) {
  std::vector<std::byte> payload;
  bins.encode(payload);
  set_bytes(record, payload);
  record.histogram = bins.histogram();
}

void set_summary(Record& record, SummaryArray summary) {
  std::vector<std::byte> payload;
  encode_summary(summary, payload);
  set_bytes(record, payload);
  record.summary = std::move(summary);
}

void decode_reduced(Record& record) {
  if (record.kind == Kind::histogram) {
    BinCounts bins;
    bins.add_encoded(record.bytes);
    record.histogram = bins.histogram();
  } else if (is_summary(record.kind) && find_reducer(record.kind) != nullptr) {
    record.summary = decode_summary(record.kind, record.bytes);
  }
}

}  // namespace tensortap::detail
