#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tensortap::writer {

/// What became of one attempt's ring.
struct Recovery {
  enum class Result : std::uint8_t {
    drained,       ///< and removed
    live,          ///< its trainer or writer is still running, so it was left alone
    cannot_store,  ///< it stays for another try
    no_ring,       ///< its writer never finished, but this host has no such ring
  };

  int rank = 0;
  int attempt = 0;
  Result result = Result::drained;
  std::uint64_t records = 0;  ///< newly stored
  std::string message;        ///< one sentence for the user
};

/// Stores what the rings that `run` left on this host still hold, and removes them. Attempts that
/// need nothing are not listed. Throws NoRunError if `run` holds none.
std::vector<Recovery> recover(const std::filesystem::path& run);

/// The same for one attempt's folder, whose ring exists.
Recovery recover_attempt(const std::filesystem::path& folder);

/// Drains each of this user's dead rings into the attempt whose id it holds, of whatever run. One
/// whose attempt cannot be found is removed if it has nothing unstored, or is a week old.
void clean_up_dead_rings();

}  // namespace tensortap::writer
