#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>

#include "tensortap/settings/settings.h"

// Room in /dev/shm for a new ring.
namespace tensortap::detail {

/// Throws Error if `ring.size` does not fit.
std::uint64_t choose_ring_size(const Settings& settings);
[[noreturn]] void throw_ring_does_not_fit(std::uint64_t size);

// The writer program does the work of these two, and goes on by itself after `patience`.
/// Drains and removes the rings that this user's dead jobs have left, of any run.
void clean_up_dead_rings(const std::filesystem::path& writer, std::chrono::nanoseconds patience);
/// The same for a rank's earlier attempts. This finds them also if the run has been moved since.
void recover_earlier_attempts(const std::filesystem::path& writer, const std::filesystem::path& run,
                              int rank, std::chrono::nanoseconds patience);

}  // namespace tensortap::detail
