#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/reader.h"

// Whole-run questions that the command line asks.
namespace tensortap::detail {

/// The records of one name and kind, over the modes, ranks and attempts that a query allows.
struct NameSummary {
  std::string name;
  Kind kind = Kind::tensor;
  DType dtype = DType::float32;  ///< of the latest; so is the shape
  std::vector<std::int64_t> shape;
  bool described = false;  ///< false if damage has left no row that tells those two
  std::uint64_t records = 0;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
};

/// Sorted by name and kind. Reads no tensor.
std::vector<NameSummary> summarise(const Reader& reader, std::string_view pattern,
                                   const Query& query);

/// A sentence on the ranks whose copy of a parameter differs, or empty text. Reads no tensor.
std::string describe_replica_mismatch(const Reader& reader);

struct Damage {
  std::filesystem::path file;  ///< relative to the run
  std::string what;            ///< with the record's name and step, where they are known
};

struct Verification {
  std::uint64_t segments = 0;
  std::uint64_t records = 0;
  std::vector<Damage> damage;
};

/// Checks every checksum, and that no segment is missing. Calls `progress(done, total)`.
Verification verify(const Reader& reader,
                    const std::function<void(std::uint64_t, std::uint64_t)>& progress = {});

}  // namespace tensortap::detail
