#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensortap/error.h"
#include "tensortap/histogram.h"
#include "tensortap/kind.h"
#include "tensortap/stats.h"
#include "tensortap/summary_array.h"
#include "tensortap/tensor_view.h"

namespace tensortap {

/// One stored record, read whole and checked. Copies share its bytes.
struct Record {
  std::string name;
  Kind kind = Kind::tensor;
  std::int64_t step = 0;
  std::string mode;
  int rank = 0;
  std::uint32_t call = 0;
  int attempt = 0;
  std::uint64_t seq = 0;  ///< its place in that attempt's execution order
  std::int64_t ns_since_epoch = 0;
  DType dtype = DType::float32;  ///< of the tensor, whatever the kind; so is the shape
  std::vector<std::int64_t> shape;
  bool lossy = false;      ///< compression or a mask has changed the values
  std::string attributes;  ///< a JSON object, such as a shard's place, or empty

  std::optional<Stats> stats;           ///< for Kind::stats
  std::optional<Histogram> histogram;   ///< for Kind::histogram
  std::optional<SummaryArray> summary;  ///< for any other reducer that this release knows

  /// For Kind::tensor, the elements in row-major order, aligned to 64 bytes. A sparse tensor has
  /// only those at `sparse->indices`. For a histogram or a summary, its bytes as stored.
  std::span<std::byte> bytes;
  std::shared_ptr<void> owner;  ///< keeps `bytes` alive

  /// The coordinates of a sparse tensor's values, coalesced.
  struct Sparse {
    std::int64_t dimensions = 0;        ///< how many leading dimensions are sparse
    std::vector<std::int64_t> indices;  ///< [dimensions][number of entries]
  };
  std::optional<Sparse> sparse;

  /// For a gradient stored under `selective_grad`: the boolean tensor that is true where `bytes`
  /// has its values. The other elements are zero.
  std::shared_ptr<const Record> mask;

  /// A dense tensor, valid while this record is. Throws Error for any other record.
  [[nodiscard]] TensorView view() const;

  /// The elements. Throws Error unless this is a tensor of that type.
  template <Element T>
  [[nodiscard]] std::span<const T> values() const {
    if (kind != Kind::tensor || dtype != dtype_of<T>()) throw_not_a_tensor_of(dtype_of<T>());
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

 private:
  [[noreturn]] void throw_not_a_tensor_of(DType wanted) const;
};

}  // namespace tensortap
