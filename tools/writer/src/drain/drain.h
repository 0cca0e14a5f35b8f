#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "tensortap/ringbuffer/ring_memory.h"

namespace tensortap::writer {

struct Drained {
  std::uint64_t records = 0;  ///< stored by this call
  std::string problem;        ///< if not empty, the ring was left for `recover`
};

/// Moves records from the ring to the attempt's segments until the trainer has closed or died and
/// nothing is left, then says how it ended and removes the ring. The caller holds the writer's
/// locks. Safe to kill at any point, and to call again.
Drained drain(const std::filesystem::path& attempt, detail::ring::Memory& memory);

}  // namespace tensortap::writer
