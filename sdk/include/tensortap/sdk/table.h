#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/reader.h"

namespace tensortap::detail {

struct TableRequest {
  std::string pattern = "*";
  std::optional<std::vector<std::string>> names{};  ///< narrows the pattern to these
  std::vector<std::string> stats{};                 ///< members of Stats, each to be a column
  std::size_t most_rows = std::numeric_limits<std::size_t>::max();
  bool skips_damage = false;  ///< lists it in the table, and does not throw
};

/// The records that count, without their payloads, as columns. They are sorted by name, mode, rank,
/// kind, step and the order of execution.
struct RecordTable {
  struct Type {
    DType dtype = DType::float32;
    std::vector<std::int64_t> shape;
    std::string attributes;
  };
  std::vector<std::string> names;  ///< sorted; so are the modes
  std::vector<std::string> modes;
  std::vector<Type> types;
  std::vector<std::string> damage;

  // The columns. These three are places in the lists above:
  std::vector<std::int32_t> name;
  std::vector<std::int32_t> mode;
  std::vector<std::int32_t> type;
  std::vector<std::uint8_t> kind;
  std::vector<std::int32_t> rank;
  std::vector<std::int32_t> attempt;
  std::vector<std::int64_t> step;
  std::vector<std::uint32_t> call;
  std::vector<std::uint64_t> seq;
  std::vector<std::int64_t> ns_since_epoch;
  std::vector<std::uint8_t> lossy;
  std::vector<std::uint8_t> is_number;     ///< a tensor of one element
  std::vector<double> value;               ///< of such a tensor, else NaN
  std::vector<std::vector<double>> stats;  ///< of a record of Kind::stats, else NaN
};

/// One pass over the run, with no default mode or rank. Nothing if there are more than `most_rows`.
std::optional<RecordTable> read_table(const Reader& reader, const TableRequest& request,
                                      const Query& query);

}  // namespace tensortap::detail
