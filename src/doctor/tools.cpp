#include "doctor/tools.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/shell.hpp"
#include "doctor/build_info.hpp"
#include "doctor/diagnose.hpp"
#include "doctor/facts.hpp"

namespace oldflame::doctor {
namespace {

constexpr int kFirstBranchWithZstd = 550;

// What keeps a backend from a card. Those that come later are nearer to working.
enum class Obstacle { kNoCode, kRuntime, kCompression, kPtx, kLibrary, kCudnn, kNone };

struct Verdict {
  Obstacle obstacle;
  std::string cause;
  std::string reason;
  std::string backend;
};

bool is_toolkit_library(std::string_view name) {
  constexpr std::array kStarts = {"libcublas", "libcudart",   "libcudnn",    "libcufft",
                                  "libcurand", "libcusparse", "libcusolver", "libnvrtc"};
  return std::ranges::any_of(kStarts, [&](const char* start) { return name.starts_with(start); });
}

std::optional<Verdict> check_code(const BuildInfo& build, const Card& card, const Driver& driver) {
  std::set<cards::Arch> targets;
  std::optional<Verdict> nearest;
  for (const auto& [arch, ptx, is_zstd] : build.codes) {
    targets.insert(arch);
    if (ptx > 0 ? arch > card.capability : !cards::cubin_runs_on(arch, card.capability)) continue;
    if (is_zstd && driver.branch() < kFirstBranchWithZstd) {
      nearest = {Obstacle::kCompression, "fatbin-too-new", "its code is compressed with zstd"};
    } else if (ptx > driver.max_ptx()) {
      if (!nearest)
        nearest = {Obstacle::kPtx, "ptx-too-new",
                   "it has only PTX " + cards::dotted(ptx) + " for the card"};
    } else {
      return std::nullopt;
    }
  }
  return nearest.value_or(
      Verdict{Obstacle::kNoCode, "no-kernel-image",
              fmt::format("it is built for sm_{}", fmt::join(targets, ", sm_"))});
}

class Judge {
 public:
  Judge(const Installation& tool, const System& system, const Driver& driver)
      : tool_(tool), system_(system), driver_(driver) {}

  Verdict check(const std::string& backend, const BuildInfo& build, const Card& card) const {
    const std::optional<Verdict> of_code = check_code(build, card, driver_);
    if (of_code && of_code->obstacle == Obstacle::kNoCode) return *of_code;
    for (const std::string& name : build.needed) {
      if (!name.starts_with("libcudart") && !name.starts_with("libcublas")) continue;
      const int major = leading_number(after(name, ".so."));
      if (major > driver_.cuda_version / 1000) {
        return {Obstacle::kRuntime, "driver-too-old",
                fmt::format("it is built with CUDA {}", major)};
      }
    }
    if (of_code) return *of_code;
    const bool is_legacy = card.capability < cards::kFirstCurrentArch;
    // Its own rule, in the releases that compress their code.
    if (tool_.name == "Ollama" && card.capability < 70 && driver_.branch() < 570 &&
        std::ranges::any_of(build.codes, &BuildInfo::Code::is_zstd)) {
      return {Obstacle::kRuntime, "driver-too-old", "it leaves out such a card before driver 570"};
    }
    for (const std::string& name : build.needed) {
      if (is_toolkit_library(name) && !can_find(name, backend, build)) {
        return {Obstacle::kLibrary, "missing-library", "it cannot find " + name};
      }
    }
    const auto is_cudnn = [](const std::string& name) { return name.starts_with("libcudnn"); };
    if (is_legacy && !tool_.cudnn_version.empty() && !is_older(tool_.cudnn_version, "9.11") &&
        (tool_.name == "PyTorch" || tool_.name == "TensorFlow" || tool_.name == "JAX" ||
         std::ranges::any_of(build.needed, is_cudnn))) {
      return {Obstacle::kCudnn, "library-dropped-card", "its cuDNN is " + tool_.cudnn_version};
    }
    return {Obstacle::kNone};
  }

 private:
  bool can_find(const std::string& name, const std::string& backend, const BuildInfo& build) const {
    Strings folders = library_folders(system_);
    folders.insert(folders.end(), tool_.library_folders.begin(), tool_.library_folders.end());
    folders.push_back(folder_of(backend));
    for (const std::string& own : build.own_folders) {
      const size_t rest = std::min(own.find('/'), own.size());
      folders.push_back(
          own.starts_with('$') ? folder_of(system_.resolved(backend)) + own.substr(rest) : own);
    }
    return std::ranges::any_of(folders,
                               [&](const auto& f) { return system_.exists(f + '/' + name); });
  }

  const Installation& tool_;
  const System& system_;
  const Driver& driver_;
};

}  // namespace

Tool judge(const Installation& installation, const System& system, const Survey& survey,
           std::vector<Finding>& findings) {
  Tool tool{installation};
  const std::string title = trimmed(installation.name + ' ' + installation.version);
  const auto report = [&](const Card* card, const std::string& cause, const std::string& seen,
                          const std::string& file) -> Finding& {
    Facts facts = facts_of(survey, card);
    add_tool_facts(installation.name, facts);
    add_library_facts(seen, facts);
    facts["file"] = facts["environment"] = base::shell_quote(file);
    return findings.emplace_back(finding_about(survey, card, cause, seen, facts));
  };
  if (installation.lost_plugin) {
    report(nullptr, "ollama-plugin-removed",
           fmt::format("{} has no oldflame folder among its libraries.", installation.path), "");
  }
  if (std::ranges::none_of(survey.cards, &Card::usable)) {
    tool.native_note = "no card is usable";
    return tool;
  }
  tool.through_oldflame = installation.takes_plugin;

  std::vector<std::pair<std::string, BuildInfo>> builds;
  bool is_unclear = false;
  for (const std::string& backend : installation.backends) {
    const auto build = read_build_info(system.outside(backend));
    if (build && !build->codes.empty()) builds.emplace_back(backend, *build);
    // Only a program, or TensorFlow's main library, may be there without any CUDA in it.
    is_unclear |= !build || contains(backend, "cuda");
  }
  tool.native_note = is_unclear ? "its CUDA code could not be read" : "it is built without CUDA";
  if (is_unclear) tool.native = Tool::Native::kUnknown;

  // The best backend for each card, and then the card that fares worst.
  const Judge check(installation, system, survey.driver);
  std::optional<Verdict> worst;
  const Card* worst_card = nullptr;
  Strings served;
  for (const Card& card : survey.cards) {
    if (!card.usable) continue;
    std::optional<Verdict> best;
    for (const auto& [backend, build] : builds) {
      Verdict verdict = check.check(backend, build, card);
      verdict.backend = backend;
      if (!best || verdict.obstacle > best->obstacle) best = verdict;
    }
    if (best && best->obstacle == Obstacle::kNone) served.push_back(card.name);
    if (best && (!worst || best->obstacle < worst->obstacle)) {
      worst = best;
      worst_card = &card;
    }
  }
  if (worst) {
    tool.native = served.empty() ? Tool::Native::kNo : Tool::Native::kYes;
    tool.native_note =
        served.empty() || worst->obstacle == Obstacle::kNone
            ? worst->reason
            : fmt::format("not on the {}, since {}", worst_card->name, worst->reason);
  }
  if (worst && worst->obstacle != Obstacle::kNone) {
    report(worst_card, worst->cause,
           fmt::format("By itself, {} cannot use the {}: {} ({}).", title, worst_card->name,
                       worst->reason, worst->backend),
           worst->backend)
        .severity = installation.is_attached ? Severity::kNote : Severity::kWarning;
  }
  if (installation.is_too_old && tool.native == Tool::Native::kNo) {
    report(nullptr, "unsupported-tool",
           fmt::format("{} at {}: {}.", title, installation.path, installation.plugin_note), "");
  }
  return tool;
}

}  // namespace oldflame::doctor
