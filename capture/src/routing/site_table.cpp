#include "routing/site_table.h"

#include "tensortap/core/payload.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {

Outcome check_name(std::string_view name) noexcept {
  if (name.empty()) return Outcome::empty_name;
  if (name.size() > max_name_bytes) return Outcome::name_too_long;
  if (name == "__metadata__") return Outcome::reserved_name;
  return is_utf8(name) ? Outcome::recorded : Outcome::name_not_utf8;
}

SiteTable::SiteTable() { current_ = &generations_.emplace_back(256); }

Site* SiteTable::find(const Buckets& buckets, std::string_view name, std::size_t hash) noexcept {
  for (std::size_t index = hash;; ++index) {
    Site* site = buckets[index & (buckets.size() - 1)].load(std::memory_order_acquire);
    if (site == nullptr || (site->hash == hash && site->name == name)) return site;
  }
}

void SiteTable::insert(Buckets& buckets, Site& site) noexcept {
  std::size_t index = site.hash & (buckets.size() - 1);
  while (buckets[index].load(std::memory_order_relaxed) != nullptr) {
    index = (index + 1) & (buckets.size() - 1);
  }
  buckets[index].store(&site, std::memory_order_release);
}

SiteTable::Found SiteTable::find_or_add(std::string_view name) {
  if (name.size() > max_name_bytes) return {.refusal = Outcome::name_too_long};
  const std::size_t hash = std::hash<std::string_view>()(name);
  if (Site* site = find(*current_.load(std::memory_order_acquire), name, hash)) return {site};
  if (const Outcome verdict = check_name(name); is_refusal(verdict)) return {.refusal = verdict};

  const std::scoped_lock lock(mutex_);
  if (Site* site = find(generations_.back(), name, hash)) return {site};
  if (sites_.size() >= max_names) return {.refusal = Outcome::too_many_names};
  if (2 * (sites_.size() + 1) > generations_.back().size()) {
    Buckets& larger = generations_.emplace_back(2 * generations_.back().size());
    for (Site& site : sites_) insert(larger, site);
    current_.store(&larger, std::memory_order_release);
  }
  Site& site = sites_.emplace_back(name, hash, static_cast<std::uint32_t>(sites_.size()));
  insert(generations_.back(), site);
  return {&site};
}

void SiteTable::forget_calls() noexcept {
  const std::scoped_lock lock(mutex_);
  for (Site& site : sites_) site.calls.clear();
}

}  // namespace tensortap::detail
