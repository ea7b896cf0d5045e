#include "binaries/reports/inspect_report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/shell.hpp"
#include "binaries/inspect.hpp"
#include "binaries/ptx.hpp"
#include "binaries/reports/judged_machine.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::binaries {
namespace {

using Json = nlohmann::ordered_json;
using ImageKind = Image::Kind;

bool lacks_a_library(const FileReport& file) {
  return std::ranges::any_of(file.missing, [](const auto& one) { return one.elsewhere.empty(); });
}

Json file_json(const FileReport& file, bool judged) {
  Json json = {{"path", file.path},
               {"cubins", file.architectures(ImageKind::kCubin)},
               {"ptx", file.architectures(ImageKind::kPtx)},
               {"verdict", judged ? Json(name_of(file.verdict())) : Json()},
               {"reasons", Json::array()},
               {"modules", file.modules},
               {"images", Json::array()},
               {"runtime", file.runtime_major != 0 ? Json(file.runtime_major) : Json()},
               {"compiler", nullptr},
               {"missing_libraries", Json::array()},
               {"found_elsewhere", Json::object()},
               {"damaged", !file.damage.empty()}};
  for (const Reason& reason : file.reasons) {
    json["reasons"].push_back({{"verdict", name_of(reason.verdict)}, {"text", reason.text}});
  }
  for (const auto& [image, count] : file.images) {
    const bool is_ptx = image.kind == ImageKind::kPtx;
    json["images"].push_back({{"kind", is_ptx ? "ptx" : "cubin"},
                              {"arch", image.arch},
                              {"isa", is_ptx ? Json(cards::dotted(image.isa)) : Json()},
                              {"compression", name_of(image.compression)},
                              {"count", count}});
  }
  if (file.compiler) {
    json["compiler"] = {{"name", file.compiler->name},
                        {"cuda", cards::dotted(file.compiler->cuda_version)},
                        {"isa", cards::dotted(file.compiler->isa)}};
  }
  for (const auto& [name, elsewhere] : file.missing) {
    json["missing_libraries"].push_back(name);
    if (!elsewhere.empty()) json["found_elsewhere"][name] = elsewhere;
  }
  return json;
}

std::string holdings_of(const FileReport& file) {
  std::vector<std::string> parts;
  if (const auto cubins = file.architectures(ImageKind::kCubin); !cubins.empty()) {
    parts.push_back(fmt::format("cubins for sm_{}", fmt::join(cubins, ", ")));
  }
  std::map<int, std::set<cards::Arch>> ptx;
  for (const auto& [image, count] : file.images) {
    if (image.kind == ImageKind::kPtx) ptx[image.isa].insert(image.arch);
  }
  for (const auto& [isa, targets] : ptx) {
    parts.push_back(fmt::format("PTX {} for sm_{}", cards::dotted(isa), fmt::join(targets, ", ")));
  }
  if (file.compiler) {
    parts.push_back(
        fmt::format("{} {}", file.compiler->name, cards::dotted(file.compiler->cuda_version)));
  }
  if (parts.empty()) parts.emplace_back("no GPU code of its own");
  if (file.runtime_major != 0) parts.push_back(fmt::format("CUDA {} runtime", file.runtime_major));
  return fmt::to_string(fmt::join(parts, "; "));
}

void print_file(const FileReport& file, bool judged) {
  const auto detail = [](const std::string& text) { fmt::print("{:17}{}\n", "", printable(text)); };
  fmt::print("{:17}{}\n", judged ? name_of(file.verdict()) : "not judged", printable(file.path));
  detail(holdings_of(file));
  for (const Reason& reason : file.reasons) detail(reason.text);
  if (!file.damage.empty()) detail("it is damaged, and only its sound parts are counted");
  for (const auto& [name, elsewhere] : file.missing) {
    detail(fmt::format("needs {}, which the loader will not find{}", name,
                       elsewhere.empty() ? "" : " unless the program first loads " + elsewhere));
  }
}

void print_remedies(const std::vector<FileReport>& files, const JudgedMachine& machine) {
  const std::string emulate =
      machine.emulated ? "--emulate " + base::shell_quote(runtime::settings().emulate) + ' ' : "";
  const cards::DriverBranch& driver = machine.target.driver;
  std::set<std::string> remedies;
  for (const FileReport& file : files) {
    if (lacks_a_library(file)) {
      remedies.insert("Install each missing library, or add its folder to LD_LIBRARY_PATH.");
    }
    if (file.verdict() == Verdict::kOk) continue;
    if (file.verdict() == Verdict::kDriverTooOld) {
      remedies.insert(fmt::format("For driver-too-old, use a build for CUDA {}, or a newer driver.",
                                  machine.target.cuda_major()));
    } else if (file.verdict() == Verdict::kNoKernelImage) {
      remedies.insert(
          "For no-kernel-image, use a build that has this card, or Oldflame's plug-in.");
    } else if (!std::ranges::any_of(file.reasons, &Reason::mendable)) {
      remedies.insert(fmt::format("If a program hands that {}'s PTX to the driver, install {}.{}.",
                                  file.compiler->name, machine.target.cuda_major(),
                                  driver.cuda_version % 1000 / 10));
    } else if (file.in_archive) {
      remedies.insert("Install or unpack the archive, and run 'oldflame repair' on its files.");
    } else {
      remedies.insert(fmt::format("To mend: oldflame {}repair {} --output mended", emulate,
                                  base::shell_quote(printable(file.path))));
    }
  }
  for (const std::string& remedy : remedies) fmt::print("{}\n", remedy);
}

void print_inspection(Inspection found, const JudgedMachine& machine) {
  const bool judged = machine.problem.empty();
  if (judged) fmt::print("Judged for {}.\n\n", machine.description());
  // The worst come last, next to the prompt.
  std::ranges::stable_sort(found.files, {}, &FileReport::verdict);
  std::map<Verdict, size_t> counts;
  for (const FileReport& file : found.files) {
    print_file(file, judged);
    if (judged) ++counts[file.verdict()];
  }
  fmt::print("{}Files seen: {}. With GPU code or ties to CUDA: {}", found.files.empty() ? "" : "\n",
             found.files_seen, found.files.size());
  for (const auto& [verdict, count] : counts) fmt::print(", {} {}", count, name_of(verdict));
  if (!found.problems.empty()) fmt::print(". Problems in reading: {}", found.problems.size());
  fmt::print(".\n");
  print_remedies(found.files, machine);
}

}  // namespace

bool report_inspection(const std::vector<std::string>& paths, bool as_json) {
  const JudgedMachine machine = judged_machine();
  const bool judged = machine.problem.empty();
  const Inspection found = inspect(paths, machine.target);
  const Json problems = announce(found.problems);
  if (as_json) {
    Json files = Json::array();
    for (const FileReport& file : found.files) files.push_back(file_json(file, judged));
    print_document({{"machine", machine.json()},
                    {"files", files},
                    {"files_seen", found.files_seen},
                    {"problems", problems}});
  } else {
    print_inspection(found, machine);
  }
  std::fflush(stdout);
  if (!judged) runtime::log_error(machine.problem);
  const bool fine = std::ranges::all_of(found.files, [](const FileReport& file) {
    return file.verdict() == Verdict::kOk && !lacks_a_library(file);
  });
  return judged && fine && found.problems.empty();
}

}  // namespace oldflame::binaries
