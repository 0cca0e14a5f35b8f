#include "reducers/norm_attributes.h"

#include <nlohmann/json.hpp>

namespace tensortap::detail {

void label_norm(Journal& journal, const Site& source, Site& norm, Site* total) {
  const std::uint32_t given = source.attributes_id.load(std::memory_order_relaxed);
  if (norm.norm_labelled_from.load(std::memory_order_acquire) == given) return;
  const std::string listener = norm.name.substr(0, norm.name.size() - source.name.size() - 1);
  nlohmann::json attributes = {{"norm", listener}};
  if (total != nullptr) total->attributes_id = journal.intern(attributes.dump());
  if (given != 0) attributes.update(nlohmann::json::parse(journal.interned(given)));
  norm.attributes_id = journal.intern(attributes.dump());
  if (norm.attributes_id != 0) norm.norm_labelled_from = given;
}

}  // namespace tensortap::detail
