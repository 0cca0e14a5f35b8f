#pragma once

#include <filesystem>

#include "tensortap/error.h"

namespace tensortap::detail {

/// An open file can no longer be read. On NFS, removing a file takes it from its readers too.
class VanishedError : public Error {
 public:
  explicit VanishedError(const std::filesystem::path& file)
      : Error(file.string() + " was removed while it was being read. Ask again.") {}
};

}  // namespace tensortap::detail
