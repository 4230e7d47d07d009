#include "io/input.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/limits.hpp"

namespace tutti {

enum class TextEncoding : std::uint8_t { undecided, utf8, utf16_little, utf16_big };

namespace {

constexpr std::size_t input_piece_bytes = std::size_t{256} * 1024;

/// Without a mark, UTF-16 shows in the zero halves of its first characters. Removes the mark.
TextEncoding take_encoding(std::string_view& start) {
  const auto take = [&](std::string_view mark) {
    const bool found = start.starts_with(mark);
    if (found) start.remove_prefix(mark.size());
    return found;
  };
  if (take("\xEF\xBB\xBF")) return TextEncoding::utf8;
  if (take("\xFF\xFE")) return TextEncoding::utf16_little;
  if (take("\xFE\xFF")) return TextEncoding::utf16_big;
  constexpr std::size_t sampled = 8;
  const auto zero_at = [&](std::size_t parity) {
    if (start.size() < sampled) return false;
    for (std::size_t i = 0; i < sampled; ++i) {
      if ((start[i] == '\0') != (i % 2 == parity)) return false;
    }
    return true;
  };
  if (zero_at(1)) return TextEncoding::utf16_little;
  return zero_at(0) ? TextEncoding::utf16_big : TextEncoding::utf8;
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

/// Stored bytes, then those with gzip undone, then those as UTF-8.
class Input::Layers {
 public:
  Layers(const std::string& source, int file, std::string_view memory)
      : source_(source), file_(file), memory_(memory) {}
  Layers(const Layers&) = delete;
  Layers& operator=(const Layers&) = delete;
  ~Layers() {
    if (gzipped_) inflateEnd(&zlib_);
  }

  std::string_view decoded() {
    for (;;) {
      std::string_view piece = plain();
      if (piece.empty()) {
        if (!half_unit_.empty()) fail("{}: the UTF-16 text is cut short in the middle of a character", source_);
        return {};
      }
      if (encoding_ == TextEncoding::undecided) encoding_ = take_encoding(piece);
      if (encoding_ != TextEncoding::utf8) piece = from_utf16(piece);
      if (!piece.empty()) return piece;
    }
  }

 private:
  std::string_view stored() {
    if (!file_) {
      const std::string_view piece = memory_.substr(0, input_piece_bytes);
      memory_.remove_prefix(piece.size());
      return piece;
    }
    if (!stored_) stored_ = std::make_unique_for_overwrite<char[]>(input_piece_bytes);  // NOLINT(*-c-arrays)
    std::size_t filled = 0;
    while (filled < input_piece_bytes) {
      const ssize_t got = ::read(file_.get(), stored_.get() + filled, input_piece_bytes - filled);
      if (got == 0) break;
      if (got > 0) {
        filled += static_cast<std::size_t>(got);
      } else if (errno == EISDIR) {
        fail("{}: is a folder, but a file is needed", source_);
      } else if (errno != EINTR) {
        fail("{}: cannot be read: {}", source_, std::strerror(errno));
      }
    }
    return {stored_.get(), filled};
  }

  std::string_view plain() {
    std::string_view piece = gzipped_ ? inflated() : stored();
    if (!started_ && piece.starts_with("\x1f\x8b")) {
      if (inflateInit2(&zlib_, MAX_WBITS + 16) != Z_OK) fail<Error>("{}: zlib could not be started", source_);
      gzipped_ = true;
      feed(piece);
      piece = inflated();
    }
    started_ = true;
    plain_bytes_ += std::ssize(piece);
    if (plain_bytes_ > limits::streamed_bytes) {
      fail("{}: holds more than the limit of {} GiB", source_, limits::streamed_bytes / mib / 1024);
    }
    if (gzipped_ && plain_bytes_ > limits::ratio_free_bytes &&
        plain_bytes_ / limits::compression_ratio > gzip_bytes_ - zlib_.avail_in) {
      fail("{}: expands to more than {} times its size, which is the limit; if it is genuine, unpack it first", source_,
           limits::compression_ratio);
    }
    return piece;
  }

  void feed(std::string_view piece) {
    zlib_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(piece.data()));  // NOLINT(*-cast): zlib only reads it.
    zlib_.avail_in = static_cast<uInt>(piece.size());
    gzip_bytes_ += std::ssize(piece);
  }

  std::string_view inflated() {
    inflated_.resize(input_piece_bytes);
    zlib_.next_out = reinterpret_cast<Bytef*>(inflated_.data());  // NOLINT(*-cast)
    zlib_.avail_out = static_cast<uInt>(inflated_.size());
    while (zlib_.avail_out > 0) {
      if (zlib_.avail_in == 0) feed(stored());
      if (member_ended_) {
        if (zlib_.avail_in == 0) break;
        inflateReset(&zlib_);  // Gzip files may be joined end to end.
      }
      const int status = inflate(&zlib_, Z_NO_FLUSH);
      member_ended_ = status == Z_STREAM_END;
      if (status == Z_BUF_ERROR) fail("{}: the gzip data is cut short after {} bytes", source_, gzip_bytes_);
      if (status != Z_OK && !member_ended_) {
        fail("{}: the gzip data is damaged: {}", source_, zlib_.msg != nullptr ? zlib_.msg : "unknown cause");
      }
    }
    return std::string_view(inflated_).substr(0, inflated_.size() - zlib_.avail_out);
  }

  std::string_view from_utf16(std::string_view piece) {
    const std::string units = half_unit_ + std::string(piece);
    const std::size_t low = encoding_ == TextEncoding::utf16_little ? 0 : 1;
    const auto unit = [&](std::size_t at) -> char32_t {
      return static_cast<unsigned char>(units[at + low]) + (static_cast<unsigned char>(units[at + 1 - low]) * 256U);
    };
    converted_.clear();
    std::size_t at = 0;
    for (; at + 2 <= units.size(); at += 2) {
      char32_t code = unit(at);
      if (code >= 0xD800 && code < 0xDC00) {
        if (at + 4 > units.size()) break;
        at += 2;
        code = 0x10000 + ((code - 0xD800) << 10U) + (unit(at) & 0x3FFU);
      }
      append_utf8(converted_, code);
    }
    half_unit_ = units.substr(at);
    return converted_;
  }

  const std::string& source_;
  Descriptor file_;
  std::string_view memory_;
  std::unique_ptr<char[]> stored_;  // NOLINT(*-c-arrays): not zeroed, so a small file touches few pages.
  std::string inflated_;
  std::string converted_;
  std::string half_unit_;
  z_stream zlib_{};
  Count gzip_bytes_ = 0;
  Count plain_bytes_ = 0;
  bool started_ = false;
  bool gzipped_ = false;
  bool member_ended_ = false;
  TextEncoding encoding_ = TextEncoding::undecided;
};

Input::Input(const std::string& path) : source_(path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail("{}: cannot be read: {}", path, std::strerror(errno));
  layers_ = std::make_unique<Layers>(source_, file, std::string_view());
}

Input::Input(std::string_view bytes, std::string_view source)
    : source_(source), layers_(std::make_unique<Layers>(source_, -1, bytes)) {}

Input::~Input() = default;

std::string_view Input::head() {
  head_pending_ = true;
  while (head_.size() < input_piece_bytes) {
    const std::string_view piece = layers_->decoded();
    if (piece.empty()) break;
    head_ += piece;
  }
  return head_;
}

std::string_view Input::next() {
  if (!head_pending_) return layers_->decoded();
  head_pending_ = false;
  return head_;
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
    fail("{}: is binary data, but text is needed: byte {} is zero", source_, zero);
  }
  std::string all = bytes();
  unify_line_ends(all);
  drop_markdown_fence(all);
  constexpr std::string_view no_break_space = "\xC2\xA0";  // As in text copied from a web page.
  if (all.find(no_break_space) != std::string::npos) return replace_all(all, no_break_space, " ");
  return all;
}

void append_utf8(std::string& text, char32_t code) {
  if (code >= 0xD800 && code < 0xE000) code = 0xFFFD;
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const unsigned trailing = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  text.push_back(static_cast<char>((0xFF80U >> trailing) | (code >> (6 * trailing))));
  for (unsigned i = trailing; i-- > 0;) text.push_back(static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU)));
}

}  // namespace tutti
