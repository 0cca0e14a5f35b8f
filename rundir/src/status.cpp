#include "tensortap/status.h"

namespace tensortap {

std::string_view to_string(RunState state) noexcept {
  switch (state) {
    case RunState::running:
      return "running";
    case RunState::finished:
      return "finished";
    case RunState::crashed:
      return "crashed";
  }
  return "unknown";
}

}  // namespace tensortap
