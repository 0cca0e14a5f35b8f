#include "routing/route.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace tensortap::detail {
namespace {

/// What a listener runs on each tensor. Nothing, if it stores them whole.
std::vector<const Reducer*> reducers_of(const ListenerSpec& listener) {
  if (listener.type == ListenerType::histogram) return {&histogram_reducer};
  if (listener.type == ListenerType::fingerprint) return {&fingerprint_reducer};
  if (listener.type == ListenerType::norm) return {&stats_reducer};
  if (listener.type != ListenerType::stats) return {};
  std::vector chosen{listener.per.empty() ? &stats_reducer : &axis_stats_reducer};
  if (!listener.extra.empty()) chosen.push_back(&moments_reducer);
  return chosen;
}

/// Appends `item`, unless one with its `key` is there to take its listeners. Returns its place.
template <typename Item, typename Key>
std::size_t share_or_add(std::vector<Item>& items, Item item, const Key& key) {
  const auto same = std::ranges::find(items, key(item), key);
  const auto place = static_cast<std::size_t>(same - items.begin());
  if (same == items.end()) {
    items.push_back(std::move(item));
  } else {
    same->listeners |= item.listeners;
  }
  return place;
}

void join_groups(std::vector<ListenerSet>& groups, ListenerSet joined) {
  for (const ListenerSet group : groups) joined |= (group & joined) != 0 ? group : 0;
  std::erase_if(groups, [&](ListenerSet group) { return (group & joined) != 0; });
  groups.push_back(joined);
}

}  // namespace

void Route::add_output(Output output) {
  const std::size_t place = share_or_add(outputs, output, [](const Output& each) {
    return std::tie(each.target, each.total, each.excerpt, each.reduction);
  });
  Output& added = outputs[place];
  for (std::size_t other = 0; other < outputs.size(); ++other) {
    if (other == place || outputs[other].target != added.target ||
        outputs[other].kind != added.kind) {
      continue;
    }
    outputs[std::max(other, place)].rivals |= outputs[std::min(other, place)].listeners;
    if (added.is_reduced() && outputs[other].is_reduced()) {
      join_groups(work_groups, added.listeners | outputs[other].listeners);
    }
  }
}

void Route::add(const ListenerSpec& listener, ListenerSet bit, Excerpt excerpt, Site& target,
                Site* total) {
  if (!excerpt.is_whole()) need_host |= bit;
  excerpt.listeners = bit;
  const std::size_t part = share_or_add(excerpts, std::move(excerpt), [](const Excerpt& each) {
    return std::tie(each.index, each.mask);
  });
  const std::vector<const Reducer*> chosen = reducers_of(listener);
  (chosen.empty() ? whole : reduced) |= bit;
  if (chosen.empty()) add_output({.target = &target, .excerpt = part, .listeners = bit});
  for (const Reducer* reducer : chosen) {
    const std::size_t reduction = share_or_add(
        reductions, {reducer, listener.per, part, bit},
        [](const Reduction& each) { return std::tie(each.reducer, each.per, each.excerpt); });
    join_groups(work_groups, reductions[reduction].listeners);
    add_output({.target = &target,
                .total = total,
                .kind = total != nullptr ? Kind::tensor : reducer->kind,
                .excerpt = part,
                .reduction = reduction,
                .listeners = bit});
  }
}

}  // namespace tensortap::detail
