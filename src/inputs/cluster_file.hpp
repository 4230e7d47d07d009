#pragma once

#include <optional>

#include "cluster/cluster.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// Whether any option names or describes a cluster.
bool names_cluster(const Options& options);

/// The cluster of --cluster, a preset or a file, with the other cluster options applied.
Cluster load_cluster(const Options& options, Warnings& warnings);
/// Nothing if the options name no cluster.
std::optional<Cluster> optional_cluster(const Options& options, Warnings& warnings);

/// A cluster file's content. It holds every constant, so that its predictions outlast a change of the presets.
Value cluster_document(const Cluster& cluster);

/// Writes that document: as JSON if the path ends in .json, and otherwise as YAML.
void save_cluster(const Cluster& cluster, const std::string& path);

/// What the document leaves out comes from the presets of its device and network.
/// Throws InputError, naming `source`, for an unknown key or a value out of bounds.
Cluster read_cluster_document(const Value& document, std::string_view source, Warnings& warnings);

/// The same for a document that a program has made, which need not state its format.
Cluster read_cluster_value(Value document, std::string_view source, Warnings& warnings);

}  // namespace tutti
