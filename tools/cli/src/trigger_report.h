#pragma once

#include "json.h"
#include "tensortap/reader.h"

// The flight recorder's part of `status`. Damage is noted, and leaves the rest to be shown.
namespace tensortap::cli {

Json triggers_json(const Reader& reader);
void print_triggers(const Reader& reader);

}  // namespace tensortap::cli
