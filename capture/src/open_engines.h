#pragma once

namespace tensortap::detail {

class Engine;

/// Until it is removed, `engine` is closed at `exit` and silenced in every forked child.
void add_open_engine(Engine& engine);
void remove_open_engine(Engine& engine) noexcept;

}  // namespace tensortap::detail
