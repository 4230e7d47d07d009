#pragma once

#include <map>

#include "model/shape.hpp"
#include "tutti/base/value.hpp"

namespace tutti::hugging_face {

/// Null if the key is absent or null.
const Value* present(const Value& object, std::string_view key);
/// Whether Python would take the value for true. Objects always count.
bool is_set(const Value* value);

/// A language model's config.json as settings, under tutti's names: shape options, keys of blocks, and others that only
/// layers.cpp reads. Messages name the file and the key that a setting came from.
class Config {
 public:
  /// `words` say what a family's code reads, and later ones replace earlier ones:
  ///   heads=32                     a default; ? if the file must give it, and nothing for none
  ///   heads<n_head,num_heads       its keys, of which the last one present counts; dots lead into objects
  ///   heads=32<n_head              both
  ///   !use_cla                     a key that is refused when set
  /// `prefix` stands before each key in messages. Throws InputError, as do the getters.
  Config(const Value& json, std::span<const std::string_view> words, std::string prefix);

  const Options& settings() const { return settings_; }
  bool has(std::string_view name) const { return settings_.has(name); }
  bool is_on(std::string_view name) const { return settings_.toggle(name).value_or(false); }
  /// Of a setting that must be there.
  Count count(std::string_view name, Count least = 1, Count most = max_width) const;
  Count count_or(std::string_view name, Count absent) const;
  std::size_t layers() const { return static_cast<std::size_t>(count("layers", 1, max_layers)); }

  /// As the file has it; null if it is absent or null.
  const Value* value(std::string_view name) const;
  /// For each item of a list, or letter of a text, its position in `choices`. Empty if the file has none; otherwise
  /// there are `least` or more.
  std::vector<std::size_t> kinds(std::string_view name, std::initializer_list<std::string_view> choices,
                                 std::size_t least) const;
  /// For each layer, whether a list of layer numbers has it.
  std::vector<bool> listed_layers(std::string_view name) const;

  /// Messages blame the setting `from`.
  void derive(std::string_view name, Count value, std::string_view from);
  std::string origin(std::string_view name) const;

 private:
  struct Source {
    std::string_view fallback;
    std::string_view keys;
    std::string_view key;  ///< The one that counts.
    const Value* value = nullptr;
  };

  void read(const Value& json, std::string_view name, Source& source);

  std::string prefix_;
  std::map<std::string_view, Source> sources_;
  Options settings_;
};

}  // namespace tutti::hugging_face
