#pragma once

#include <filesystem>
#include <string>

#include "tensortap/core/file.h"

namespace tensortap::detail {

/// A folder that is held by a descriptor. It stays the same folder when it is moved, and nothing
/// that later takes its name can be reached through it.
class HeldFolder {
 public:
  HeldFolder() = default;
  /// Throws Error.
  explicit HeldFolder(const std::filesystem::path& folder);
  explicit HeldFolder(Fd folder);

  /// Leads through the descriptor, so it is valid in this process only, and only until `close`.
  /// The folder above it is `path() / ".."`, never `parent_path()`.
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

  /// Where it is now, or was last. For people and other processes.
  [[nodiscard]] std::filesystem::path location() const;
  /// `message`, with `location()` wherever it has `path()`.
  [[nodiscard]] std::string explain(std::string message) const;
  [[nodiscard]] bool is_deleted() const;

  /// Safe between fork and exec.
  void close() noexcept { fd_.close(); }

 private:
  Fd fd_;
  std::filesystem::path path_;
};

}  // namespace tensortap::detail
