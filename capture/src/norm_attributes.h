#pragma once

#include <cstdint>

#include "journal.h"
#include "site.h"

namespace tensortap::detail {

/// Marks the records of `norm` as norms of `source`, with the attributes that it has, and those of
/// `total` as norms too. A reader needs both to merge ranks. One load while nothing has changed.
void label_norm(Journal& journal, const Site& source, Site& norm, Site* total);

}  // namespace tensortap::detail
