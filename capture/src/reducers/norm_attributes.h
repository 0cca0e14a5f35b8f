#pragma once

#include <cstdint>

#include "routing/site.h"
#include "transport/journal.h"

namespace tensortap::detail {

/// Marks the records of `norm` as norms of `source`, with the attributes that it has, and those of
/// `total` as norms too. A reader needs both to merge ranks. One load while nothing has changed.
void label_norm(Journal& journal, const Site& source, Site& norm, Site* total);

}  // namespace tensortap::detail
