#include "io/csv.hpp"

#include "formats/sample.hpp"
#include "io/files.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;

CsvTable table_of(std::string_view text, Warnings& warnings) {
  using enum CsvColumn::Kind;
  static constexpr CsvColumn known[] = {{"model", word}, {"gpus", count},         {"id", label},
                                        {"x", number},   {"step_time_s", number}, {"stage_layers", word}};
  return parse_csv(text, "f", known, warnings);
}

CsvTable table_of(std::string_view text) {
  Warnings warnings;
  return table_of(text, warnings);
}

std::vector<std::string> first_row(const std::string& text) { return table_of(text).rows.at(0).cells; }

TEST(Csv, ReadsASpreadsheetsTable) {
  const CsvTable table = table_of(read_text(sample("csv.csv")));
  EXPECT_THAT(table.columns, ElementsAre("model", "gpus", "step_time_s"));
  ASSERT_EQ(table.rows.size(), 2);
  EXPECT_THAT(table.rows[0].cells, ElementsAre("llama-3-8b", "8", "1.5"));
  EXPECT_THAT(table.rows[1].cells, ElementsAre("a;\"b\"", "1e3", "1234.5"));
  EXPECT_EQ(table.rows[1].line, 5);
  EXPECT_THAT(table_of("gpus\tx\n# note\n\t\n1,024\t0,5").rows.at(0).cells, ElementsAre("1024", "0.5"));
}

TEST(Csv, TellsThousandsFromDecimalsByTheOtherCells) {
  const auto cells = [](const std::string& row) { return table_of("gpus;x\n" + row).rows.at(0).cells; };
  EXPECT_THAT(cells("32.000;1,5"), ElementsAre("32000", "1.5"));
  EXPECT_THAT(cells("32.000;1.5"), ElementsAre("32.000", "1.5"));
  EXPECT_THAT(cells("4.194.304;a"), ElementsAre("4194304", "a"));
  EXPECT_REFUSED(cells("32.000;a"), "f: line 2: the point in 32.000 may mark decimals or thousands");
  EXPECT_THAT(table_of("gpus\tx\n8\t1.250").rows.at(0).cells, ElementsAre("8", "1.250"));
}

TEST(Csv, TakesCommasBetweenThousands) {
  EXPECT_THAT(first_row("gpus,x,id\n\"1,024\",\"1,234.5\",\"2,048\""), ElementsAre("1024", "1234.5", "2,048"));
  EXPECT_THAT(first_row("gpus,x\n\"4,194,304\",\"3,200\""), ElementsAre("4194304", "3200"));
  EXPECT_THAT(first_row("gpus;x;stage_layers\n1 024;1'234,5;8 100"), ElementsAre("1024", "1234.5", "8 100"));
  EXPECT_THAT(first_row("gpus;x\n1,024;1,024"), ElementsAre("1024", "1.024"));
  EXPECT_THAT(first_row("gpus,x\n\"2,4\",1.250"), ElementsAre("2,4", "1.250"));
  EXPECT_THAT(first_row("step_time_s,x\n\"1,024\",\"0,5\""), ElementsAre("1.024", "0.5"));
  EXPECT_REFUSED(first_row("gpus\tx\n8\t1,024"), "f: line 2: the comma in 1,024 may mark decimals or thousands");
  EXPECT_REFUSED(first_row("gpus,x\n32.000,\"0,5\""), "the point in 32.000");
}

TEST(Csv, SaysWhenOnlyTheSeparatorTellsThousands) {
  Warnings warnings;
  table_of("gpus,x\n\"1,024\",1", warnings);
  table_of("step_time_s,x\n\"1,024\",1.5", warnings);
  table_of("gpus,x\n8,\"3,200\"", warnings);
  EXPECT_THAT(warnings.messages(), ElementsAre("f: line 2: 3,200 is read as 3200; for decimals, write a point"));
}

TEST(Csv, LeavesListsAndLabelsAsTheyAre) {
  EXPECT_THAT(first_row("id;stage_layers;x\n1,5;16,16;1,5"), ElementsAre("1,5", "16,16", "1.5"));
  EXPECT_THAT(first_row("id;stage_layers\n1.000;8,8,8,8"), ElementsAre("1.000", "8,8,8,8"));
}

TEST(Csv, TellsALabelWithAHashFromAComment) {
  const CsvTable table = table_of("id,gpus,x\n#1,8,\n# a note, and more\n# padded,,\n#2,16,1\n");
  ASSERT_EQ(table.rows.size(), 2);
  EXPECT_THAT(table.rows[0].cells, ElementsAre("#1", "8", ""));
  EXPECT_EQ(table.rows[1].line, 5);
  EXPECT_THAT(first_row("gpus,id\n#8,a\n16,#b"), ElementsAre("16", "#b"));
}

TEST(Csv, NamesTheLineAndTheCause) {
  EXPECT_REFUSED(table_of("model,gpus\na,1,5"), "f: line 2: the row has 3 cells");
  EXPECT_REFUSED(table_of("model,gpus\n\n\"a,1"), "f: line 3: a quote");
  EXPECT_REFUSED(table_of("gpus,GPUs"), "appears twice");
  EXPECT_REFUSED(table_of("gpus" + std::string(1024, ',') + "x"), "f: line 1: has more than the limit of 1024 columns");
  EXPECT_REFUSED(table_of("a,b\n1,2"), "no row names the columns");
}

}  // namespace
}  // namespace tutti
