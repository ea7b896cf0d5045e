#include "kubernetes/plugin/node.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "kubernetes/card_numbers.hpp"
#include "kubernetes/plugin/endpoint.hpp"
#include "kubernetes/plugin/kubelet.hpp"
#include "runtime/log.hpp"

namespace oldflame::kubernetes {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kRound(500);
// Without persistence mode, the driver takes seconds to wake each card.
constexpr std::chrono::seconds kProbePatience(60);

volatile std::sig_atomic_t told_to_stop = 0;

void prepare_folders(const Options& options) {
  if (access(options.plugin_folder().c_str(), W_OK) != 0) {
    throw std::runtime_error(fmt::format(
        "cannot write to '{}'. Run as root on a Kubernetes node, with the kubelet's folder mounted "
        "or named by --kubelet-dir.",
        options.plugin_folder().string()));
  }
  // Pods run as any user. Only the kubelet's default is widened: a folder with another mode was
  // made, and its mode chosen, by somebody else.
  std::error_code error;
  const bool is_new = fs::create_directories(options.share_folder, error);
  const bool is_unclaimed = !error &&
                            fs::status(options.share_folder).permissions() == fs::perms(0755) &&
                            fs::is_empty(options.share_folder);
  if (is_new || is_unclaimed) fs::permissions(options.share_folder, fs::perms(01777), error);
  if (error) {
    throw std::runtime_error(
        fmt::format("cannot prepare '{}' for the ledgers: {}. Choose another with --share-dir.",
                    options.share_folder.string(), error.message()));
  }
}

class Node {
 public:
  explicit Node(const Options& options) : options_(options) {}

  void check_cards() {
    const Listing listing = probe({"/proc/self/exe", "--list-cards"}, kProbePatience);
    report("cards", listing.problems);
    for (const Card& card : listing.cards) {
      if (std::ranges::count(answering_, card) == 0) welcome(card);
    }
    for (const Card& card : answering_) {
      if (std::ranges::count(listing.cards, card.uuid, &Card::uuid) > 0) continue;
      runtime::log_error(
          fmt::format("the {} {} no longer answers, and is marked unhealthy. Look for 'Xid' in the "
                      "node's kernel log.",
                      card.name, card.uuid));
    }
    answering_ = listing.cards;
    for (Endpoint& endpoint : endpoints_) {
      std::vector<Card> own = answering_;
      std::erase_if(own, [&](const Card& card) { return homes_[card.uuid] != &endpoint; });
      endpoint.see_cards(own);
    }
  }

  // With one card behind each name, the scheduler's sum is right as it is.
  void check_pods() {
    if (homes_.size() == endpoints_.size()) return;
    try {
      const UnitIds held = held_devices(options_);
      for (Endpoint& endpoint : endpoints_) endpoint.see_held(held);
      report("pods", {});
    } catch (const std::runtime_error& error) {
      report("pods", {fmt::format("cannot learn which units are in use, so a pod that fits on no "
                                  "single card may be refused instead of waiting: {}",
                                  error.what())});
    }
  }

  void check_registrations() {
    std::vector<std::string> problems;
    for (Endpoint& endpoint : endpoints_) {
      try {
        endpoint.keep_registered();
      } catch (const std::runtime_error& error) {
        problems.emplace_back(error.what());
      }
    }
    report("kubelet", problems);
  }

 private:
  void welcome(const Card& card) {
    const int64_t units = std::max<int64_t>(card.bytes - options_.reserved_bytes, 0) / kUnitBytes;
    runtime::log_note(fmt::format("the {} {} has {} units", card.name, card.uuid, units));
    if (homes_.contains(card.uuid)) return;
    if (options_.per_card) {
      const int number = number_of_card(options_.share_folder, card.uuid);
      endpoints_.emplace_back(options_, fmt::format("{}-{}", options_.resource, number));
    } else if (endpoints_.empty()) {
      endpoints_.emplace_back(options_, options_.resource);
    }
    homes_[card.uuid] = &endpoints_.back();
  }

  // Each problem is logged once for as long as it lasts.
  void report(const std::string& subject, const std::vector<std::string>& problems) {
    std::set<std::string>& known = problems_[subject];
    for (const std::string& problem : problems) {
      if (!known.contains(problem)) runtime::log_warning(problem);
    }
    known = {problems.begin(), problems.end()};
  }

  const Options& options_;
  std::list<Endpoint> endpoints_;
  std::map<std::string, Endpoint*> homes_;  // by UUID, for every card ever seen
  std::vector<Card> answering_;
  std::map<std::string, std::set<std::string>> problems_;
};

}  // namespace

void serve_node(const Options& options) {
  using Clock = std::chrono::steady_clock;
  prepare_folders(options);
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { told_to_stop = 1; });
  Node node(options);
  std::optional<Clock::time_point> checked;
  while (told_to_stop == 0) {
    if (!checked ||
        Clock::now() - *checked > std::chrono::duration<double>(options.check_seconds)) {
      node.check_cards();
      checked = Clock::now();
    }
    node.check_pods();
    node.check_registrations();
    std::this_thread::sleep_for(kRound);
  }
}

}  // namespace oldflame::kubernetes
