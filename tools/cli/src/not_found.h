#pragma once

#include <string>
#include <string_view>

#include "tensortap/reader.h"

namespace tensortap::cli {

/// A sentence that offers the run's names nearest to `wanted`, or else a way to list them.
std::string suggest_names(const Reader& reader, std::string_view wanted);

/// " with --mode validate --rank 1", or empty if the query narrows nothing.
std::string describe_filters(const Query& query);

}  // namespace tensortap::cli
