#include "launcher/ollama/attach_report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace oldflame::launcher::ollama {
namespace {

constexpr const char* kRestart = "sudo systemctl daemon-reload && sudo systemctl restart ollama";

}  // namespace

void print_json(const Outcome& outcome) {
  const auto or_null = [](const std::string& path) {
    return path.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(path);
  };
  auto settings = nlohmann::ordered_json::object();
  for (const auto& [name, value] : outcome.settings) settings[name] = value;
  const nlohmann::ordered_json json = {
      {"changed", outcome.changed},          {"folder", or_null(outcome.folder)},
      {"drop_in", or_null(outcome.drop_in)}, {"settings", settings},
      {"warnings", outcome.warnings},        {"problems", outcome.problems}};
  fmt::println("{}", json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

void print_attached(const Outcome& outcome) {
  fmt::println("{}: {}", outcome.changed ? "Attached" : "Already attached", outcome.folder);
  if (outcome.drop_in.empty()) {
    fmt::println("No systemd service runs this Ollama. Start 'ollama serve' with these variables:");
    for (const auto& [name, value] : outcome.settings) fmt::println("  {}={}", name, value);
  } else {
    fmt::println("The service's settings: {}", outcome.drop_in);
    if (outcome.changed) fmt::println("Now restart it: {}", kRestart);
  }
  fmt::println(
      "Upgrading Ollama deletes that folder and leaves it on the CPU. Run 'oldflame attach ollama' "
      "again after each upgrade, of Ollama or of Oldflame.");
}

void print_detached(const Outcome& outcome) {
  if (!outcome.changed) return fmt::println("Oldflame is not attached; nothing was changed.");
  for (const std::string& path : {outcome.folder, outcome.drop_in}) {
    if (!path.empty()) fmt::println("Detached: {}", path);
  }
  if (outcome.drop_in.empty())
    return fmt::println("Now restart Ollama, without Oldflame's variables.");
  fmt::println("Now restart the service: {}", kRestart);
}

}  // namespace oldflame::launcher::ollama
