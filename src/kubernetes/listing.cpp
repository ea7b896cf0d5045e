#include "kubernetes/listing.hpp"

#include <fmt/format.h>

#include <sstream>
#include <system_error>

#include "base/process.hpp"

namespace oldflame::kubernetes {
namespace {

Listing failed_listing(const std::string& cause) {
  return {.problems = {fmt::format("the look for cards {}", cause)}};
}

}  // namespace

std::string format_listing(const Listing& listing) {
  std::string text;
  for (const Card& card : listing.cards) {
    text += fmt::format("card {} {} {}\n", card.uuid, card.bytes, card.name);
  }
  for (const std::string& problem : listing.problems) text += fmt::format("problem {}\n", problem);
  return text;
}

Listing parse_listing(std::string_view text) {
  Listing listing;
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string kind;
    words >> kind;
    if (Card card; kind == "card" && words >> card.uuid >> card.bytes) {
      std::getline(words >> std::ws, card.name);
      listing.cards.push_back(std::move(card));
    } else if (std::string rest; kind == "problem" && std::getline(words >> std::ws, rest)) {
      listing.problems.push_back(std::move(rest));
    }
  }
  return listing;
}

Listing probe(const std::vector<std::string>& command, std::chrono::milliseconds patience) try {
  base::Process child(command, {.err = base::ProcessOptions::Output::kInherit});
  const base::Outcome& outcome = child.finish(patience);
  if (outcome.timed_out) {
    return failed_listing(fmt::format("got no answer from the driver in {} ms", patience.count()));
  }
  if (outcome.status.signal != 0) {
    return failed_listing(fmt::format("died of signal {}", outcome.status.signal));
  }
  return parse_listing(outcome.out);
} catch (const std::system_error& error) {
  return failed_listing("could not start: " + error.code().message());
}

}  // namespace oldflame::kubernetes
