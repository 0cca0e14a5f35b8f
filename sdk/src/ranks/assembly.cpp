#include "ranks/assembly.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "query/record_loading.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

using Slices = std::span<const Shard::Stretches>;
using Extents = std::span<const std::int64_t>;

std::uint64_t elements_in(Extents shape) { return TensorView{.shape = shape}.element_count(); }

std::vector<std::int64_t> extents_of(Slices slices) {
  std::vector<std::int64_t> extents;
  for (const Shard::Stretches& stretches : slices) {
    std::int64_t& extent = extents.emplace_back();
    for (const auto& [start, stop] : stretches) extent += stop - start;
  }
  return extents;
}

/// Where a record's elements go: into a block of the whole, from its element `first` on.
struct Destination {
  Slices block;
  std::int64_t first = 0;
};

/// Nothing if the shard's place is not known, or does not fit the record's shape.
std::optional<Destination> destination_of(const Record& record, const Shard& shard) {
  if (const auto& flat = shard.flat) {
    const bool fits = record.shape == std::vector{flat->stop - flat->start} &&
                      std::cmp_less_equal(flat->stop, elements_in(extents_of(flat->block)));
    return fits ? std::optional(Destination{flat->block, flat->start}) : std::nullopt;
  }
  if (!shard.slices) return std::nullopt;
  const auto extents = extents_of(*shard.slices);
  const bool fits = extents == record.shape || (record.bytes.empty() && elements_in(extents) == 0);
  return fits ? std::optional(Destination{*shard.slices}) : std::nullopt;
}

/// Bytes that are handed out in order, after a gap.
struct ByteFeed {
  std::size_t gap = 0;
  std::span<const std::byte> left;

  void fill(std::span<std::byte> to) {
    const std::size_t skipped = std::min(gap, to.size());
    const std::size_t count = std::min(to.size() - skipped, left.size());
    std::ranges::copy(left.first(count), to.subspan(skipped).begin());
    gap -= skipped;
    left = left.subspan(count);
  }
};

/// `slices` cover the leading dimensions of `to`, and the rest are whole.
void scatter(ByteFeed& from, std::span<std::byte> to, Slices slices, Extents shape) {
  if (slices.empty()) return from.fill(to);
  const std::size_t stride = to.size() / static_cast<std::size_t>(shape[0]);
  for (const auto& [start, stop] : slices[0]) {
    const auto stretch = to.subspan(static_cast<std::size_t>(start) * stride,
                                    static_cast<std::size_t>(stop - start) * stride);
    if (slices.size() == 1) {
      from.fill(stretch);
      continue;
    }
    for (std::size_t offset = 0; offset < stretch.size(); offset += stride) {
      scatter(from, stretch.subspan(offset, stride), slices.subspan(1), shape.subspan(1));
    }
  }
}

void copy_into(Record& whole, const Record& part, Destination to) {
  if (part.bytes.empty()) return;
  const auto extents = extents_of(to.block);
  std::size_t cut = extents.size();
  while (cut > 0 && extents[cut - 1] == whole.shape[cut - 1]) --cut;
  ByteFeed from{.gap = static_cast<std::size_t>(to.first) * element_size(part.dtype),
                .left = part.bytes};
  scatter(from, whole.bytes, to.block.first(cut), whole.shape);
}

Record filled_like(Record record, Extents shape, std::byte value) {
  Payload payload = allocate_payload(elements_in(shape) * element_size(record.dtype));
  std::ranges::fill(payload.bytes, value);
  record.shape.assign(shape.begin(), shape.end());
  record.bytes = payload.bytes;
  record.owner = std::move(payload.owner);
  return record;
}

[[noreturn]] void cannot_assemble(const Record& record, std::string_view why) {
  throw Error(fmt::format("{} at step {} cannot be reassembled: {}. Name one rank.",
                          printable(record.name), record.step, why));
}

}  // namespace

void Assembly::add(const Record& record, const Shard& shard) {
  if (record.sparse) cannot_assemble(record, "its shards are sparse");
  const std::optional<Destination> destination = destination_of(record, shard);
  if (!destination) {
    cannot_assemble(
        record, fmt::format("the placements do not tell where rank {}'s {} lies in {}", record.rank,
                            format_shape(record.shape), format_shape(shard.shape)));
  }
  if (!whole_.owner) whole_ = filled_like(record, shard.shape, std::byte{0});
  if (shard.shape != whole_.shape || record.dtype != whole_.dtype) {
    cannot_assemble(record,
                    fmt::format("rank {} takes it for {} {}, and rank {} for {} {}", whole_.rank,
                                to_string(whole_.dtype), format_shape(whole_.shape), record.rank,
                                to_string(record.dtype), format_shape(shard.shape)));
  }
  copy_into(whole_, record, *destination);
  filled_ += elements_in(record.shape);
  whole_.lossy = whole_.lossy || record.lossy;
  if (!record.mask) return;
  // A shard with no mask was stored whole.
  if (!mask_)
    mask_ = std::make_shared<Record>(filled_like(*record.mask, shard.shape, std::byte{1}));
  copy_into(*mask_, *record.mask, *destination);
}

Record Assembly::finish() {
  if (filled_ != elements_in(whole_.shape)) cannot_assemble(whole_, "its shards do not fill it");
  whole_.mask = std::move(mask_);
  return std::move(whole_);
}

}  // namespace tensortap::detail
