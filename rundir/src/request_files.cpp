#include "tensortap/rundir/request_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "json_file.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_request = std::size_t{32} << 10U;
constexpr std::size_t longest_id = 48;
constexpr std::string_view request_suffix = ".json";

std::string request_file_name(const std::string& id) { return id + std::string(request_suffix); }

bool is_ours_alone(const struct stat& status) {
  return status.st_uid == ::geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

Json request_json(const Request& request) {
  return {{"command", request.command}, {"subject", request.subject}, {"value", request.value}};
}

Request request_from(const Json& json, const std::string& id) {
  return {.id = id,
          .command = json.at("command"),
          .subject = json.at("subject"),
          .value = json.at("value")};
}

std::string as_file_text(const Json& json) { return json_text(json, 1) + "\n"; }

}  // namespace

void RequestFolder::create(const fs::path& attempt) {
  ::mkdir((attempt / files::requests).c_str(), S_IRWXU);  // opening it tells what went wrong
}

RequestFolder::RequestFolder(const fs::path& attempt)
    : path_(attempt / files::requests),
      folder_(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) {
  if (!folder_ && errno != EACCES && errno != ENOTDIR && errno != ELOOP) {
    throw_file_error("open", path_);
  }
  struct stat status{};
  if (!folder_ || ::fstat(folder_.get(), &status) != 0 || !is_ours_alone(status)) {
    throw Error(fmt::format(
        "only the user who runs the job may steer it, and {} must be that user's folder, with the "
        "mode 700.",
        path_.string()));
  }
}

std::string RequestFolder::submit(Request request) const {
  request.id = fmt::format("{:019}-{}", now_ns_since_epoch(), random_token());
  const std::string text = as_file_text(request_json(request));
  const std::string draft = request.id + ".tmp";
  const int folder = folder_.get();
  Fd file(::openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const bool written =
      file && std::cmp_equal(::write(file.get(), text.data(), text.size()), text.size());
  file.close();
  if (!written ||
      ::renameat(folder, draft.c_str(), folder, request_file_name(request.id).c_str()) != 0) {
    const int cause = errno;
    ::unlinkat(folder, draft.c_str(), 0);
    errno = cause;
    throw_file_error("write a request in", path_);
  }
  return request.id;
}

std::vector<std::string> RequestFolder::waiting() const {
  const int copy = ::openat(folder_.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const auto close = [](DIR* open) { ::closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> listing(::fdopendir(copy), close);
  std::vector<std::string> ids;
  if (!listing) {
    Fd(copy).close();
    return ids;
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this call's own
  while (const dirent* entry = ::readdir(listing.get())) {
    std::string_view id = entry->d_name;
    if (!id.ends_with(request_suffix)) continue;
    id.remove_suffix(request_suffix.size());
    if (!id.empty() && id.size() <= longest_id) ids.emplace_back(id);
  }
  std::ranges::sort(ids);
  return ids;
}

Request RequestFolder::read(const std::string& id) const {
  // Without O_NONBLOCK, a pipe in its place would stop the writer.
  const Fd file(::openat(folder_.get(), request_file_name(id).c_str(),
                         O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_nlink != 1 || !is_ours_alone(status)) {
    throw BadValueError(
        "a request must be a plain file, not a link, that belongs to the job's user and has the "
        "mode 600.");
  }
  std::string text(longest_request + 1, '\0');
  const ssize_t size = ::read(file.get(), text.data(), text.size());
  if (std::cmp_greater(size, longest_request)) {
    throw BadValueError(fmt::format("the request is over {}.", format_size(longest_request)));
  }
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  try {
    return request_from(parse_json(text), id);
  } catch (const Json::exception&) {
    throw BadValueError("a request must be JSON, with the texts `command`, `subject` and `value`.");
  }
}

void RequestFolder::remove(const std::string& id) const noexcept {
  ::unlinkat(folder_.get(), request_file_name(id).c_str(), 0);
}

void write_answer(const fs::path& attempt, const Answer& answer) {
  Json json = request_json(answer.request);
  json["outcome"] = answer.done ? "done" : "refused";
  json["message"] = answer.message;
  json["step"] = or_null(answer.step);
  json["mode"] = answer.mode;
  json["compiled"] = answer.compiled;
  json["ns_since_epoch"] = now_ns_since_epoch();
  std::error_code shown_by_writing;
  fs::create_directory(attempt / files::answers, shown_by_writing);
  replace_file(attempt / files::answers / request_file_name(answer.request.id), as_file_text(json));
}

std::optional<Answer> read_answer(const fs::path& attempt, const std::string& id) {
  return read_json_file(attempt / files::answers / request_file_name(id), [&](const Json& json) {
    return Answer{.request = request_from(json, id),
                  .done = json.at("outcome") == "done",
                  .message = json.at("message"),
                  .step = optional_member<std::int64_t>(json, "step"),
                  .mode = json.at("mode"),
                  .compiled = json.at("compiled")};
  });
}

}  // namespace tensortap::detail
