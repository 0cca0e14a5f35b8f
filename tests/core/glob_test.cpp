#include "tensortap/core/glob.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "support/temp_folder.h"

namespace tensortap::detail {
namespace {

// Prints lines of pattern, text and Python's answer.
constexpr const char* python_cases = R"(
import fnmatch, random, sys, warnings
warnings.simplefilter("ignore")
sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
rng = random.Random(1)
def word(letters, most):
    return "".join(rng.choices(letters, k=rng.randint(0, most)))
for i in range(4000):
    if i % 2:
        pattern = word("**??[[]]!-ab/.\\\xe9\U0001f600\udcff", 7)
        texts = [word("aab/.[]!-\\\xe9\U0001f600\udcff", 4) for _ in range(8)] + [pattern]
    else:
        letters = "!-^]\\[&~|abz\xe9\u4e2d"
        pattern = "[" + word(letters + "!!------", 8) + "]"
        texts = list(letters + "c,\xea") + ["", "a]", "-]", pattern]
    for text in texts:
        print(pattern, text, int(fnmatch.fnmatchcase(text, pattern)), sep="\t")
)";

TEST(Glob, AgreesWithPythonOnRandomPatterns) {
  const testing::TempFolder folder;
  std::ofstream(folder / "cases.py") << python_cases;
  const std::string command = "cd '" + folder.path().string() + "' && python3 cases.py > cases";
  // NOLINTNEXTLINE(bugprone-command-processor): Python is the reference
  ASSERT_EQ(std::system(command.c_str()), 0) << "this test needs python3";

  std::ifstream cases(folder / "cases");
  int matches = 0;
  int misses = 0;
  std::string pattern;
  std::string text;
  std::string answer;
  while (std::getline(cases, pattern, '\t') && std::getline(cases, text, '\t') &&
         std::getline(cases, answer)) {
    ASSERT_EQ(glob_match(pattern, text), answer == "1") << pattern << " on " << text;
    ++(answer == "1" ? matches : misses);
  }
  EXPECT_GT(matches, 5000);
  EXPECT_GT(misses, 5000);
}

TEST(Glob, StarCrossesSeparatorsAndCaseMatters) {
  EXPECT_TRUE(glob_match("act*fc", "act/h.0.fc"));
  EXPECT_TRUE(glob_match("a?b", "a\nb"));
  EXPECT_FALSE(glob_match("Act/*", "act/fc"));
}

TEST(Glob, ReversedRangeExposesANegationAsInPython) {
  EXPECT_TRUE(glob_match("[z-a!x]", "y"));
  EXPECT_FALSE(glob_match("[z-a!x]", "x"));
  EXPECT_TRUE(glob_match("[z-a!-x]", "b"));
  EXPECT_FALSE(glob_match("[z-a!-x]", "-"));
}

TEST(Glob, ManyStarsDoNotBacktrackExponentially) {
  std::string pattern;
  for (int i = 0; i < 200; ++i) pattern += "*a";
  EXPECT_FALSE(glob_match(pattern + "b", std::string(4000, 'a')));
}

TEST(Glob, AnyNeedsOneMatch) {
  const std::vector<std::string> patterns = {"act/*", "grad/*"};
  EXPECT_TRUE(glob_match_any(patterns, "grad/w"));
  EXPECT_FALSE(glob_match_any(patterns, "param/w"));
  EXPECT_FALSE(glob_match_any({}, ""));
}

}  // namespace
}  // namespace tensortap::detail
