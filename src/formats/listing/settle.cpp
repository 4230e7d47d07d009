#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/listing/assemble.hpp"
#include "formats/text/limits.hpp"
#include "formats/text/place.hpp"

namespace tutti {
namespace {

void order_parts(Listing& listing) {
  std::ranges::stable_sort(listing.parts, {}, &RankListing::rank);
  if (listing.parts.size() == 1) return;
  if (listing.parts.front().rank == unlisted) {
    fail("{}: does not say which rank wrote it; put the rank in its name, as in rank3", listing.parts.front().source);
  }
  const auto twice = std::ranges::adjacent_find(listing.parts, {}, &RankListing::rank);
  if (twice != listing.parts.end()) {
    fail("{} and {} are both of rank {}; give one file for each rank", twice[0].source, twice[1].source, twice->rank);
  }
}

Count stated_ranks(const Listing& listing) {
  const RankListing* stating = nullptr;
  for (const RankListing& part : listing.parts) {
    if (part.world == 0) continue;
    if (stating != nullptr && stating->world != part.world) {
      fail("{} is of a job of {} ranks, but {} of one of {}", stating->source, stating->world, part.source, part.world);
    }
    stating = &part;
  }
  return stating == nullptr ? 0 : stating->world;
}

void settle_ranks(Listing& listing, const Options& options) {
  const std::optional<Count> gpus = options.count("gpus", 1, limits::ranks);
  listing.ranks = stated_ranks(listing);
  if (gpus && listing.ranks != 0 && *gpus != listing.ranks) {
    options.reject("gpus", fmt::format("{} is of a job of {} ranks", listing.source, listing.ranks));
  }
  RankListing& last = listing.parts.back();
  Count least = listing.parts.size() > 1 ? last.rank + last.span : 0;
  for (const RankListing& part : listing.parts) {
    least = std::max(least, part.least_world);
    for (const ListedGroup& group : part.groups) {
      if (!group.lack.empty()) continue;
      least = std::max(least, group.members.empty() ? group.size : std::ranges::max(group.members) + 1);
    }
  }
  listing.ranks_implied = listing.ranks == 0 && !gpus && !options.has("ranks") && listing.parts.size() == 1;
  if (listing.ranks == 0)
    listing.ranks = gpus.value_or(std::max(least, options.count("ranks", 1, limits::ranks).value_or(0)));
  if (listing.ranks < least) {
    fail("{}: the job has {} ranks, but what is listed needs at least {}", listing.source, listing.ranks, least);
  }
  if (last.rank >= listing.ranks) last.rank = unlisted;  // A lone file's name holds some other number.
}

/// "0,2,4" or "0-7".
std::vector<Count> given_members(std::string_view text, std::string_view whole) {
  const auto refuse = [&] { fail("--group {}: must be a name, = and ranks, such as 3=0,8,16 or 3=0-7", whole); };
  std::vector<Count> members;
  for (const auto [first, last] : parse_ranges(text).value_or(std::vector<RankRange>())) {
    if (last >= limits::ranks || std::ssize(members) > limits::ranks) refuse();
    for (Count rank = first; rank <= last; ++rank) members.push_back(rank);
  }
  if (members.empty()) refuse();
  return members;
}

void apply_given_groups(Listing& listing, const Options& options) {
  for (const std::string& given : options.all("group")) {
    const std::vector<Count> members = given_members(text_after(given, "="), given);
    bool applied = false;
    for (RankListing& part : listing.parts) {
      const auto index = part.group_index.find(text_before(given, "="));
      if (index == part.group_index.end()) continue;
      if (listing.parts.size() > 1 && std::ranges::count(members, part.rank) == 0) continue;
      ListedGroup& group = part.groups[index->second];
      group = {.id = group.id, .description = group.description, .size = std::ssize(members), .members = members};
      applied = true;
    }
    if (!applied) fail("--group {}: none of these ranks has such a group in {}", given, listing.source);
  }
}

/// Where every rank is listed, a group's members are the ranks that make calls in it.
std::map<std::string_view, std::vector<Count>> callers_by_group(const Listing& listing) {
  std::map<std::string_view, std::vector<Count>> callers;
  if (!listing.complete()) return callers;
  for (const RankListing& part : listing.parts) {
    std::vector<bool> called(part.groups.size());
    for (const ListedEntry& entry : part.entries) {
      if (!entry.is_call() || called[entry.group]) continue;
      called[entry.group] = true;
      callers[part.groups[entry.group].id].push_back(std::max<Count>(part.rank, 0));
    }
  }
  return callers;
}

void settle_group(ListedGroup& group, Count ranks, const std::vector<Count>& callers) {
  if (group.members.empty() && group.axes.empty() && group.lack.empty()) {
    if (ranks > 0 && (group.everyone || group.size == ranks)) {
      group.members.resize(ranks);
      std::iota(group.members.begin(), group.members.end(), 0);
    } else if (!callers.empty() && (group.size == 0 || group.size == std::ssize(callers))) {
      group.members = callers;
    } else if (group.size != 1) {
      group.lack = fmt::format(
          "the members of the group {0} are not listed; give the files of all ranks, or the "
          "members with --group {0}=0,1,...",
          group.id);
    }
  }
  if (!group.members.empty()) group.size = std::ssize(group.members);
}

}  // namespace

void settle(Listing& listing, const Options& options) {
  order_parts(listing);
  apply_given_groups(listing, options);
  settle_ranks(listing, options);
  auto callers = callers_by_group(listing);
  Count members = 0;
  for (RankListing& part : listing.parts) {
    for (ListedGroup& group : part.groups) {
      settle_group(group, listing.ranks, callers[group.id]);
      members += std::ssize(group.members);
      if (members > limits::listed_members) {
        fail("{}: its groups have more than {} members in all, which is the limit; give fewer ranks' files",
             listing.source, limits::listed_members);
      }
    }
  }
}

}  // namespace tutti
