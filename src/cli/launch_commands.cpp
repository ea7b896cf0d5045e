#include "cli/commands.hpp"
#include "launcher/launch.hpp"
#include "launcher/llama/command_line.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::cli {
namespace {

struct {
  std::optional<std::string> stats, memory, weight, name;
  bool strict = false;
  bool as_cuda = false;
} launching;

// The cap of the tenant that we are part of, or 0.
int64_t inherited_cap() {
  try {
    const sharing::Terms terms = runtime::read_settings().terms;
    return terms.tenant.empty() ? 0 : terms.limit_bytes;
  } catch (const std::invalid_argument&) {
    return 0;  // an option may yet replace the variable; if not, it is reported later
  }
}

void export_memory(const std::string& size) {
  const int64_t asked = checking_usage("--memory: ", [&] { return sharing::parse_size(size); });
  if (const int64_t cap = inherited_cap(); cap != 0 && asked > cap) {
    runtime::log_warning(
        fmt::format("--memory {} is more than the {} MiB of the tenant that this runs in, whose "
                    "cap stays. Unset OLDFLAME_TENANT to start a new tenant.",
                    size, cap >> 20));
  } else {
    setenv("OLDFLAME_MEMORY", size.c_str(), 1);
  }
}

int run_server(const Words& passed) {
  const Words command = checking_usage("", [&] { return launcher::llama::server_command(passed); });
  return launcher::launch(command, launcher::OnSigterm::kEndWithinTenSeconds);
}

int run_any_command(const Words& passed) {
  if (passed.empty()) throw UsageError("run needs a command: oldflame run -- COMMAND...");
  return launcher::launch(passed, launcher::OnSigterm::kLeaveItToTheCommand);
}

}  // namespace

void export_launch_options() {
  export_option("--stats", "OLDFLAME_STATS", launching.stats, [](const std::string& path) {
    if (!path.starts_with('-')) return;
    throw std::invalid_argument(
        fmt::format("'{}' looks like an option. Name a file, or /dev/stdout.", path));
  });
  if (launching.strict) setenv("OLDFLAME_STRICT", "1", 1);
  if (launching.as_cuda) setenv("OLDFLAME_AS_CUDA", "1", 1);
  export_option("--weight", "OLDFLAME_WEIGHT", launching.weight, sharing::parse_weight);
  if (launching.name) setenv("OLDFLAME_NAME", launching.name->c_str(), 1);
  if (launching.memory) export_memory(*launching.memory);
}

void add_launch_commands(Program& program) {
  CLI::App& serve = program.add(
      "serve", "Run llama-server on the card",
      {{"Serve a file to this machine", "oldflame serve model.gguf"},
       {"Download a model, and serve it", "oldflame serve -hf USER/REPOSITORY:Q4_K_M"},
       {"Serve the network, to clients that have the key",
        "oldflame serve model.gguf --host 0.0.0.0 --api-key \"$KEY\""},
       {"Leave the rest of the card to others", "oldflame serve --memory 4G model.gguf"},
       {"See llama-server's own flags", "oldflame serve model.gguf --help"}},
      [&] { return run_server(program.passed); });
  serve.usage("oldflame serve [OPTIONS] MODEL [llama-server flags]");
  CLI::App& run = program.add(
      "run", "Run any command, with the card offered to it",
      {{"Start Ollama on the card", "oldflame run -- ollama serve"},
       {"Run a script that was written for CUDA", "oldflame run --as-cuda -- python train.py"},
       {"Fail if any work leaves the card, and keep the counts",
        "oldflame run --strict --stats stats.json -- llama-bench -m model.gguf"}},
      [&] { return run_any_command(program.passed); });
  run.usage("oldflame run [OPTIONS] -- COMMAND...");
  for (CLI::App* command : {&serve, &run}) {
    command->add_flag("--strict", launching.strict,
                      "Fail if work falls back to the CPU, or no kernel runs");
    add_value(*command, "--stats", "FILE", launching.stats,
              "Write launches, fallbacks and peak memory as JSON");
    add_value(*command, "--memory", "SIZE", launching.memory,
              "Cap the memory taken on each card, as in 4G");
    add_value(*command, "--weight", "N", launching.weight,
              "Share of the card's time, from 1 to 1000");
    add_value(*command, "--name", "TEXT", launching.name,
              "What status and metrics call this tenant");
  }
  run.add_flag("--as-cuda", launching.as_cuda,
               "Give our device to Python scripts that ask for CUDA");
}

}  // namespace oldflame::cli
