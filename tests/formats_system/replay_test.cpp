// Other tools' files, replayed on two local ranks.

#include <gtest/gtest.h>

#include "base/text.hpp"
#include "formats/sample.hpp"
#include "support/binary.hpp"

namespace tutti {
namespace {

class ImportedFile : public ::testing::TestWithParam<std::pair<const char*, int>> {};

TEST_P(ImportedFile, ReplaysWithTheRightData) {
  if (run_script("tutti bench barrier -n 1 --ranks 2").status == 2) GTEST_SKIP() << "no transport is built";
  const Printed printed =
      run_script("tutti replay " + sample(GetParam().first) + " --steps 1 --check --ranks 2 --format json");
  ASSERT_EQ(printed.status, 0);
  EXPECT_EQ(printed.json().at("calls").as_count(), GetParam().second);
  EXPECT_EQ(printed.json().at("wrong").as_count(), 0);
}

INSTANTIATE_TEST_SUITE_P(Formats, ImportedFile,
                         ::testing::Values(std::pair{"param", 6}, std::pair{"param/1.json", 6},
                                           std::pair{"aicb.csv", 5}, std::pair{"kineto-gloo", 5},
                                           std::pair{"chakra", 6}),
                         [](const auto& test) {
                           return replace_all(replace_all(replace_all(test.param.first, "/", "_"), ".", "_"), "-", "_");
                         });

}  // namespace
}  // namespace tutti
