#pragma once

#include <string>

namespace tensortap::writer {

/// Makes this process the writer for the ring and the attempt's folder that it inherited from the
/// Recorder. Returns once the trainer has ended.
void serve(const std::string& ring_name, int trainer_pid);

}  // namespace tensortap::writer
