#include "base/numbers.hpp"

#include <gmock/gmock.h>

#include "base/digest.hpp"
#include "base/options.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

TEST(Numbers, CountsAreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_count("5e8"), 500'000'000);
  EXPECT_EQ(parse_count(" 4.1M "), 4'100'000);
  EXPECT_EQ(parse_count("8Ki"), 8192);
  EXPECT_EQ(parse_count("1_000"), 1000);
  EXPECT_EQ(parse_count("9223372036854775807"), 9223372036854775807);
  EXPECT_EQ(parse_bytes("64M"), 64 * mib);
}

TEST(Numbers, NothingIsRoundedAway) {
  for (const char* text : {"1.5", "9223372036854775808", "1e19", "nan", "inf", "", "8k", "1,000", "0x10", "+-1"}) {
    EXPECT_EQ(parse_count(text), std::nullopt) << text;
  }
  EXPECT_REFUSED(checked_product("the batch", {Count{1} << 40, Count{1} << 40}), "the batch overflows");
}

TEST(Options, MessagesNameTheFlagTheValueAndTheRule) {
  Options options{{"seq_len", "8k"}, {"tp", "0"}, {"recompute", "ful"}};
  options.set("layers", "x", "run.sh: --num-layers");
  const std::string_view choices[] = {"none", "full"};
  EXPECT_REFUSED(options.count("seq_len"), "--seq-len 8k: k may mean 1000 or 1024");
  EXPECT_REFUSED(options.count("tp"), "--tp 0: must be at least 1");
  EXPECT_REFUSED(options.count("layers"), "run.sh: --num-layers x: must be a whole number");
  EXPECT_REFUSED(options.choice("recompute", choices), "did you mean full?");
}

TEST(Units, KeepThreeDigits) {
  EXPECT_EQ(human_bytes(1.5 * gib), "1.50 GiB");
  EXPECT_EQ(human_seconds(0.99999), "1.00 s");
  EXPECT_EQ(human_count(70'553'706'496), "70.6 B");
  EXPECT_EQ(with_commas(-1234567), "-1,234,567");
}

TEST(Text, ShellQuotingKeepsTextAsText) {
  EXPECT_EQ(shell_quote("a/b-1.json"), "a/b-1.json");
  EXPECT_EQ(shell_quote("it's $(x)"), R"x('it'\''s $(x)')x");
}

TEST(Numbers, RangesRiseAndHaveTwoEnds) {
  const auto ranges = parse_ranges("0, 4-7").value_or(std::vector<RankRange>());
  EXPECT_THAT(ranges, testing::ElementsAre(testing::FieldsAre(0, 0), testing::FieldsAre(4, 7)));
  for (const char* text : {"", "1,", "-3", "3-", "7-4", "1-2-3", "a"}) EXPECT_FALSE(parse_ranges(text)) << text;
}

TEST(Units, CountThingsAndNameRanks) {
  EXPECT_EQ(counted(1, "GPU"), "1 GPU");
  EXPECT_EQ(counted(1024, "GPU"), "1,024 GPUs");
  const std::vector<Count> ranks{1, 4, 7};
  EXPECT_EQ(name_ranks(std::span(ranks).first(1)), "rank 1");
  EXPECT_EQ(name_ranks(ranks), "ranks 1, 4 and 7");
  EXPECT_EQ(name_ranks(ranks, 2), "ranks 1, 4 and 1 more");
}

// Sweeps store it.
TEST(Digest, OfTextIsFnv1a) { EXPECT_EQ(digest_of("a"), 0xaf63'dc4c'8601'ec8cU); }

}  // namespace
}  // namespace tutti
