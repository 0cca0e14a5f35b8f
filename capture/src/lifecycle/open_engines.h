#pragma once

#include <mutex>

namespace tensortap::detail {

class Engine;

/// Until it is removed, `engine` is closed at `exit` and silenced in every forked child.
void add_open_engine(Engine& engine);
void remove_open_engine(Engine& engine) noexcept;

/// While this is held, another thread's `fork` waits.
std::unique_lock<std::mutex> hold_back_forks();

}  // namespace tensortap::detail
