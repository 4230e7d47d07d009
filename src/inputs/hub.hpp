#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/model.hpp"

// Models by their ids on the Hugging Face Hub, without the network.

namespace tutti {

/// Whether the text has the form OWNER/NAME, and is not the path of a JSON file.
bool is_hub_id(std::string_view text);

/// The config.json of the model's main revision in the cache of Hugging Face's libraries.
std::optional<std::string> find_cached_config(std::string_view id);

/// The preset with the architecture of the published model of this name. The owner may be left out.
std::optional<Model> find_preset_of_hub_id(std::string_view id);

/// Whether the id's owner is one who published presets, or mirrors them. Another's model of the same name may have been
/// changed.
bool is_by_publisher(std::string_view id);

}  // namespace tutti
