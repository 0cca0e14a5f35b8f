#pragma once

#include <cstdint>
#include <string>

#include "drain/trainer_end.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "tensortap/rundir/held_folder.h"

namespace tensortap::writer {

struct Drained {
  std::uint64_t records = 0;  ///< stored by this call
  std::string problem;        ///< if not empty, the ring was left for `recover`
};

/// Moves records from the ring to the attempt's segments until the trainer has closed or died and
/// nothing is left, then says how it ended and removes the ring. The caller holds the writer's
/// locks. Safe to kill at any point, and to call again.
Drained drain(const detail::HeldFolder& attempt, detail::ring::Memory& memory,
              const std::string& ring_name, const TrainerEnd& trainer);

}  // namespace tensortap::writer
