#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What a record is of the tensor that the ranks hold together: see docs/internals/format.md.
namespace tensortap::detail {

/// A record's place in a tensor that is spread over a mesh of ranks.
struct Shard {
  /// The stretches, each from its start to before its stop, that it holds of one dimension.
  using Stretches = std::vector<std::array<std::int64_t, 2>>;
  struct Axis {
    std::size_t size = 1;
    std::size_t coordinate = 0;
    bool splits = false;  ///< or else the ranks along it hold the same
  };

  /// A record of one dimension: these elements, in row-major order, of a block of the whole.
  struct Flat {
    std::vector<Stretches> block;
    std::int64_t start = 0;
    std::int64_t stop = 0;
  };

  std::vector<std::int64_t> shape;               ///< of the whole
  std::optional<std::vector<Stretches>> slices;  ///< by dimension, if they are known
  std::optional<Flat> flat;                      ///< in place of `slices`
  std::vector<Axis> mesh;
  std::vector<std::array<int, 3>> ranks;  ///< first, count and stride of each run
  std::string layout;                     ///< the same for all shards that fit together
  bool partial = false;                   ///< its values await a reduction over ranks

  /// How many different shards make the whole, and which of them this is.
  [[nodiscard]] std::size_t parts() const noexcept;
  [[nodiscard]] std::size_t part() const noexcept;
  /// The rank that holds `part` of the same replica as this.
  [[nodiscard]] int holder_of(std::size_t part) const noexcept;
};

struct Share {
  std::optional<Shard> shard;
  bool outside_mesh = false;  ///< the rank holds no part, and so the record is empty
  std::string norm;           ///< the NormListener's name, if the record is the L2 norm of a tensor
  /// The lowest rank of a tensor-parallel group, whose ranks may all hold this same tensor.
  std::optional<int> peers;
};

/// Throws DamageError, blaming `name`, if the attributes make no sense.
Share parse_share(std::string_view name, std::string_view attributes);

}  // namespace tensortap::detail
