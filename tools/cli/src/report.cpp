#include "report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>
#include <ctime>

#include "tensortap/core/reducer.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/fingerprint.h"

namespace tensortap::cli {
namespace {

template <typename T>
Value integer_at(const std::byte* element) {
  T number{};
  std::memcpy(&number, element, sizeof number);
  return {.text = std::to_string(number), .json = number};
}

double real_at(DType dtype, const std::byte* element) {
  double number = 0;
  detail::widen(dtype, element, {&number, 1});
  return number;
}

Value complex_at(DType part, const std::byte* element) {
  const double real = real_at(part, element);
  const double imaginary = real_at(part, element + element_size(part));
  return {.text = fmt::format("{}{:+.5g}j", format_number(real), imaginary),
          .json = Json::array({real, imaginary})};
}

Value value_at(DType dtype, const std::byte* element) {
  switch (dtype) {
    case DType::boolean: {
      const bool set = *element != std::byte{0};
      return {.text = set ? "true" : "false", .json = set};
    }
    case DType::uint8:
    case DType::float4_e2m1fn_x2:  // the packed byte
      return integer_at<std::uint8_t>(element);
    case DType::int8:
      return integer_at<std::int8_t>(element);
    case DType::uint16:
      return integer_at<std::uint16_t>(element);
    case DType::int16:
      return integer_at<std::int16_t>(element);
    case DType::uint32:
      return integer_at<std::uint32_t>(element);
    case DType::int32:
      return integer_at<std::int32_t>(element);
    case DType::uint64:
      return integer_at<std::uint64_t>(element);
    case DType::int64:
      return integer_at<std::int64_t>(element);
    case DType::complex32:
      return complex_at(DType::float16, element);
    case DType::complex64:
      return complex_at(DType::float32, element);
    case DType::complex128:
      return complex_at(DType::float64, element);
    default: {
      const double number = real_at(dtype, element);
      return {.text = format_number(number), .json = number};
    }
  }
}

}  // namespace

std::string format_number(double number) {
  return std::isnan(number) ? "nan" : fmt::format("{:.5g}", number);  // never "-nan"
}

std::string format_steps(std::int64_t first, std::int64_t last) {
  return first == last ? std::to_string(first) : fmt::format("{}..{}", first, last);
}

std::string format_time(std::int64_t ns_since_epoch) {
  using std::chrono::floor;
  const auto ms = floor<std::chrono::milliseconds>(std::chrono::nanoseconds(ns_since_epoch));
  const auto seconds = floor<std::chrono::seconds>(ms);
  const std::time_t time = seconds.count();
  std::tm utc{};
  gmtime_r(&time, &utc);
  std::array<char, 32> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), "%FT%T", &utc);
  return fmt::format("{}.{:03}Z", std::string_view(text.data(), size), (ms - seconds).count());
}

std::vector<Value> first_values(const Record& record, std::size_t most) {
  const std::size_t size = element_size(record.dtype);
  const std::size_t count = std::min(most, record.bytes.size() / size);
  std::vector<Value> values;
  values.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    values.push_back(value_at(record.dtype, &record.bytes[i * size]));
  }
  return values;
}

std::vector<std::pair<std::string_view, std::vector<double>>> statistics_of(
    const SummaryArray& summary) {
  std::vector<std::pair<std::string_view, std::vector<double>>> all;
  for (const detail::Statistic& statistic : detail::find_reducer(summary.kind)->statistics) {
    all.emplace_back(statistic.name, summary.statistic(statistic.name));
  }
  return all;
}

std::optional<std::string> hash_of(const SummaryArray& summary) {
  if (summary.kind != detail::fingerprint_reducer.kind) return std::nullopt;
  return fmt::format("{:016x}", fingerprint_of(summary).hash);
}

Json to_json(const SummaryArray& summary) {
  std::vector<Json::Member> members{{"kind", to_string(summary.kind)},
                                    {"shape", Json::array_of(summary.shape)}};
  for (const auto& [name, values] : statistics_of(summary)) {
    members.emplace_back(name,
                         summary.shape.empty() ? Json(values.front()) : Json::array_of(values));
  }
  if (const auto hash = hash_of(summary)) members.emplace_back("hash", *hash);
  return Json::object(members);
}

Json to_json(const Stats& stats) {
  return Json::object({{"count", stats.count},
                       {"nan", stats.nan},
                       {"posinf", stats.posinf},
                       {"neginf", stats.neginf},
                       {"zero", stats.zero},
                       {"min", stats.min},
                       {"max", stats.max},
                       {"absmax", stats.absmax()},
                       {"mean", stats.mean},
                       {"std", stats.std},
                       {"rms", stats.rms()},
                       {"l2", stats.l2()}});
}

Json to_json(const Histogram& histogram) {
  return Json::object({{"edges", Json::array_of(histogram.edges)},
                       {"counts", Json::array_of(histogram.counts)},
                       {"nan", histogram.nan},
                       {"posinf", histogram.posinf},
                       {"neginf", histogram.neginf}});
}

std::vector<Json::Member> json_members(const Record& record) {
  return {{"name", record.name},
          {"kind", to_string(record.kind)},
          {"step", record.step},
          {"mode", record.mode},
          {"rank", record.rank},
          {"call", record.call},
          {"attempt", record.attempt},
          {"seq", record.seq},
          {"ns_since_epoch", record.ns_since_epoch},
          {"dtype", to_string(record.dtype)},
          {"shape", Json::array_of(record.shape)},
          {"sparse", record.sparse.has_value()},
          {"lossy", record.lossy}};
}

}  // namespace tensortap::cli
