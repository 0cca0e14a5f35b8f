#pragma once

#include <filesystem>

namespace tensortap::writer {

/// Makes this process the writer of the `attempt` folder, for the ring that it inherited from the
/// Recorder. Returns once the trainer has ended.
void serve(const std::filesystem::path& attempt);

}  // namespace tensortap::writer
