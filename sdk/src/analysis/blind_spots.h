#pragma once

#include <string>
#include <vector>

#include "analysis/nonfinite_search.h"

namespace tensortap::detail {

/// What one rank's records cannot show, a sentence each: around `failure`, or without one anywhere.
std::vector<std::string> blind_spots(const Reader& reader, int rank, const RankHistory& history,
                                     const Failure* failure, const DamageVisitor& on_damage);

}  // namespace tensortap::detail
