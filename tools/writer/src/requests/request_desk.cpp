#include "requests/request_desk.h"

#include <fmt/format.h>

#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/rundir/file_names.h"
#include "tensortap/settings/settings_stack.h"

namespace tensortap::writer {
namespace {

using namespace detail;
using namespace std::chrono_literals;

constexpr auto look_interval = 50ms;
constexpr std::size_t longest_reason = 500;

/// Throws BadValueError for a request that the trainer would refuse. Returns its value as JSON.
std::string checked_value(const Request& request) {
  const auto fits = [](const std::string& text, const auto& room) {
    return text.size() < sizeof(room) && text.find('\0') == std::string::npos;
  };
  if (request.command != "set" && request.command != "peek") {
    throw BadValueError("the command must be set, peek or trigger.");
  }
  const wire::Order room{};
  if (request.subject.empty() || !fits(request.subject, room.subject)) {
    throw BadValueError(fmt::format("a key or a name has from 1 to {} bytes, and none is zero.",
                                    sizeof(room.subject) - 1));
  }
  if (request.command == "peek") return "";
  std::string value = parse_change(request.subject, request.value)
                          .dump(-1, ' ', false, Value::error_handler_t::replace);
  if (!fits(value, room.value)) {
    throw BadValueError(fmt::format("the value has {} bytes as JSON, and at most {} reach the job.",
                                    value.size(), sizeof(room.value) - 1));
  }
  return value;
}

}  // namespace

RequestDesk::RequestDesk(std::filesystem::path attempt, wire::Mailbox& mailbox,
                         JournalReader& journal, const ring::Consumer& consumer,
                         OnTrigger on_trigger)
    : attempt_(std::move(attempt)),
      mailbox_(mailbox),
      journal_(journal),
      consumer_(consumer),
      on_trigger_(std::move(on_trigger)) {
  RequestFolder::create(attempt_);
}

bool RequestDesk::has_work() const noexcept {
  try {
    return !RequestFolder(attempt_).waiting().empty();
  } catch (const std::exception&) {
    return false;
  }
}

void RequestDesk::serve() noexcept {
  const auto now = Clock::now();
  if (now < next_look_) return;
  next_look_ = now + look_interval;
  serve_all(false);
}

void RequestDesk::close() noexcept {
  serve_all(true);
  std::error_code not_empty;
  std::filesystem::remove(attempt_ / files::requests, not_empty);
}

void RequestDesk::serve_all(bool ended) noexcept {
  try {
    const RequestFolder folder(attempt_);
    std::vector<std::string> ids = folder.waiting();
    // The trainer's reply must be taken before another order replaces it.
    std::ranges::stable_partition(ids,
                                  [&](const auto& id) { return id == mailbox_.reply.id.get(); });
    for (const std::string& id : ids) {
      if (!read_answer(attempt_, id)) {
        Request request{.id = id, .command = "", .subject = "", .value = ""};
        std::optional<Answer> answer;
        try {
          request = folder.read(id);
          answer = advance(request, ended);
        } catch (const BadValueError& error) {
          answer = {.request = request, .message = error.what()};
        }
        if (!answer) continue;
        write_answer(attempt_, *answer);
      }
      folder.remove(id);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the command tells of a bad
  }  // folder, and the store of a full disk
}

std::optional<Answer> RequestDesk::advance(const Request& request, bool ended) {
  if (request.command == "trigger" && !ended) {
    if (request.subject.size() > longest_reason) {
      throw BadValueError(fmt::format("a reason has at most {} bytes.", longest_reason));
    }
    return on_trigger_(request);
  }
  const bool trainer_busy = mailbox_.orders_answered != mailbox_.orders_given;
  if (!trainer_busy && mailbox_.reply.id.get() == request.id) return take_reply(request, ended);
  if (ended) return Answer{.request = request, .message = "the job ended before it could answer."};
  if (trainer_busy && mailbox_.order.id.get() == request.id) return std::nullopt;

  const std::string value = checked_value(request);
  // A reply that came during this round has not been taken yet.
  const std::string replied = mailbox_.reply.id.get();
  const bool reply_waits = std::ranges::count(RequestFolder(attempt_).waiting(), replied) > 0;
  if (!trainer_busy && !reply_waits) pass_on(request, value);
  return std::nullopt;
}

std::optional<Answer> RequestDesk::take_reply(const Request& request, bool ended) {
  if (!reply_position_) reply_position_ = consumer_.claimed();
  if (request.command == "peek" && consumer_.position() < *reply_position_ && !ended) {
    return std::nullopt;
  }
  const wire::Reply& reply = mailbox_.reply;
  Answer answer{.request = request, .done = reply.done != 0, .message = reply.message.get()};
  if (answer.done) {
    answer.step = reply.step;
    answer.mode = journal_.text(reply.mode).value_or("");
    answer.compiled = reply.compiled != 0;
  }
  return answer;
}

void RequestDesk::pass_on(const Request& request, const std::string& value) {
  wire::Order& order = mailbox_.order;
  order.is_peek = request.command == "peek" ? 1 : 0;
  order.id.set(request.id);
  order.subject.set(request.subject);
  order.value.set(value);
  reply_position_.reset();
  ++mailbox_.orders_given;
}

}  // namespace tensortap::writer
