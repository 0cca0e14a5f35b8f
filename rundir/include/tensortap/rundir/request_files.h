#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/core/file.h"

// Requests to a running job, in its attempt's folder:
//
//   requests/<id>.json   waiting; the folder and its files are for their owner alone
//   answers/<id>.json    the request again, and what came of it; kept
namespace tensortap::detail {

struct Request {
  std::string id;       ///< sorts by the time of asking
  std::string command;  ///< `set`, `peek` or `trigger`
  std::string subject;  ///< the key, the tensor's name or the reason
  std::string value;    ///< for `set`: YAML or JSON
};

struct Answer {
  Request request;
  bool done = false;
  std::string message{};
  std::optional<std::int64_t> step{};  ///< at which it took effect
  std::string mode{};
  bool compiled = false;  ///< it reached only the sites that were compiled in
};

/// An attempt's folder of requests, held open so that no link can take its place.
class RequestFolder {
 public:
  /// Makes the folder if it is missing.
  static void create(const std::filesystem::path& attempt);

  /// Throws Error unless it is a real folder that belongs to this user and is closed to others.
  explicit RequestFolder(const std::filesystem::path& attempt);

  /// Gives the request an id, and returns that.
  [[nodiscard]] std::string submit(Request request) const;
  /// The ids, oldest first.
  [[nodiscard]] std::vector<std::string> waiting() const;
  /// Throws BadValueError for a file that is not this user's alone, or holds no request.
  [[nodiscard]] Request read(const std::string& id) const;
  void remove(const std::string& id) const noexcept;

 private:
  std::filesystem::path path_;
  Fd folder_;
};

void write_answer(const std::filesystem::path& attempt, const Answer& answer);
/// Nothing if there is none yet. Throws DamageError if it makes no sense.
std::optional<Answer> read_answer(const std::filesystem::path& attempt, const std::string& id);

}  // namespace tensortap::detail
