#include "query/record_loading.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "history/step_lookup.h"

namespace tensortap::detail {
namespace {

/// `unit` times every extent, or nothing if that overflows.
std::optional<std::uint64_t> product(std::uint64_t unit, std::span<const std::int64_t> extents) {
  if (std::ranges::find(extents, 0) != extents.end()) return 0;
  for (const std::int64_t extent : extents) {
    if (__builtin_mul_overflow(unit, static_cast<std::uint64_t>(extent), &unit)) return {};
  }
  return unit;
}

/// Moves the values to the front, where they are aligned. False if the bytes are malformed.
bool unpack_sparse(Record& record) {
  std::array<std::int64_t, 2> head{};
  if (record.bytes.size() < sizeof head) return false;
  std::memcpy(head.data(), record.bytes.data(), sizeof head);
  const auto dimensions = static_cast<std::size_t>(head[0]);
  const auto entries = static_cast<std::size_t>(head[1]);
  if (dimensions > record.shape.size() || head[1] < 0) return false;
  const auto rest = record.bytes.subspan(sizeof head);
  const auto index_size = product(sizeof(std::int64_t), head);
  auto value_size =
      product(element_size(record.dtype), std::span(record.shape).subspan(dimensions));
  if (value_size) value_size = product(*value_size, std::span(head).subspan(1));
  if (!index_size || *index_size > rest.size() || value_size != rest.size() - *index_size) {
    return false;
  }

  Record::Sparse sparse{head[0], std::vector<std::int64_t>(dimensions * entries)};
  std::ranges::copy(rest.first(*index_size),
                    std::as_writable_bytes(std::span(sparse.indices)).begin());
  for (std::size_t i = 0; i < sparse.indices.size(); ++i) {
    if (sparse.indices[i] < 0 || sparse.indices[i] >= record.shape[i / entries]) return false;
  }
  const auto values = rest.subspan(*index_size);
  std::ranges::copy(values, record.bytes.begin());
  record.bytes = record.bytes.first(values.size());
  record.sparse = std::move(sparse);
  return true;
}

/// Nothing if the attributes name no mask, or the attempt does not have it.
std::optional<Record> load_mask(AttemptView& view, const FoundRow& found) {
  const auto attributes = nlohmann::json::parse(
      found.segment->texts().text(found.row.attributes).value_or(""), nullptr, false);
  try {
    const nlohmann::json& place = attributes.at("mask");
    const std::string name = place.at("name");
    const std::string mode = place.at("mode");
    const std::int64_t step = place.at("step");
    const auto row = find_latest(view, Kind::tensor,
                                 {.name = name,
                                  .mode = mode,
                                  .call = place.at("call").get<std::uint32_t>(),
                                  .steps = {step, step}});
    return row && row->row.layout == Layout::dense ? load_record(view, *row) : std::nullopt;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

/// Spreads the values over the mask's elements. False if they do not fit it.
bool unpack_masked(std::optional<Record> mask, Record& record) {
  if (!mask || mask->dtype != DType::boolean || mask->shape != record.shape) return false;
  const std::size_t size = element_size(record.dtype);
  const auto chosen =
      std::ranges::count_if(mask->bytes, [](std::byte bit) { return bit != std::byte{}; });
  if (static_cast<std::size_t>(chosen) * size != record.bytes.size()) return false;
  Payload dense = allocate_payload(mask->bytes.size() * size);
  std::ranges::fill(dense.bytes, std::byte{});
  const std::byte* next = record.bytes.data();
  for (std::size_t index = 0; index < mask->bytes.size(); ++index) {
    if (mask->bytes[index] == std::byte{}) continue;
    std::memcpy(&dense.bytes[index * size], next, size);
    next += size;
  }
  record.bytes = dense.bytes;
  record.owner = std::move(dense.owner);
  record.mask = std::make_shared<const Record>(*std::move(mask));
  record.lossy = true;
  return true;
}

/// Gives the bytes their meaning. False if they do not fit the shape.
bool apply_layout(AttemptView& view, const FoundRow& found, Record& record) {
  switch (found.row.layout) {
    case Layout::dense:
      return product(element_size(record.dtype), record.shape) == record.bytes.size();
    case Layout::sparse_coo:
      return unpack_sparse(record);
    case Layout::masked:
      return unpack_masked(load_mask(view, found), record);
  }
  return false;
}

[[noreturn]] void throw_misfit(const FoundRow& found) {
  found.segment->fault_at(found.row, found.number, "its bytes do not fit its shape or its mask")
      .raise();
}

}  // namespace

Record describe_record(const AttemptView& view, const FoundRow& found) {
  const Row& row = found.row;
  const SegmentTexts& texts = found.segment->texts();
  Record record;
  record.name = texts.text(row.name).value_or("");
  record.kind = kind_of(found.segment->series(), row);
  record.step = row.step;
  record.mode = texts.text(row.mode).value_or("");
  record.rank = view.id().rank;
  record.call = row.call;
  record.attempt = view.id().attempt;
  record.seq = row.seq;
  record.ns_since_epoch = row.ns_since_epoch;
  record.dtype = row.dtype;
  record.shape = *texts.shape(row.shape);
  record.attributes = texts.text(row.attributes).value_or("");
  if (record.kind == Kind::stats) record.stats = row.stats();
  return record;
}

std::optional<Record> load_record(AttemptView& view, const FoundRow& found) {
  Record record = describe_record(view, found);
  if (record.stats) return record;
  auto reader = PayloadReader::open(view, found);
  if (!reader) return std::nullopt;
  Payload payload = allocate_payload(reader->size());
  if (!reader->read(0, payload.bytes)) return std::nullopt;
  record.bytes = payload.bytes;
  record.owner = std::move(payload.owner);
  record.lossy = reader->lossy();
  if (record.kind != Kind::tensor) {
    decode_reduced(record);
  } else if (!apply_layout(view, found, record)) {
    throw_misfit(found);
  }
  return record;
}

std::optional<PayloadReader> open_dense(AttemptView& view, const FoundRow& found) {
  auto reader = PayloadReader::open(view, found);
  const auto& shape = *found.segment->texts().shape(found.row.shape);
  if (reader && product(element_size(found.row.dtype), shape) != reader->size())
    throw_misfit(found);
  return reader;
}

}  // namespace tensortap::detail
