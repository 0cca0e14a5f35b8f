#pragma once

#include <functional>

namespace tensortap::writer {

/// Runs `work` in a new process that is no child of the trainer's and keeps nothing of the
/// trainer's alive. This process exits, and the new one returns the status to exit with.
int run_detached(const std::function<void()>& work);

}  // namespace tensortap::writer
