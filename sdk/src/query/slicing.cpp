#include "query/slicing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "query/record_loading.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

IndexedView part_of(const Record& record, const BasicIndex& index) {
  try {
    if (record.kind != Kind::tensor) throw BadValueError("it is no tensor");
    if (record.sparse) throw BadValueError("it is sparse, so load it whole");
    return index.apply({.data = record.bytes.data(), .dtype = record.dtype, .shape = record.shape});
  } catch (const BadValueError& error) {
    throw BadValueError(fmt::format("`index` does not fit {} at step {}: {}.",
                                    printable(record.name), record.step, error.what()));
  }
}

void set_elements(Record& record, std::vector<std::int64_t> shape, Payload payload) {
  record.shape = std::move(shape);
  record.bytes = payload.bytes;
  record.owner = std::move(payload.owner);
  record.attributes.clear();  // which may say where the whole lies
}

void copy_elements(Record& record, const IndexedView& part) {
  Payload payload = allocate_payload(part.view().byte_count());
  copy_row_major(part.view(), 0, payload.bytes);
  set_elements(record, part.shape, std::move(payload));
}

/// Reads a part whose strides are not negative, and so whose elements lie in the file's order.
bool gather(PayloadReader& reader, const IndexedView& part, std::span<std::byte> out) {
  const auto size = static_cast<std::int64_t>(element_size(part.dtype));
  std::size_t outer = part.shape.size();
  std::int64_t run = 1;  // elements that lie side by side
  while (outer > 0 && (part.shape[outer - 1] == 1 || part.strides[outer - 1] == run)) {
    run *= part.shape[--outer];
  }
  const auto run_bytes = static_cast<std::size_t>(run * size);
  std::vector<std::int64_t> position(outer);
  for (std::int64_t offset = part.offset; !out.empty(); out = out.subspan(run_bytes)) {
    if (!reader.read(static_cast<std::uint64_t>(offset * size), out.first(run_bytes))) return false;
    for (std::size_t dim = outer; dim-- > 0;) {
      offset += part.strides[dim];
      if (++position[dim] < part.shape[dim]) break;
      offset -= part.strides[dim] * std::exchange(position[dim], 0);
    }
  }
  return true;
}

}  // namespace

BasicIndex parse_index(std::string_view text) {
  try {
    return BasicIndex(text);
  } catch (const BadValueError& error) {
    throw BadValueError(fmt::format("index is '{}', in which {}.", printable(text), error.what()));
  }
}

Record slice_record(Record record, const BasicIndex& index) {
  if (index.empty()) return record;
  copy_elements(record, part_of(record, index));
  if (record.mask) {
    Record mask = *record.mask;
    copy_elements(mask, part_of(mask, index));
    record.mask = std::make_shared<const Record>(std::move(mask));
  }
  return record;
}

std::optional<Record> load_slice(AttemptView& view, const FoundRow& found,
                                 const BasicIndex& index) {
  if (index.empty() || !holds_kind(found.segment->series(), Kind::tensor) ||
      found.row.layout != Layout::dense || found.row.slice().start == 0) {
    std::optional<Record> whole = load_record(view, found);
    return whole ? std::optional(slice_record(*std::move(whole), index)) : std::nullopt;
  }
  Record record = describe_record(view, found);
  IndexedView forwards = part_of(record, index);
  std::string flips;  // the index that turns the reversed dimensions round again
  for (std::size_t dim = 0; dim < forwards.shape.size(); ++dim) {
    std::int64_t& stride = forwards.strides[dim];
    flips += stride < 0 ? "::-1," : ":,";
    if (stride >= 0) continue;
    forwards.offset += stride * (forwards.shape[dim] - 1);
    stride = -stride;
  }
  auto reader = open_dense(view, found);
  Payload payload = allocate_payload(forwards.view().byte_count());
  if (!reader || !gather(*reader, forwards, payload.bytes)) return std::nullopt;
  set_elements(record, forwards.shape, std::move(payload));
  record.lossy = reader->lossy();
  return flips.find('-') == std::string::npos
             ? record
             : slice_record(std::move(record), BasicIndex(flips + "..."));
}

}  // namespace tensortap::detail
