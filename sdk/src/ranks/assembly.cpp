#include "ranks/assembly.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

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

/// `slices` cover the leading dimensions of `to`, and the rest are whole. Uses up `from`.
void scatter(const std::byte*& from, std::span<std::byte> to, Slices slices, Extents shape) {
  const std::size_t stride = to.size() / static_cast<std::size_t>(shape[0]);
  for (const auto& [start, stop] : slices[0]) {
    const auto stretch = to.subspan(static_cast<std::size_t>(start) * stride,
                                    static_cast<std::size_t>(stop - start) * stride);
    if (slices.size() == 1) {
      std::memcpy(stretch.data(), from, stretch.size());
      from += stretch.size();
      continue;
    }
    for (std::size_t offset = 0; offset < stretch.size(); offset += stride) {
      scatter(from, stretch.subspan(offset, stride), slices.subspan(1), shape.subspan(1));
    }
  }
}

void copy_into(Record& whole, const Record& part, Slices slices) {
  if (part.bytes.empty()) return;
  if (slices.empty()) return static_cast<void>(std::ranges::copy(part.bytes, whole.bytes.begin()));
  while (slices.size() > 1 && part.shape[slices.size() - 1] == whole.shape[slices.size() - 1]) {
    slices = slices.first(slices.size() - 1);
  }
  const std::byte* from = part.bytes.data();
  scatter(from, whole.bytes, slices, whole.shape);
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
  const auto extents = shard.slices ? extents_of(*shard.slices) : std::vector<std::int64_t>();
  const bool both_empty = record.bytes.empty() && elements_in(extents) == 0;
  if (!shard.slices || (extents != record.shape && !both_empty)) {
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
  copy_into(whole_, record, *shard.slices);
  filled_ += elements_in(extents);
  whole_.lossy = whole_.lossy || record.lossy;
  if (!record.mask) return;
  // A shard with no mask was stored whole.
  if (!mask_)
    mask_ = std::make_shared<Record>(filled_like(*record.mask, shard.shape, std::byte{1}));
  copy_into(*mask_, *record.mask, *shard.slices);
}

Record Assembly::finish() {
  if (filled_ != elements_in(whole_.shape)) cannot_assemble(whole_, "its shards do not fill it");
  whole_.mask = std::move(mask_);
  return std::move(whole_);
}

}  // namespace tensortap::detail
