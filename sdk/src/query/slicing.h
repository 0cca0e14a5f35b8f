#pragma once

#include <optional>
#include <string_view>

#include "history/attempt_view.h"
#include "tensortap/core/basic_index.h"
#include "tensortap/record.h"

// Parts of tensors. Each function throws BadValueError if the index does not fit.
namespace tensortap::detail {

BasicIndex parse_index(std::string_view text);

Record slice_record(Record record, const BasicIndex& index);

/// `slice_record` of `load_record`, but it reads only the rows that hold the part.
std::optional<Record> load_slice(AttemptView& view, const FoundRow& found, const BasicIndex& index);

}  // namespace tensortap::detail
