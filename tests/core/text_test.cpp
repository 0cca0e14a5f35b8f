#include "tensortap/core/text.h"

#include <gtest/gtest.h>

namespace tensortap::detail {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::string>;

TEST(Text, Utf8ExcludesOverlongSurrogateAndCutSequences) {
  EXPECT_TRUE(is_utf8("a\u00e9\u4e2d\U0010ffff"));
  for (const char* bad : {"\x80", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF0\x8F\xBF\xBF",
                          "\xF4\x90\x80\x80", "\xE4\xB8", "\xE4\xB8z"}) {
    EXPECT_FALSE(is_utf8(bad)) << printable(bad);
  }
}

TEST(Text, PrintableEscapesOnlyWhatATerminalWouldActOn) {
  EXPECT_EQ(printable("act/\u00e9 \u4e2d"), "act/\u00e9 \u4e2d");
  EXPECT_EQ(printable("a\n\x1b[2J\x7f\xff"), R"(a\n\x1b[2J\x7f\xff)");
  EXPECT_EQ(printable("\u009b\u202e\u202c"), R"(\u009b\u202e\u202c)");
}

TEST(Text, WideCharactersTakeTwoColumnsAndAccentsNone) {
  EXPECT_EQ(display_width("a\u4e2de\u0301"), 4U);
}

TEST(Text, NearestRanksByLikenessAndLeavesOutStrangers) {
  const Words names = {"act/h.0.fc2", "act/h.0.fc", "loss", "param/embedding.weight"};
  EXPECT_EQ(nearest("act/h.0.cf", names, 5), (Words{"act/h.0.fc", "act/h.0.fc2"}));
  EXPECT_EQ(nearest("act/h.0.cf", names, 1), Words{"act/h.0.fc"});
  EXPECT_EQ(nearest("LOSS", names, 5), Words{"loss"});
  EXPECT_EQ(nearest("embed", names, 5), Words{"param/embedding.weight"});
  EXPECT_EQ(nearest("zzzzzz", names, 5), Words{});
}

TEST(Text, QuantitiesPrintAsPeopleWriteThem) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1000), "1000 B");
  EXPECT_EQ(format_size(3U << 29U), "1.5 GiB");
  EXPECT_EQ(format_size((1U << 20U) - 1), "1 MiB");
  EXPECT_EQ(format_size(~std::uint64_t{0}), "16 EiB");
  EXPECT_EQ(format_duration(0s), "0s");
  EXPECT_EQ(format_duration(5ms), "5ms");
  EXPECT_EQ(format_duration(1500ms), "1.5s");
  EXPECT_EQ(format_duration(90s), "90s");
  EXPECT_EQ(format_duration(10min), "10min");
  EXPECT_EQ(format_shape({}), "[]");
  EXPECT_EQ(format_shape(std::vector<std::int64_t>{32, 128}), "[32, 128]");
  EXPECT_EQ(format_rate(0.01234), "0.012");
  EXPECT_EQ(format_rate(1234.567), "1234.57");
}

}  // namespace
}  // namespace tensortap::detail
