#include "io/json_source.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace tutti {
namespace {

constexpr std::ptrdiff_t longest_json_number = 1024;
constexpr std::string_view json_word_characters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.+-_";

}  // namespace

void JsonSource::refill() {
  const std::ptrdiff_t kept = std::min(at_ - buffer_.data(), longest_json_number);
  const std::ptrdiff_t token_size = token_ != nullptr ? at_ - token_ : kept + 1;
  buffer_.erase(0, static_cast<std::size_t>(at_ - buffer_.data() - kept));
  buffer_ += input_.next();
  at_ = buffer_.data() + kept;
  end_ = buffer_.data() + buffer_.size();
  token_ = token_size <= kept ? at_ - token_size : nullptr;
}

std::string_view JsonSource::token() const {
  if (token_ == nullptr || at_ - token_ > longest_json_number)
    place().reject(fmt::format("a number is longer than the limit of {} digits", longest_json_number));
  return {token_, at_};
}

std::string_view JsonSource::ahead(std::ptrdiff_t size) {
  if (end_ - at_ < size) refill();
  return {at_, std::min(at_ + size, end_)};
}

std::string_view JsonSource::word_before() const {
  const std::string_view taken(buffer_.data(), at_);
  return taken.substr(taken.find_last_not_of(json_word_characters) + 1);
}

std::string_view JsonSource::word_ahead() const {
  const std::string_view rest(at_, end_);
  return rest.substr(0, rest.find_first_not_of(json_word_characters));
}

void JsonSource::find_token() {
  for (char c = *at_; c == ' ' || c == '\n' || c == '\t' || c == '\r' || c == '#'; c = *at_) {
    if (Take() != '#') continue;
    while (!at_end() && *at_ != '\n') Take();
  }
  if (*at_ != 'i' && *at_ != 'n' && *at_ != '-') return;
  const std::size_t sign = *at_ == '-' ? 1 : 0;
  const std::string_view word = ahead(4).substr(sign, 3);
  if (word == "inf" || word == "nan") std::memcpy(at_ + sign, word == "inf" ? "Inf" : "NaN", word.size());
}

std::string_view JsonSource::take_literal() {
  const char* const start = at_;
  char* stop = at_;
  while (static_cast<unsigned char>(*stop) >= ' ' && *stop != '"' && *stop != '\\') ++stop;
  if (stop == end_ && stop != start) --stop;  // Taking the last byte replaces the buffer.
  at_ = stop;
  if (stop != start || *stop == '"' || at_end()) return {start, stop};
  if (*stop == '\\') {
    const std::string_view escaped = ahead(2).substr(1);
    if (!escaped.empty() && contains(R"("\/bfnrtu)", escaped)) return {};
  }
  single_ = Take();
  return {&single_, 1};
}

void JsonSource::refuse_long_string() const {
  place().reject(fmt::format("a string is longer than the limit of {} MiB", limits::string_bytes / mib));
}

}  // namespace tutti
