#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string_view>
#include <vector>

#include "routing/site.h"
#include "tensortap/outcome.h"

namespace tensortap::detail {

/// `Outcome::recorded` for text that may be a name or a mode, else the refusal.
Outcome check_name(std::string_view name) noexcept;

/// Finds a name's Site. Only a name's first use takes a lock. Sites never move or go away.
class SiteTable {
 public:
  struct Found {
    Site* site = nullptr;
    Outcome refusal = Outcome::recorded;  ///< why there is no site
  };

  SiteTable();
  Found find_or_add(std::string_view name);
  /// Every name's calls count from 0 again.
  void forget_calls() noexcept;

 private:
  /// Open addressing, at most half full, with a power of two of buckets.
  using Buckets = std::vector<std::atomic<Site*>>;

  static Site* find(const Buckets& buckets, std::string_view name, std::size_t hash) noexcept;
  static void insert(Buckets& buckets, Site& site) noexcept;

  std::atomic<Buckets*> current_;
  std::mutex mutex_;
  std::deque<Buckets> generations_;  ///< outgrown ones stay, since a thread may be reading them
  std::deque<Site> sites_;
};

}  // namespace tensortap::detail
