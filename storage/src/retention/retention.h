#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "compact/compactor.h"
#include "tensortap/storage/attempt_writer.h"
#include "tensortap/storage/ledger.h"

namespace tensortap::detail {

/// The part of store.max_size that this attempt's rank may fill. Ranks share it equally, so that
/// no writer has to look into another's folder.
std::optional<std::uint64_t> rank_share(const std::filesystem::path& attempt,
                                        const StoreOptions& options);

/// Keeps a rank within its share: this attempt, and the rank's earlier ones.
class Retention {
 public:
  /// The references must outlive it.
  Retention(std::filesystem::path attempt, Ledger& ledger, Compactor& compactor,
            const StoreOptions& options)
      : attempt_(std::move(attempt)), ledger_(ledger), compactor_(compactor), options_(options) {}

  /// Expires tensors, then compacts and thins the curves other than numbers, until the rank fits
  /// or nothing more may go. Writes the ledgers. `last` says that nothing more will be stored.
  void enforce(bool last);

  /// Empty unless the limit could not be met.
  [[nodiscard]] const std::string& warning() const noexcept { return warning_; }

 private:
  std::filesystem::path attempt_;
  Ledger& ledger_;
  Compactor& compactor_;
  const StoreOptions& options_;
  std::uint64_t thin_from_ = 0;  // below this size, thinning again would free too little
  std::string warning_;
};

/// Reads the ledger of an attempt that has no writer, sealing what a crash left open.
Ledger take_over(const std::filesystem::path& attempt, bool fsync);

}  // namespace tensortap::detail
