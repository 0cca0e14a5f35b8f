#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "tensortap/core/payload.h"
#include "tensortap/reader.h"

// For analyses that go through many names at once.
namespace tensortap::detail {

class AttemptView;
class History;
struct FoundRow;

/// One record without its payload. It and its views hold only during the visit.
struct ScannedRecord {
  std::string_view name;
  std::uint32_t name_id = 0;  ///< small, and stands for `name` throughout this rank's attempt
  std::string_view mode;
  std::string_view attributes;  ///< a JSON object, or empty
  Kind kind = Kind::tensor;
  Series series = Series::tensors;
  Layout layout = Layout::dense;
  DType dtype = DType::float32;
  std::span<const std::int64_t> shape;
  std::int64_t step = 0;
  std::uint32_t call = 0;
  int rank = 0;
  int attempt = 0;
  std::uint64_t seq = 0;
  std::int64_t ns_since_epoch = 0;
  bool lossy = false;
  bool superseded = false;      ///< a later attempt has taken over this step of its name
  std::optional<Stats> stats;   ///< for Kind::stats
  std::optional<double> value;  ///< for a tensor of one element

  /// Reads the payload too. Nothing if it has just expired.
  [[nodiscard]] std::optional<Record> load() const;

  AttemptView* view = nullptr;
  const FoundRow* found = nullptr;
};

/// Visits every record that matches `pattern` and each field that `query` sets, with no default
/// mode or rank, and without the replaced ones. It reads only the segments and blocks of rows that
/// meet the step range, in bounded memory.
///
/// The order is by rank, then attempt, then series, then as stored; sort by `seq` for the order of
/// execution. Damage goes to `on_damage` and the scan goes on, or without one is thrown.
void scan(const Reader& reader, std::string_view pattern, const Query& query,
          const std::function<void(const ScannedRecord&)>& visit,
          const std::function<void(const DamageError&)>& on_damage = {});
/// The same, for many scans that share what `history` has found out. That covers their attempts,
/// names and modes.
void scan(History& history, std::string_view pattern, const Query& query,
          const std::function<void(const ScannedRecord&)>& visit,
          const std::function<void(const DamageError&)>& on_damage = {});

}  // namespace tensortap::detail
