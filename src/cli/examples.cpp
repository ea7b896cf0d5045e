#include <fmt/format.h>

#include <array>
#include <string_view>
#include "cli/commands.hpp"

namespace oldflame::cli {
namespace {

struct Example {
  std::string_view shown_by;
  std::string_view purpose;
  std::string_view line;
};

constexpr auto kExamples = std::to_array<Example>({
    {"oldflame", "Check the card, the driver and your tools", "oldflame doctor"},
    {"oldflame", "Serve a model with llama.cpp", "oldflame serve model.gguf --port 8080"},
    {"oldflame", "Run a script that was written for CUDA",
     "oldflame run --as-cuda -- python train.py"},
    {"oldflame", "Try it without a card", "oldflame --emulate k80 selftest --quick"},
    {"oldflame", "See a command's options and examples", "oldflame run --help"},

    {"serve", "Serve a file to this machine", "oldflame serve model.gguf"},
    {"serve", "Download a model, and serve it", "oldflame serve -hf USER/REPOSITORY:Q4_K_M"},
    {"serve", "Serve the network, to clients that have the key",
     "oldflame serve model.gguf --host 0.0.0.0 --api-key \"$KEY\""},
    {"serve", "Leave the rest of the card to others", "oldflame serve --memory 4G model.gguf"},
    {"serve", "See llama-server's own flags", "oldflame serve model.gguf --help"},

    {"run", "Start Ollama on the card", "oldflame run -- ollama serve"},
    {"run", "Run a script that was written for CUDA", "oldflame run --as-cuda -- python train.py"},
    {"run", "Fail if any work leaves the card, and keep the counts",
     "oldflame run --strict --stats stats.json -- llama-bench -m model.gguf"},

    {"attach", "Add it to Ollama's service, as root", "oldflame attach ollama"},
    {"attach", "Add it to an Ollama of your own",
     "oldflame attach ollama --program ~/ollama/bin/ollama"},
    {"detach", "Take it out of Ollama's service, as root", "oldflame detach ollama"},

    {"doctor", "Check this machine", "oldflame doctor"},
    {"doctor", "Write the report for a program to read", "oldflame doctor --json"},
    {"explain", "Explain a job's log", "oldflame explain slurm-1234.out"},
    {"explain", "Explain what a program says as it fails",
     "python train.py 2>&1 | oldflame explain"},

    {"inspect", "Judge a whole environment for this machine", "oldflame inspect ~/venv"},
    {"inspect", "Judge a wheel for a V100 with driver 495",
     "oldflame --emulate v100@495 inspect package.whl"},
    {"repair", "Mend a library, and print how to use the copy",
     "oldflame repair libkernels.so --output mended"},

    {"status", "List the cards and their tenants", "oldflame status"},
    {"metrics", "Serve them on 127.0.0.1:9477", "oldflame metrics"},
    {"metrics", "Print them for a textfile collector", "oldflame metrics --once"},

    {"selftest", "Check every kernel, and keep the report",
     "oldflame selftest --json > selftest.json"},
    {"selftest", "Check an older generation's kernels on this card",
     "oldflame --kernels kepler selftest --quick"},
    {"bench", "Time everything, and keep the report", "oldflame bench --json > bench.json"},
    {"bench", "Time one weight type", "oldflame bench --only q4_0"},
    {"tune", "Tune once, while the card is otherwise idle", "oldflame tune"},
    {"report", "Write oldflame-report.md, in five minutes at most", "oldflame report"},
    {"report", "Take a first look", "oldflame report --quick --output first.md"},

    {"completion", "In ~/.bashrc", "source <(oldflame completion bash)"},
    {"completion", "In ~/.zshrc, after compinit", "source <(oldflame completion zsh)"},
    {"completion", "In ~/.config/fish/config.fish", "oldflame completion fish | source"},
});

void add_own_examples(CLI::App& command) {
  std::string text = "EXAMPLES:";
  for (const Example& example : kExamples) {
    if (example.shown_by != command.get_name()) continue;
    text += fmt::format("\n  # {}\n  {}", example.purpose, example.line);
  }
  command.footer(text);
  command.get_formatter()->enable_footer_formatting(false);
}

}  // namespace

void add_examples(CLI::App& app) {
  add_own_examples(app);
  for (CLI::App* command : app.get_subcommands({})) add_own_examples(*command);
}

}  // namespace oldflame::cli
