#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

// A ring is named tensortap-<process>-<token>, or tensortap-<process>-<token>.<group> where
// TENSORTAP_RING_GROUP is set. The token is also the id of its attempt, whose attempt.json has the
// name.
namespace tensortap::detail {

/// Throws BadValueError if the group cannot be part of a name.
std::string new_ring_name();

/// Whether it could be one. A name that was read from a file must pass before it is used.
bool is_ring_name(std::string_view name) noexcept;

struct DeadRing {
  std::string name;
  std::chrono::seconds age;  ///< since a writer last reported on it
};

/// This user's rings, of this process's group, on which no process holds a lock.
std::vector<DeadRing> list_dead_rings();

}  // namespace tensortap::detail
