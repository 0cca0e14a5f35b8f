#pragma once

#include <optional>

#include "history/attempt_view.h"
#include "query/payload_reader.h"
#include "query/record_reduction.h"
#include "tensortap/record.h"

namespace tensortap::detail {

/// All of a record that its last row tells.
Record describe_record(const AttemptView& view, const FoundRow& found);

/// Takes a record's last row. Nothing if part of the record has just expired or has not yet reached
/// this machine. Throws DamageError if it is damaged.
std::optional<Record> load_record(AttemptView& view, const FoundRow& found);

/// The bytes of a dense tensor, likewise.
std::optional<PayloadReader> open_dense(AttemptView& view, const FoundRow& found);

}  // namespace tensortap::detail
