#pragma once

#include <span>

#include "base/options.hpp"
#include "base/warnings.hpp"
#include "formats/listing/listing.hpp"
#include "formats/recognise.hpp"

namespace tutti {

/// The settled listing of one file of a kind that lists calls. Throws InputError if it is malformed or has none.
Listing read_listing(Input& input, FileKind kind, const Options& options, Warnings& warnings);

/// The same for one file per rank. Of files of several kinds, it reads those of the option "input_format", or else
/// of the most telling kind; files that list no calls are passed over.
Listing read_listing(std::span<const std::string> paths, std::string_view source, const Options& options,
                     Warnings& warnings);

}  // namespace tutti
