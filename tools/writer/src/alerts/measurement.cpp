#include "alerts/measurement.h"

#include <cstring>
#include <utility>

#include "tensortap/core/health/finiteness.h"
#include "tensortap/core/reducer.h"
#include "tensortap/core/tensor_copy.h"

namespace tensortap::writer {
namespace {

using namespace detail;

/// More would slow a writer that stores tensors as fast as the disk takes them.
constexpr std::size_t largest_logged_bytes = std::size_t{256} << 10U;

}  // namespace

bool Measurement::describes_tensor() const noexcept {
  return !summary || summary->kind == axis_stats_reducer.kind;
}

std::optional<Measurement> measure(const Piece& piece) {
  if (piece.bytes.size() != piece.total_size) return std::nullopt;
  Measurement measured{piece};
  if (piece.kind == Kind::stats) {
    std::memcpy(&measured.stats, piece.bytes.data(), sizeof(Stats));
    return measured;
  }
  if (is_summary(piece.kind)) {
    measured.stats =
        overall_stats(measured.summary.emplace(decode_summary(piece.kind, piece.bytes)));
    return measured;
  }
  const TensorView view{.data = piece.bytes.data(), .dtype = piece.dtype, .shape = piece.shape};
  if (piece.kind != Kind::tensor || piece.layout != Layout::dense ||
      view.byte_count() != piece.total_size) {
    return std::nullopt;
  }
  if (view.element_count() == 1) {
    double number = 0;
    widen(piece.dtype, piece.bytes.data(), {&number, 1});
    measured.stats = stats_of_number(number);
  } else if (piece.total_size <= largest_logged_bytes && piece.dtype >= DType::float16 &&
             is_logged(role_of(piece.name.text).family)) {
    measured.stats = compute_stats(view);
  } else {
    return std::nullopt;
  }
  return measured;
}

}  // namespace tensortap::writer
