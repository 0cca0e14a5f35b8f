#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensortap/core/health/finiteness.h"
#include "tensortap/sdk/scan.h"

namespace tensortap::detail {

using DamageVisitor = std::function<void(const DamageError&)>;

/// The parts of a step, in the order in which their values are made. Records come in another:
/// parameters are taken after the backward pass, and a loss is often logged last.
enum class Stage : std::uint8_t { state, forward, loss, backward, gradients, rest, update };

/// `so_far` is how far the step had got when the record was taken.
Stage stage_of(Family family, Stage so_far = Stage::rest) noexcept;

/// One call's tensor, with all that was stored of it. Its views last as long as its StepReader.
struct StepTensor {
  std::string_view name;
  std::string_view mode;
  std::string_view attributes;
  std::span<const std::int64_t> shape;
  std::int64_t step = 0;
  std::uint64_t seq = 0;
  std::uint32_t label = 0;  ///< a small number for the name and the mode together
  std::uint32_t call = 0;
  std::uint32_t place = 0;  ///< in its stage
  int rank = 0;
  int attempt = 0;
  Family family = Family::other;
  Stage stage = Stage::rest;
  DType dtype = DType::float32;
  bool whole = false;
  bool lossy = false;  ///< of the whole tensor
  bool superseded = false;
  Kind stats_from = Kind::stats;
  std::optional<Stats> stats{};    ///< if known without loading
  std::optional<double> number{};  ///< for a whole tensor of one element
  std::vector<SummaryArray> summaries{};

  /// Null if that reducer did not take it.
  [[nodiscard]] const SummaryArray* summary(Kind kind) const noexcept;
  /// Nothing if it has expired, or was not stored whole.
  [[nodiscard]] std::optional<Record> load(const Reader& reader) const;
  /// Loads the tensor if it must, once. Failing that, a summary stands in.
  const std::optional<Stats>& measure(const Reader& reader, const DamageVisitor& on_damage = {});
};

/// One rank's tensors of one step, in the order of execution.
using StepTensors = std::vector<StepTensor>;

/// Reads a run step by step, without loading whole tensors.
class StepReader {
 public:
  /// Takes the names for which `wanted` is true, or all. Without `on_damage`, damage throws.
  explicit StepReader(Reader reader, DamageVisitor on_damage = {},
                      std::function<bool(std::string_view)> wanted = {});

  [[nodiscard]] const Reader& reader() const noexcept { return reader_; }
  [[nodiscard]] const DamageVisitor& on_damage() const noexcept { return on_damage_; }

  /// `query` has a rank. Leaves out the last steps, but never the first, to stay under `most`
  /// records, and then lowers `query.stop`.
  std::map<std::int64_t, StepTensors> read_steps(History& history, Query& query, std::size_t most);
  StepTensors read(History& history, Query query, std::int64_t step);
  /// For a query that names an attempt, or if it does not matter which attempts count.
  StepTensors read(const Query& query, std::int64_t step);

 private:
  /// A name in one mode, with what its latest record had, which the next most likely has too.
  struct Label {
    std::string_view name;
    std::string_view mode;
    std::uint32_t number = 0;
    Family family = Family::other;
    bool wanted = false;
    Kind first_kind = Kind::tensor;
    std::string_view attributes{};
    std::span<const std::int64_t> shape{};
  };

  Label& label_of(const ScannedRecord& record);
  StepTensor tensor_of(const ScannedRecord& record, Label& label);

  Reader reader_;
  DamageVisitor on_damage_;
  std::function<bool(std::string_view)> wanted_;
  std::set<std::string, std::less<>> texts_;
  std::set<std::vector<std::int64_t>> shapes_;
  std::map<std::pair<std::string_view, std::string_view>, Label> labels_;
  std::pair<int, int> cached_attempt_{-1, -1};
  std::vector<Label*> by_name_id_;
  bool has_mixed_kinds_ = false;
};

/// As `Query::stop`, to end with `step`.
std::optional<std::int64_t> stop_after(std::int64_t step) noexcept;
/// `step - distance`, or the lowest step.
std::int64_t steps_before(std::int64_t step, std::uint64_t distance) noexcept;
/// For `earlier <= later`.
constexpr std::uint64_t steps_between(std::int64_t earlier, std::int64_t later) noexcept {
  return static_cast<std::uint64_t>(later) - static_cast<std::uint64_t>(earlier);
}

constexpr bool is_float(DType dtype) noexcept { return dtype >= DType::float16; }

inline std::string_view without_listener(std::string_view name) noexcept {
  return name.substr(role_of(name).prefix.size());
}

/// "h.0" for "h.0.attn", and `__root__` for "h".
std::string_view parent_of(std::string_view path) noexcept;
bool is_inside(std::string_view inner, std::string_view outer) noexcept;
/// The module whose code or parameter it is, or nothing for a logged name. An input was made by
/// the caller.
std::optional<std::string> module_of(std::string_view name);
/// "softmax" for "op/h.0.attn:softmax", and nothing for a name that is no operator's.
std::optional<std::string> operator_of(std::string_view name);

}  // namespace tensortap::detail
