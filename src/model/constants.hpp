#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/option_reader.hpp"
#include "model/model.hpp"
#include "tutti/base/value.hpp"

// What a model computes with, beside its shape. None of it bears on time or memory: it is kept so that an export trains
// the same model.

namespace tutti {

/// A name with numbers, spelled as "yarn factor=40 mscale=1".
struct Formula {
  std::string name;
  std::map<std::string, double, std::less<>> numbers;

  /// The stated number, or else the usual one.
  double operator[](std::string_view key) const;
  bool operator==(const Formula& other) const;
  std::string spelled() const;
};

/// By Transformers' names.
struct ModelConstants {
  double rope_theta = 10000;
  Formula rope_scaling{"none"};
  double norm_eps = 1e-5;
  Formula activation;
  Formula routing;
  std::string others;  ///< Those that no export holds, separated by commas.

  bool operator==(const ModelConstants&) const = default;
};

/// Checks the options that state constants, and gives them as they are spelled.
Options read_constant_options(OptionReader& in);
bool is_constant_option(std::string_view name);

/// What the model's options leave out is as in Llama 2, or else as in the best-known model with such blocks.
ModelConstants constants_of(const Model& model);

/// Each stated constant that `written` has otherwise, as "rope_theta 500000 (the file has 10000)".
std::vector<std::string> lost_constants(const Model& model, const ModelConstants& written);

/// The option rope_scaling for that section of a config. Empty for plain rotary positions.
std::string rope_scaling_of(const Value& section);

Options constants_of_preset(std::string_view name);

}  // namespace tutti
