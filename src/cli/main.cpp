// The command line: options become variables, which the runtime and the plug-ins read.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/output.hpp"
#include "cards/emulation.hpp"
#include "cli/arguments.hpp"
#include "cli/choices.hpp"
#include "cli/commands.hpp"
#include "cli/completion.hpp"
#include "cli/status.hpp"
#include "launcher/launch.hpp"
#include "launcher/llama/command_line.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::cli {
namespace {

struct Options {
  std::optional<std::string> emulate;
  std::optional<std::string> kernels;
  std::optional<std::string> stats;
  std::string shell;
  Words only;
  AttachOptions attach;
  DoctorOptions doctor;
  Words paths;
  binaries::RepairOptions repair;
  report::Options report;
  bool strict = false;
  bool as_cuda = false;
  bool json = false;
  bool quick = false;
  TenantOptions tenant;
  MetricsOptions metrics;
};

void add_launcher(CLI::App& app, Options& options, const char* name, const char* description,
                  const char* usage) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.usage(usage);
  command.add_flag("--strict", options.strict,
                   "Fail if work falls back to the CPU, or no kernel runs");
  command.add_option("--stats", options.stats, "Write launches, fallbacks and peak memory as JSON")
      ->type_name("FILE");
  command
      .add_option("--memory", options.tenant.memory, "Cap the memory taken on each card, as in 4G")
      ->type_name("SIZE");
  command.add_option("--weight", options.tenant.weight, "Share of the card's time, from 1 to 1000")
      ->type_name("N");
  command.add_option("--name", options.tenant.name, "What status and metrics call this tenant")
      ->type_name("TEXT");
}

void add_sharing_commands(CLI::App& app, Options& options) {
  app.add_subcommand("status", "Show who uses each card")
      ->add_flag("--json", options.json, "Put JSON alone on standard output");
  CLI::App& metrics = *app.add_subcommand("metrics", "Serve who uses each card to Prometheus");
  metrics.add_option("--host", options.metrics.host, "Listen on this address, not on 127.0.0.1")
      ->type_name("ADDRESS");
  metrics.add_option("--port", options.metrics.port, "Listen on this port, not on 9477")
      ->type_name("PORT");
  metrics.add_flag("--once", options.metrics.once, "Print the metrics, and serve nothing");
}

void add_attacher(CLI::App& app, AttachOptions& options, const char* name,
                  const char* description) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("host")->required()->check(CLI::IsMember({"ollama"}))->type_name("");
  command
      .add_option("--program", options.target.program,
                  "Ollama's program, if not that of its service")
      ->type_name("FILE");
  command.add_option("--root", options.target.root, "Work on the system whose / is this folder")
      ->type_name("FOLDER");
  command.add_flag("--json", options.json, "Put JSON alone on standard output");
}

void add_binary_commands(CLI::App& app, Options& options) {
  CLI::App& inspect = *app.add_subcommand("inspect", "Find the GPU code that the driver refuses");
  CLI::App& repair = *app.add_subcommand("repair", "Write copies that the driver accepts");
  for (CLI::App* command : {&inspect, &repair}) {
    command->add_option("path", options.paths, "Libraries, programs, wheels, eggs or folders")
        ->required()
        ->type_name("");
    command->add_flag("--json", options.json, "Put JSON alone on standard output");
  }
  repair.add_option("--output", options.repair.output, "Where the copies go")
      ->required()
      ->type_name("FOLDER");
  repair.add_option("--jit", options.repair.jit, "The driver's libnvidia-ptxjitcompiler")
      ->type_name("FILE");
  repair.add_flag("--redirect", options.repair.redirect,
                  "Print commands that also serve a library opened by its full path");
}

void add_report_command(CLI::App& app, Options& options) {
  CLI::App& command = *app.add_subcommand("report", "Run every check, and write a file to post");
  command.add_flag("--quick", options.report.quick, "Run only a sample of the checks and cases");
  command.add_option("--output", options.report.output, "Write here, not to oldflame-report.md")
      ->type_name("FILE");
  command.add_option("--timeout", options.report.timeout_seconds, "How long it may take in all")
      ->check(CLI::Range(1, 86400).description(""))
      ->type_name("SECONDS");
  command.add_flag("--json", options.json, "Put JSON alone on standard output");
}

CLI::App& add_examiner(CLI::App& app, DoctorOptions& options, const char* name,
                       const char* description) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("--root", options.root, "Read the files of the system whose / is this folder")
      ->type_name("FOLDER");
  command.add_flag("--ask-driver", options.ask_driver, "With --root, also ask the running driver");
  command
      .add_option("--timeout", options.timeout_seconds, "How long the driver has to answer (30)")
      ->check(CLI::Range(1, 3600).description(""))
      ->type_name("SECONDS");
  command.add_flag("--json", options.json, "Put JSON alone on standard output");
  return command;
}

void describe(CLI::App& app, Options& options) {
  app.set_version_flag("--version", "oldflame " OLDFLAME_VERSION);
  app.require_subcommand(0, 1);
  app.fallthrough();
  app.add_option("--emulate", options.emulate,
                 fmt::format("Run on emulated cards, slowly: {}", fmt::join(card_names(), ", ")))
      ->type_name(kCardsType);
  app.add_option("--kernels", options.kernels,
                 fmt::format("Force a kernel set: {}", fmt::join(kernel_set_names(), ", ")))
      ->type_name(kSetType);

  add_launcher(app, options, "serve", "Run llama-server on the card",
               "oldflame serve [OPTIONS] MODEL [llama-server flags]");
  add_launcher(app, options, "run", "Run any command, with the card offered to it",
               "oldflame run [OPTIONS] -- COMMAND...");
  app.get_subcommand("run")->add_flag("--as-cuda", options.as_cuda,
                                      "Give our device to Python scripts that ask for CUDA");
  add_attacher(app, options.attach, "attach", "Add the plug-in to an installed Ollama");
  add_attacher(app, options.attach, "detach", "Take the plug-in out of an installed Ollama");
  add_examiner(app, options.doctor, "doctor",
               "Check the cards, the driver and the installed tools");
  add_examiner(app, options.doctor, "explain", "Give the cause and remedy of the errors in a log")
      .add_option("log", options.doctor.log, "The log's file; by default, standard input")
      ->type_name("");
  add_binary_commands(app, options);
  add_sharing_commands(app, options);
  CLI::App& selftest = *app.add_subcommand("selftest", "Check every kernel against the CPU");
  selftest.add_flag("--quick", options.quick, "Check only one kernel of each kind");
  selftest.add_flag("--json", options.json, "Put JSON alone on standard output");
  CLI::App& bench = *app.add_subcommand("bench", "Time the kernels and a 7B model's steps");
  bench.add_option("--only", options.only, "Run only the cases with this in their names")
      ->type_name("TEXT");
  bench.add_flag("--json", options.json, "Put JSON alone on standard output");
  app.add_subcommand("tune", "Find and keep the fastest settings for this card")
      ->add_flag("--json", options.json, "Put JSON alone on standard output");
  add_report_command(app, options);
  app.add_subcommand("completion", "Print the script that completes these commands in a shell")
      ->add_option("shell", options.shell)
      ->required()
      ->check(CLI::IsMember(shell_names()))
      ->type_name("");
  add_examples(app);
}

template <typename Check>
void export_option(const char* option, const char* variable,
                   const std::optional<std::string>& value, Check check) {
  if (!value) return;
  try {
    check(*value);
  } catch (const std::invalid_argument& error) {
    throw UsageError(std::string(option) + ": " + error.what());
  }
  setenv(variable, value->c_str(), 1);
}

void export_options(const Options& options) {
  export_option("--emulate", "OLDFLAME_EMULATE", options.emulate, cards::parse_emulated_machine);
  export_option("--kernels", "OLDFLAME_KERNELS", options.kernels, cards::parse_kernel_set);
  export_option("--stats", "OLDFLAME_STATS", options.stats, [](const std::string& path) {
    if (!path.starts_with('-')) return;
    throw std::invalid_argument(
        fmt::format("'{}' looks like an option. Name a file, or /dev/stdout.", path));
  });
  if (options.strict) setenv("OLDFLAME_STRICT", "1", 1);
  if (options.as_cuda) setenv("OLDFLAME_AS_CUDA", "1", 1);
  export_tenant_options(options.tenant);
  try {
    runtime::settings();
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
}

Words command_to_serve(const Words& passed) {
  try {
    return launcher::llama::server_command(passed);
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
}

int run(const Words& words) {
  auto [own, passed] = split_arguments(words);
  Options options;
  CLI::App app(
      "Runs stock llama.cpp, Ollama, whisper.cpp, PyTorch and ONNX Runtime on old NVIDIA cards, "
      "with only the driver installed.",
      "oldflame");
  describe(app, options);
  if (!words.empty() && words.front() == kCompleteRequest) {
    return run_complete(app, {words.begin() + 1, words.end()});
  }
  refuse_empty_values(own);
  try {
    std::ranges::reverse(own);  // as CLI11 takes them
    app.parse(own);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(std::string(error.what()) + ". See 'oldflame --help'.");
  }
  // A shell's start-up file runs this, whatever its variables hold.
  if (app.got_subcommand("completion")) return run_completion(options.shell);
  export_options(options);

  if (app.got_subcommand("serve")) {
    return launcher::launch(command_to_serve(passed), launcher::OnSigterm::kEndWithinTenSeconds);
  }
  if (app.got_subcommand("run")) {
    if (passed.empty()) throw UsageError("run needs a command: oldflame run -- COMMAND...");
    return launcher::launch(passed, launcher::OnSigterm::kLeaveItToTheCommand);
  }
  if (app.got_subcommand("attach")) return run_attach(options.attach);
  if (app.got_subcommand("detach")) return run_detach(options.attach);
  if (app.got_subcommand("doctor")) return run_doctor(options.doctor);
  if (app.got_subcommand("explain")) return run_explain(options.doctor);
  if (app.got_subcommand("inspect")) return run_inspect(options.paths, options.json);
  if (app.got_subcommand("repair")) return run_repair(options.paths, options.repair, options.json);
  if (app.got_subcommand("status")) return run_status(options.json);
  if (app.got_subcommand("metrics")) return run_metrics(options.metrics);
  if (app.got_subcommand("selftest")) return run_selftest(options.quick, options.json);
  if (app.got_subcommand("bench")) return run_bench(options.only, options.json);
  if (app.got_subcommand("tune")) return run_tune(options.json);
  if (app.got_subcommand("report")) return run_report(options.report, options.json);
  Words names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  throw UsageError(
      fmt::format("name a command: {}. See 'oldflame --help'.", fmt::join(names, ", ")));
}

}  // namespace
}  // namespace oldflame::cli

int main(int argc, char** argv) {
  using namespace oldflame;
  try {
    const int status = cli::run({argv + std::min(argc, 1), argv + argc});
    base::finish_output();
    return status;
  } catch (const cli::UsageError& error) {
    runtime::log_error(error.what());
    return cli::kWrongUsage;
  } catch (const std::exception& error) {
    runtime::log_error(error.what());
    return cli::kProblemFound;
  }
}
