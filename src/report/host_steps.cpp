// Each host runs a tiny model twice: by itself on the CPU, and under `oldflame run` on the card.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <fstream>

#include "doctor/system.hpp"
#include "report/local_server.hpp"
#include "report/models.hpp"
#include "report/steps.hpp"

namespace oldflame::report {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// Long enough for the tiled kernels. The tokens after it are decoded, and from the third replayed.
constexpr const char* kPrompt = "An old card may still have a few good years of work left in it.";
constexpr int kNewTokens = 8;
// Both sides round activations to 8 bits for quantised weights, each in its own way. On the
// emulator that moves a probability by up to 0.03.
constexpr double kLlamaTolerance = 0.08;
// The CPU rounds activations to F16, and takes GELU from a table.
constexpr double kWhisperTolerance = 0.02;
// Both sides compute in FP32, and differ only in the order of their sums.
constexpr double kPythonTolerance = 1e-4;

constexpr const char* kStatsFile = "stats.json";

enum class Side { kCpu, kCard };

struct Prediction {
  std::string text;
  std::vector<double> probabilities;  // of each token; Ollama before 0.12.11 gives none
  std::string log;
};

std::string name_of_side(Side side) { return side == Side::kCpu ? "on the CPU" : "on the card"; }

Words command_on(Side side, const Session& session, const Words& command) {
  if (side == Side::kCpu) return command;
  Words words = own_command({"run", "--strict", "--stats", session.folder() / kStatsFile, "--"});
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

// The user's settings of the hosts could name other models, ports and devices, and a proxy has no
// part in a talk over loopback.
Variables variables_on(Side side) {
  Variables variables = only_the_first_card();
  if (side == Side::kCpu) variables["CUDA_VISIBLE_DEVICES"] = "-1";
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (name.starts_with("LLAMA_") || name.starts_with("OLLAMA_") || name.starts_with("GGML_") ||
        cards::normalised(name).ends_with("_proxy")) {
      variables[name] = std::nullopt;
    }
  }
  variables["OMP_NUM_THREADS"] = "1";
  variables["PYTHONSAFEPATH"] = "1";  // no file of the working folder is imported
  variables["ORT_DISABLE_TELEMETRY"] = "1";
  return variables;
}

// Null if the file is missing or holds no JSON.
Json json_in(const fs::path& path) {
  const Json json = Json::parse(std::ifstream(path), nullptr, /*allow_exceptions=*/false);
  return json.is_object() ? json : Json();
}

// Agreement counts only if the card did the work.
Outcome host_outcome(const Session& session, bool agrees, const std::string& comparison,
                     const std::string& log) {
  const Json stats = json_in(session.folder() / kStatsFile);
  const int64_t launches = stats.is_null() ? 0 : stats.value("launches", int64_t{0});
  if (launches == 0) return {Status::kFailed, "no kernel ran on the card", last_lines(log)};
  if (!stats.at("fallbacks").empty()) {
    return {Status::kFailed, "operators fell back to the CPU", last_lines(log)};
  }
  const std::string summary = fmt::format("{}; {} kernel launches", comparison, launches);
  if (agrees) return {Status::kPassed, summary};
  return {Status::kFailed, summary, last_lines(log)};
}

Outcome compare_sides(const Session& session, double tolerance,
                      const std::function<Prediction(Side)>& predict) {
  const Prediction cpu = predict(Side::kCpu);
  if (cpu.text.empty()) return {Status::kFailed, "on the CPU: no tokens", last_lines(cpu.log)};
  const Prediction card = predict(Side::kCard);
  if (card.text != cpu.text || card.probabilities.size() != cpu.probabilities.size()) {
    return host_outcome(session, false, "other tokens than the CPU's",
                        fmt::format("{}\nCPU:  {}\nCard: {}\n", card.log, cpu.text, card.text));
  }
  if (cpu.probabilities.empty()) return host_outcome(session, true, "the CPU's tokens", card.log);
  double worst = 0;
  for (size_t i = 0; i < cpu.probabilities.size(); ++i) {
    const double difference = std::abs(card.probabilities[i] - cpu.probabilities[i]);
    worst = std::isnan(difference) ? difference : std::max(worst, difference);
  }
  return host_outcome(
      session, worst <= tolerance,
      fmt::format("the CPU's {} tokens, with probabilities off by {:.4f} (limit {})",
                  cpu.probabilities.size(), worst, tolerance),
      card.log);
}

// Both servers write NaN as null.
std::vector<double> probabilities_in(const Json& tokens) {
  std::vector<double> probabilities;
  for (const Json& token : tokens) {
    const Json& logarithm = token.at("logprob");
    probabilities.push_back(logarithm.is_number() ? std::exp(logarithm.get<double>()) : NAN);
  }
  return probabilities;
}

// doctor may have found another program of the same installation.
std::string program_beside(const doctor::Installation& host, const std::string& name) {
  const fs::path program = fs::absolute(host.path).replace_filename(name);
  if (!fs::exists(program)) throw StepEnded({Status::kNotRun, "it has no " + name});
  return program;
}

Outcome check_llama(Session& session, const doctor::Installation& host) {
  const std::string program = program_beside(host, "llama-server");
  const std::string model = session.write("model.gguf", llama_model());
  return compare_sides(session, kLlamaTolerance, [&](Side side) {
    const int port = free_port();
    Words command = {program,
                     "--model",
                     model,
                     "--host",
                     kLoopback,
                     "--port",
                     std::to_string(port),
                     "--threads",
                     "1",
                     "--ctx-size",
                     "256",
                     "--parallel",
                     "1",
                     "--no-warmup"};
    command.insert(command.end(), {side == Side::kCpu ? "--device" : "--gpu-layers",
                                   side == Side::kCpu ? "none" : "99"});
    LocalServer server(session, name_of_side(side), command_on(side, session, command),
                       variables_on(side), port, "/health");
    const Json reply = server.post(
        "/completion",
        {{"prompt", kPrompt}, {"n_predict", kNewTokens}, {"temperature", 0}, {"n_probs", 2}});
    return Prediction{reply.at("content"), probabilities_in(reply.at("completion_probabilities")),
                      server.stop()};
  });
}

// Ollama gets a home of its own, since it writes a key and its settings there.
Variables private_ollama(const Session& session, Side side, int port) {
  Variables variables = variables_on(side);
  variables["HOME"] = session.folder();
  variables["OLLAMA_MODELS"] = session.folder() / "models";
  variables["OLLAMA_HOST"] = fmt::format("{}:{}", kLoopback, port);
  variables["OLLAMA_NO_CLOUD"] = "1";
  // The tuning, and what the driver has compiled already, stay within reach.
  if (const auto home = doctor::variable("HOME"); home && side == Side::kCard) {
    variables["XDG_CACHE_HOME"] = doctor::variable("XDG_CACHE_HOME").value_or(*home + "/.cache");
    variables["CUDA_CACHE_PATH"] =
        doctor::variable("CUDA_CACHE_PATH").value_or(*home + "/.nv/ComputeCache");
  }
  // With no backend of this name, it does not spend time looking for cards.
  if (side == Side::kCpu) variables["OLLAMA_LLM_LIBRARY"] = "cpu";
  return variables;
}

Outcome check_ollama(Session& session, const doctor::Installation& host) {
  const std::string program = program_beside(host, "ollama");
  session.write("model.gguf", llama_model());
  const std::string recipe = session.write("Modelfile", "FROM ./model.gguf\n");
  return compare_sides(session, kLlamaTolerance, [&](Side side) {
    const int port = free_port();
    const Variables variables = private_ollama(session, side, port);
    LocalServer server(session, name_of_side(side), command_on(side, session, {program, "serve"}),
                       variables, port, "/api/version");
    if (side == Side::kCpu) {
      const Ending made = Job(session, {program, "create", "tiny", "-f", recipe}, variables).wait();
      if (!made.succeeded()) throw StepEnded(failure_of("ollama create", made));
    }
    const Json options = {{"temperature", 0},          {"repeat_penalty", 1},
                          {"num_predict", kNewTokens}, {"num_ctx", 256},
                          {"num_thread", 1},           {"num_gpu", side == Side::kCpu ? 0 : 99}};
    const Json reply = server.post("/api/generate", {{"model", "tiny"},
                                                     {"prompt", kPrompt},
                                                     {"raw", true},
                                                     {"stream", false},
                                                     {"logprobs", true},
                                                     {"options", options}});
    return Prediction{reply.at("response"), probabilities_in(reply.value("logprobs", Json())),
                      server.stop()};
  });
}

Outcome check_whisper(Session& session, const doctor::Installation& host) {
  const std::string program = program_beside(host, "whisper-cli");
  const std::string model = session.write("model.bin", whisper_model());
  const std::string sound = session.write("noise.wav", whisper_sound());
  return compare_sides(session, kWhisperTolerance, [&](Side side) {
    const std::string transcript = session.folder() / (side == Side::kCpu ? "cpu" : "card");
    Words command = {program, "--model", model, "--file", sound, "--output-file", transcript};
    command.insert(command.end(),
                   {"--threads", "1", "--beam-size", "1", "--best-of", "1", "--duration", "1200",
                    "--no-fallback", "--no-timestamps", "--output-json-full"});
    if (side == Side::kCpu) command.emplace_back("--no-gpu");
    const Ending ending =
        Job(session, command_on(side, session, command), variables_on(side)).wait();
    const Json result = json_in(transcript + ".json");
    if (!ending.succeeded() || result.is_null())
      throw StepEnded(failure_of(name_of_side(side), ending));
    Prediction prediction = {.log = ending.output};
    for (const Json& segment : result.at("transcription")) {
      for (const Json& token : segment.at("tokens")) {
        prediction.text += token.at("id").dump() + ' ';
        prediction.probabilities.push_back(token.at("p"));
      }
    }
    return prediction;
  });
}

// The one whose packages doctor has listed.
std::string python_on_path() {
  for (const std::string& folder : doctor::folders_in("PATH")) {
    for (const char* name : {"python3", "python"}) {
      const fs::path program = fs::absolute(fs::path(folder) / name);
      if (access(program.c_str(), X_OK) == 0) return program;
    }
  }
  throw StepEnded({Status::kNotRun, "there is no Python on PATH"});
}

// One process computes both sides. python/oldflame/report says what it writes.
Outcome check_in_python(Session& session, const char* module) {
  const fs::path file = session.folder() / "finding.json";
  const Words command = command_on(Side::kCard, session, {python_on_path(), "-m", module, file});
  const Ending ending = Job(session, command, variables_on(Side::kCard)).wait();
  const Json finding = json_in(file);
  if (finding.contains("skipped")) return {Status::kNotRun, "see below", finding.at("skipped")};
  if (!ending.succeeded() || finding.is_null())
    return failure_of(name_of_side(Side::kCard), ending);
  const double error = finding.at("error").is_number() ? finding.at("error").get<double>() : NAN;
  return host_outcome(
      session, error <= kPythonTolerance,
      fmt::format("relative error {:.1e} against the CPU (limit {:.0e})", error, kPythonTolerance),
      ending.output);
}

struct HostCheck {
  const char* name;  // as doctor has it
  double weight;
  Outcome (*run)(Session&, const doctor::Installation&);
};

constexpr auto kHostChecks = std::to_array<HostCheck>({
    {"llama.cpp", 15, check_llama},
    {"Ollama", 25, check_ollama},
    {"whisper.cpp", 10, check_whisper},
    {"PyTorch", 30,
     [](Session& session, const doctor::Installation&) {
       return check_in_python(session, "oldflame.report.torch_model");
     }},
    {"ONNX Runtime", 15,
     [](Session& session, const doctor::Installation&) {
       return check_in_python(session, "oldflame.report.onnx_model");
     }},
});

Step not_run(const char* name, const Outcome& outcome) {
  return {name, 0, [outcome](Session&) { return outcome; }};
}

}  // namespace

std::vector<Step> host_steps(const std::vector<doctor::Installation>& installations) {
  std::vector<Step> steps;
  for (const HostCheck& check : kHostChecks) {
    const auto host = std::ranges::find(installations, check.name, &doctor::Installation::name);
    if (host == installations.end()) {
      steps.push_back(not_run(check.name, {Status::kNotRun, "not found on PATH or in its Python"}));
    } else if (!host->takes_plugin) {
      steps.push_back(
          not_run(check.name, {Status::kNotRun, "it cannot use Oldflame", host->plugin_note}));
    } else {
      steps.push_back({check.name, check.weight, [&check, found = *host](Session& session) {
                         return check.run(session, found);
                       }});
    }
  }
  return steps;
}

}  // namespace oldflame::report
