#include "io/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "base/drafts.hpp"
#include "base/interrupt.hpp"
#include "formats/sample.hpp"
#include "io/input.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using namespace std::string_literals;

std::string text_of_bytes(const std::string& bytes) {
  const Scratch scratch;
  return read_text(scratch.file("f", bytes));
}

TEST(Input, UndoesHowAFileWasSaved) {
  EXPECT_EQ(read_text(sample("input-utf16.gz")), "gpus: 8 \U0001F600\n");
  EXPECT_EQ(text_of_bytes("\xEF\xBB\xBFx\r\ny\rz"), "x\ny\nz");
  EXPECT_EQ(text_of_bytes("\xFE\xFF\0x\0\xE9"s), "x\u00e9");
  EXPECT_EQ(text_of_bytes("\xFF\xFEx\0\xAC\x20"s), "x\u20ac");
  EXPECT_EQ(text_of_bytes("8\u00a0GB"), "8 GB");
  EXPECT_EQ(text_of_bytes(""), "");
}

TEST(Input, ReadsAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  ASSERT_EQ(::write(ends[1], "\xFF\xFEx\0", 4), 4);
  ::close(ends[1]);
  EXPECT_EQ(read_text("/dev/fd/" + std::to_string(ends[0])), "x");
  ::close(ends[0]);
}

TEST(Input, RefusesWhatIsCutOrNoText) {
  const std::string gzip_start = "\x1f\x8b\x08\0\0\0\0\0\0\x03"s;
  EXPECT_REFUSED(text_of_bytes(gzip_start), "f: the gzip data is cut short");
  const std::string without_checksum = gzip_start + "\x01\x01\0\xFE\xFFx\0\0\0\0\x01\0\0\0"s;
  EXPECT_REFUSED(text_of_bytes(without_checksum), "f: the gzip data is damaged: incorrect data check");
  EXPECT_REFUSED(text_of_bytes("\xFF\xFE\n\0x"s), "f: line 2: the UTF-16 text is damaged, or cut short");
  EXPECT_REFUSED(text_of_bytes("w\0x\0y\0z\0"s), "binary data, or UTF-16 without its byte-order mark");
  EXPECT_REFUSED(read_text("data"), "data: is a folder");
  EXPECT_REFUSED(read_text("absent"), "absent: cannot be read: No such file");
}

TEST(Input, CanBeInterruptedAtEachPiece) {
  const std::string bytes(std::size_t{1} << 20, ' ');
  int checks = 0;
  const InterruptScope scope([&] { ++checks; });
  Input(bytes, "").bytes();
  EXPECT_GE(checks, 4);
}

TEST(Input, RefusesAGzipBomb) {
  // After its code tables, each zero byte of this deflate block stands for four runs of 258 zeros.
  const std::string start = "\x1f\x8b\x08\0\0\0\0\0\0\x03\xec\xc1\x01\x01\0\0\0\x80\x90\xfe\xaf\xee\x08\x0a"s;
  const std::string bomb = start + std::string(100'000, '\0');
  EXPECT_REFUSED(Input(Scratch().file("f", bomb)).bytes(), "expands to more than 500 times");
}

TEST(Output, LeavesNoDraftWhenASignalEndsTheProgram) {
  const Scratch scratch;
  const std::filesystem::path old = scratch.file("old", "kept");
  const auto interrupted = [](std::ostream&) { std::raise(SIGTERM); };
  const std::vector<FolderFile> files{{"0.json", [](std::ostream&) {}}, {"1.json", interrupted}};
  EXPECT_EXIT((remove_drafts_on_signals(), write_atomically(old, interrupted)), testing::KilledBySignal(SIGTERM), "");
  EXPECT_EXIT((remove_drafts_on_signals(), write_folder(old.parent_path() / "new", files, ".json")),
              testing::KilledBySignal(SIGTERM), "");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(old.parent_path()), {}), 1);
  EXPECT_EQ(read_text(old), "kept");
}

TEST(Output, IsAppendedToTheFileBehindADescriptor) {
  const Scratch scratch;
  const std::string log = scratch.file("log", "earlier\n");
  const int file = ::open(log.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  write_atomically("/dev/fd/" + std::to_string(file), "result\n");
  ::close(file);
  EXPECT_EQ(read_text(log), "earlier\nresult\n");
}

}  // namespace
}  // namespace tutti
