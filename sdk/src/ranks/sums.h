#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "ranks/assembly.h"
#include "ranks/whole.h"
#include "tensortap/record.h"
#include "tensortap/storage/name_index.h"

// How the ranks' portions of one call add up, for Whole.
namespace tensortap::detail {

/// Statistics, numbers and norms.
class PointSum {
 public:
  using Value = Point;
  static bool agree(const Point& a, const Point& b, double tolerance);

  void add(const Portion<Point>& portion);
  void add_norm(const Point& norm);
  [[nodiscard]] const Point& point() const noexcept { return point_; }
  [[nodiscard]] bool is_norm() const noexcept { return norm_; }
  /// Whether ranks have each given a number of their own.
  [[nodiscard]] bool has_several_numbers() const noexcept { return several_ && numbers_; }

 private:
  Point point_;
  std::optional<std::int64_t> tensor_;
  bool norm_ = false;
  bool several_ = false;
  bool numbers_ = true;
};

/// Records of any kind.
class RecordSum {
 public:
  using Value = Record;
  static bool agree(const Record& a, const Record& b, double tolerance);

  /// Throws BadValueError for tensors that are different data.
  void add(Portion<Record> portion);
  /// With the other members of the first portion.
  Record finish();

 private:
  std::optional<Record> first_;
  std::int64_t tensor_ = 0;
  std::optional<Assembly> assembly_;
  SummaryArray summary_;
  std::map<std::int64_t, SummaryArray> sharded_;  // by tensor
};

}  // namespace tensortap::detail
