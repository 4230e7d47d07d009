// Other tools' files, replayed on two local ranks.

#include <sys/wait.h>

#include "base/text.hpp"
#include "formats/scratch.hpp"
#include "formats/yaml.hpp"

namespace tutti {
namespace {

class ImportedFile : public ::testing::TestWithParam<std::pair<const char*, int>> {
 protected:
  int run_on_two_ranks(const std::string& arguments) const {
    const std::string command =
        shell_quote(TUTTI_BINARY) + " " + arguments + " --ranks 2 --format json --output " + shell_quote(result_);
    const int outcome = std::system(command.c_str());  // NOLINT(cert-env33-c)
    return WEXITSTATUS(outcome);
  }

  Value result() const { return read_document(result_); }

 private:
  Scratch scratch_;
  std::string result_ = scratch_.path("result.json");
};

TEST_P(ImportedFile, ReplaysWithTheRightData) {
  if (run_on_two_ranks("bench barrier -n 1") == 2) GTEST_SKIP() << "no transport is built";
  ASSERT_EQ(run_on_two_ranks("replay " + sample(GetParam().first) + " --steps 1 --check"), 0);
  EXPECT_EQ(result().at("calls").as_count(), GetParam().second);
  EXPECT_EQ(result().at("wrong").as_count(), 0);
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
