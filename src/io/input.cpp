#include "io/input.hpp"

#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "io/limits.hpp"

namespace tutti {
namespace {

constexpr unsigned input_piece_bytes = 256 * 1024;

/// `units` begin with the byte-order mark.
std::string utf8_of_utf16(std::string units, const std::string& source) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)  // NOLINT(*-cast): so iconv_open fails.
    fail<Error>("{}: this system's iconv cannot read UTF-16; save the file as UTF-8", source);
  std::string text(units.size() / 2 * 3, '\0');
  char* in = units.data();
  char* out = text.data();
  std::size_t in_left = units.size();
  std::size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  if (in_left > 0) {
    fail("{}: line {}: the UTF-16 text is damaged, or cut short in the middle of a character", source,
         std::ranges::count(text, '\n') + 1);
  }
  return text;
}

void unify_line_ends(std::string& text) {
  // Where there are line feeds, a lone carriage return is a progress bar's, and a line end serves for that too.
  std::size_t kept = text.find('\r');
  if (kept == std::string::npos) return;
  for (std::size_t i = kept; i < text.size(); ++i) {
    if (text[i] != '\r') {
      text[kept++] = text[i];
    } else if (text[i + 1] != '\n' && text[i + 1] != '\r') {
      text[kept++] = '\n';
    }
  }
  text.resize(kept);
}

/// Empties the two lines of a Markdown fence around the whole text, which keeps the numbers of the others.
void drop_markdown_fence(std::string& text) {
  constexpr std::string_view fence = "```";
  const std::string_view content = trim(text);
  if (!content.starts_with(fence) || !content.ends_with(fence) || std::ranges::count(content, '\n') == 0) return;
  const std::size_t last_line = text.rfind('\n', text.rfind(fence));
  text.resize(last_line + 1);
  const std::size_t opening = text.find(fence);
  text.erase(opening, text.find('\n', opening) - opening);
}

}  // namespace

void Input::CloseFile::operator()(gzFile_s* file) const { gzclose(file); }

Input::Input(const std::string& path) : source_(path), file_(gzopen(path.c_str(), "rbe")) {
  if (!file_) fail("{}: cannot be read: {}", path, std::strerror(errno));
  piece_ = std::make_unique_for_overwrite<char[]>(input_piece_bytes);  // NOLINT(*-c-arrays)
  unread_ = read_piece();
  constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";
  if (unread_.starts_with(utf8_mark)) {
    unread_.remove_prefix(utf8_mark.size());
  } else if (unread_.starts_with("\xFF\xFE") || unread_.starts_with("\xFE\xFF")) {
    converted_ = utf8_of_utf16(bytes(), source_);
    unread_ = converted_;
    file_.reset();
  }
}

std::string_view Input::read_piece() {
  const int size = gzread(file_.get(), piece_.get(), input_piece_bytes);
  const int system_error = errno;
  int status = Z_OK;
  const std::string_view message = gzerror(file_.get(), &status);
  if (status == Z_ERRNO) {
    check_interrupt();  // Ctrl-C also ends a wait for a pipe.
    if (system_error == EISDIR) fail("{}: is a folder, but a file is needed", source_);
    fail("{}: cannot be read: {}", source_, std::strerror(system_error));
  }
  if (status == Z_BUF_ERROR) fail("{}: the gzip data is cut short", source_);
  if (status != Z_OK) fail("{}: the gzip data is damaged: {}", source_, message.substr(message.rfind(": ") + 2));

  const Count given = gztell(file_.get());
  if (given > limits::streamed_bytes) {
    fail("{}: holds more than the limit of {} GiB", source_, limits::streamed_bytes / mib / 1024);
  }
  // A pipe has no offset.
  const Count stored = given > limits::ratio_free_bytes ? gzoffset(file_.get()) : -1;
  if (stored >= 0 && given / limits::compression_ratio > stored) {
    fail("{}: expands to more than {} times its size, which is the limit; if it is genuine, unpack it first", source_,
         limits::compression_ratio);
  }
  return {piece_.get(), static_cast<std::size_t>(size)};
}

std::string_view Input::head() const { return unread_.substr(0, input_piece_bytes); }

std::string_view Input::next() {
  check_interrupt();
  if (unread_.empty() && file_) unread_ = read_piece();
  const std::string_view piece = head();
  unread_.remove_prefix(piece.size());
  return piece;
}

std::string Input::bytes() {
  std::string all;
  for (std::string_view piece = next(); !piece.empty(); piece = next()) {
    if (std::ssize(all) + std::ssize(piece) > limits::whole_file_bytes) {
      fail("{}: holds more than {} MiB, the limit for this kind of file", source_, limits::whole_file_bytes / mib);
    }
    all += piece;
  }
  return all;
}

std::string Input::text() {
  // Only the start is tested: logs that several processes wrote can have zero bytes further in.
  constexpr std::size_t tested = 512;
  if (const std::size_t zero = head().substr(0, tested).find('\0'); zero != std::string_view::npos) {
    fail("{}: is binary data, or UTF-16 without its byte-order mark, but text is needed: byte {} is zero", source_,
         zero);
  }
  std::string all = bytes();
  unify_line_ends(all);
  drop_markdown_fence(all);
  constexpr std::string_view no_break_space = "\xC2\xA0";  // As in text copied from a web page.
  if (all.find(no_break_space) != std::string::npos) return replace_all(all, no_break_space, " ");
  return all;
}

}  // namespace tutti
