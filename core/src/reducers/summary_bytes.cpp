// A SummaryArray as a record's payload.

#include <fmt/format.h>

#include <cstring>

#include "tensortap/core/device_results.h"
#include "tensortap/core/payload.h"
#include "tensortap/core/reducer.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

/// After it come int64 dims[rank], int64 shape[rank], float64 [doubles][cells] and
/// float32 [singles][cells]. Columns compress better than cells would.
struct SummaryHead {
  std::uint16_t version = 1;
  std::uint16_t rank = 0;
  std::uint16_t doubles = 0;
  std::uint16_t singles = 0;

  bool operator==(const SummaryHead&) const = default;

  [[nodiscard]] std::size_t prefix_bytes() const {
    return sizeof(SummaryHead) + (2 * sizeof(std::int64_t) * rank);
  }
  [[nodiscard]] std::size_t cell_bytes() const {
    return (doubles * sizeof(double)) + (singles * sizeof(float));
  }
};

SummaryHead head_for(const Reducer& reducer, std::size_t rank) {
  return {
      .rank = static_cast<std::uint16_t>(rank),
      .doubles = static_cast<std::uint16_t>(reducer.empty_cell.size() - reducer.single_precision),
      .singles = static_cast<std::uint16_t>(reducer.single_precision)};
}

template <typename T>
void put_number(T number, std::byte*& out) {
  std::memcpy(out, &number, sizeof number);
  out += sizeof number;
}

template <typename T>
T take_number(const std::byte*& in) {
  T number;
  std::memcpy(&number, in, sizeof number);
  in += sizeof number;
  return number;
}

[[noreturn]] void throw_unreadable(Kind kind, std::string_view cause) {
  throw DamageError(fmt::format("a record of kind {} ({}) cannot be read: {}",
                                static_cast<int>(kind), to_string(kind), cause));
}

}  // namespace

std::size_t encoded_size(const Reducer& reducer, std::size_t rank, std::size_t cells) {
  const SummaryHead head = head_for(reducer, rank);
  return head.prefix_bytes() + (head.cell_bytes() * cells);
}

void encode_summary(const SummaryArray& summary, std::vector<std::byte>& payload) {
  const SummaryHead head = head_for(*find_reducer(summary.kind), summary.dims.size());
  payload.resize(head.prefix_bytes() + (head.cell_bytes() * summary.cell_count()));
  std::byte* out = payload.data();
  put_number(head, out);
  for (const std::int64_t dim : summary.dims) put_number(dim, out);
  for (const std::int64_t extent : summary.shape) put_number(extent, out);
  const std::span<const double> numbers = summary.numbers;
  const std::size_t width = summary.width;
  for (std::size_t column = 0; column < head.doubles; ++column) {
    for (std::size_t i = column; i < numbers.size(); i += width) put_number(numbers[i], out);
  }
  for (std::size_t column = head.doubles; column < width; ++column) {
    for (std::size_t i = column; i < numbers.size(); i += width) {
      put_number(static_cast<float>(numbers[i]), out);
    }
  }
}

SummaryArray decode_summary(Kind kind, std::span<const std::byte> payload) {
  constexpr std::string_view too_new = "a newer tensortap may have written it, so upgrade";
  const Reducer* reducer = find_reducer(kind);
  if (reducer == nullptr || !is_summary(kind)) throw_unreadable(kind, too_new);
  if (payload.size() < sizeof(SummaryHead)) throw_unreadable(kind, "it is cut short");
  const std::byte* in = payload.data();
  const auto head = take_number<SummaryHead>(in);
  if (head != head_for(*reducer, head.rank)) throw_unreadable(kind, too_new);
  if (payload.size() < head.prefix_bytes()) throw_unreadable(kind, "it is cut short");

  std::vector<std::int64_t> dims(head.rank);
  std::vector<std::int64_t> shape(head.rank);
  bool sound = head.rank <= max_dimensions;
  for (std::int64_t& dim : dims) {
    dim = take_number<std::int64_t>(in);
    sound = sound && static_cast<std::uint64_t>(dim) < max_dimensions;
  }
  std::size_t bytes = head.cell_bytes();
  for (std::int64_t& extent : shape) {
    extent = take_number<std::int64_t>(in);
    sound = sound && extent >= 0 && !__builtin_mul_overflow(bytes, extent, &bytes);
  }
  if (!sound || bytes != payload.size() - head.prefix_bytes()) {
    throw_unreadable(kind, "its shape does not fit its size");
  }

  SummaryArray summary = empty_summary(*reducer, dims, shape);
  for (std::size_t column = 0; column < summary.width; ++column) {
    for (std::size_t i = column; i < summary.numbers.size(); i += summary.width) {
      summary.numbers[i] = column < head.doubles ? take_number<double>(in) : take_number<float>(in);
    }
  }
  return summary;
}

}  // namespace tensortap::detail
