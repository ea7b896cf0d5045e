#include <csignal>
#include <cstdlib>

#include "base/http_server.hpp"
#include "base/output.hpp"
#include "cli/commands.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"
#include "runtime/settings.hpp"
#include "runtime/tenancy.hpp"
#include "sharing/reports.hpp"

namespace oldflame::cli {
namespace {

// This machine's cards, and any other that has a tenant. Opens no context.
sharing::Usage current_usage() {
  const runtime::Machine& machine = runtime::machine();
  std::vector<sharing::CardFacts> cards;
  cards.reserve(machine.devices.size());
  for (const auto& device : machine.devices) cards.push_back(runtime::facts_of(device->info()));
  sharing::Usage usage = sharing::read_usage(runtime::settings().terms.folder, cards);
  if (usage.cards.empty()) {
    usage.problems.insert(usage.problems.end(), machine.problems.begin(), machine.problems.end());
  }
  return usage;
}

int run_status(bool json) {
  const sharing::Usage usage = current_usage();
  for (const std::string& problem : usage.problems) runtime::log_error(problem);
  base::print_now(json ? sharing::status_json(usage) : sharing::status_text(usage));
  return status_of(usage.problems.empty());
}

int run_metrics(const std::string& host, uint16_t port, bool once) {
  const sharing::Usage usage = current_usage();
  for (const std::string& problem : usage.problems) {
    (once ? runtime::log_error : runtime::log_warning)(problem);
  }
  if (once) {
    base::print_now(sharing::prometheus_text(usage));
    return status_of(usage.problems.empty());
  }
  base::HttpServer server(host, port);
  // There is nothing to save. A container's first process would otherwise ignore these.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { std::_Exit(kFine); });
  runtime::log_note(
      fmt::format("serving {}/metrics from the share folder '{}'", server.url(), usage.folder));
  server.serve({{"/metrics", [] { return sharing::prometheus_text(current_usage()); }},
                {"/health", [] { return "ok\n"; }}});
}

}  // namespace

void add_sharing_commands(Program& program) {
  static std::string host = "127.0.0.1";
  static uint16_t port = 9477;
  static bool once = false;
  program.add_json_flag(program.add("status", "Show who uses each card",
                                    {{"List the cards and their tenants", "oldflame status"}},
                                    [&] { return run_status(program.json); }));
  CLI::App& metrics =
      program.add("metrics", "Serve who uses each card to Prometheus",
                  {{"Serve them on 127.0.0.1:9477", "oldflame metrics"},
                   {"Print them for a textfile collector", "oldflame metrics --once"}},
                  [] { return run_metrics(host, port, once); });
  add_value(metrics, "--host", "ADDRESS", host, "Listen on this address, not on 127.0.0.1");
  add_value(metrics, "--port", "PORT", port, "Listen on this port, not on 9477");
  metrics.add_flag("--once", once, "Print the metrics, and serve nothing");
}

}  // namespace oldflame::cli
