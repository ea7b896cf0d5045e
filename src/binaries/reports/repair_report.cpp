#include "binaries/reports/repair_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "binaries/jit.hpp"
#include "binaries/ptx.hpp"
#include "binaries/reports/judged_machine.hpp"
#include "binaries/usage.hpp"
#include "runtime/machine.hpp"

namespace oldflame::binaries {
namespace {

using Json = nlohmann::ordered_json;

struct Verifier {
  std::optional<Jit> jit;
  std::string absence;  // why there is none
};

// A newer compiler serves too, since it holds PTX to the version that the text states.
Verifier find_verifier(const JudgedMachine& machine, const std::string& named) {
  const Target& target = machine.target;
  try {
    const Jit jit(named.empty() ? kJitLibrary : std::filesystem::absolute(named).string());
    for (const cards::Arch capability : target.capabilities) {
      if (jit.knows(target.driver.max_ptx, capability)) continue;
      throw std::runtime_error(fmt::format("the one at hand does not take PTX {} for sm_{}",
                                           cards::dotted(target.driver.max_ptx), capability));
    }
    return {jit};
  } catch (const std::runtime_error& error) {
    const std::string absence =
        fmt::format("there is no JIT of driver {} ({})", target.driver.branch, error.what());
    if (machine.emulated && named.empty()) return {std::nullopt, absence};
    throw std::runtime_error(fmt::format(
        "{}, so no copy can be checked. Name the driver's {} with --jit, or use --emulate without "
        "--jit for unverified copies.",
        absence, kJitLibrary));
  }
}

void print_repair(const Repair& repair, const Verifier& verifier, const Target& target) {
  const auto detail = [](const std::string& text) { fmt::print("  {}.\n", printable(text)); };
  if (repair.copy.empty()) {
    fmt::print("No copy of {}\n", printable(repair.path));
    std::ranges::for_each(repair.refusals, detail);
    return;
  }
  fmt::print("Mended {}\n    as {}\n", printable(repair.path), printable(repair.copy));
  detail(fmt::format("Modules changed: {}. Entries lowered to PTX {}: {}; from zstd to LZ4: {}",
                     repair.modules, cards::dotted(target.driver.max_ptx), repair.lowered,
                     repair.repacked));
  if (repair.dropped > 0) {
    detail(fmt::format("Entries dropped to make room: {}. Use the copy on this kind of card only",
                       repair.dropped));
  }
  detail(verifier.jit ? "The driver's JIT compiled all changed PTX that the card will use"
                      : "The copy is unverified: " + verifier.absence);
  for (const std::string& lack : repair.remaining) detail("Not mended: " + lack);
  if (repair.linkage.kind != Linkage::Kind::kLibrary) {
    detail(repair.linkage.kind == Linkage::Kind::kProgram
               ? "Run the copy in place of the original"
               : "Give the copy to whatever reads or links the original");
  }
}

void print_commands(const char* heading, const std::vector<std::string>& commands) {
  if (commands.empty()) return;
  fmt::print("\n{}\n\n", heading);
  for (const std::string& command : commands) fmt::print("  {}\n", printable(command));
}

// A command with a replaced byte would run without an error, and name another file.
void check_fits_json(const std::vector<std::string>& commands) {
  try {
    std::ignore = Json(commands).dump();
  } catch (const Json::type_error&) {
    throw std::runtime_error(
        "a path in the commands is not UTF-8, which JSON cannot hold. Run this without --json.");
  }
}

Json repair_json(const Repair& repair, bool verified) {
  const bool written = !repair.copy.empty();
  return {{"path", repair.path},
          {"copy", written ? Json(repair.copy) : Json()},
          {"verified", written && verified},
          {"modules", repair.modules},
          {"lowered", repair.lowered},
          {"repacked", repair.repacked},
          {"dropped", repair.dropped},
          {"refusals", repair.refusals},
          {"remaining", repair.remaining}};
}

}  // namespace

bool report_repairs(const std::vector<std::string>& paths, const RepairOptions& options,
                    bool as_json) {
  const std::filesystem::path& output = options.output;
  const JudgedMachine machine = judged_machine();
  if (!machine.problem.empty()) throw std::runtime_error(machine.problem);
  const Target& target = machine.target;
  const Inspection found = inspect(paths, target);
  const Json problems = announce(found.problems);
  const Verifier verifier = find_verifier(machine, options.jit);
  const PtxCheck check = [&](const std::string& ptx, cards::Arch capability) {
    return verifier.jit ? verifier.jit->refusal(ptx, capability)
                        : newer_feature(ptx, target.driver.max_ptx);
  };

  if (!as_json) fmt::print("Repairing for {}.\n\n", machine.description());
  std::vector<Repair> repairs;
  std::map<std::filesystem::path, int> copies_named;
  for (const FileReport& file : found.files) {
    if (file.verdict() == Verdict::kOk) continue;
    // A second file of one name goes to 2/, and so on.
    const auto name = std::filesystem::path(file.path).filename();
    int& earlier = copies_named[name];
    const auto folder = earlier == 0 ? output : output / std::to_string(earlier + 1);
    std::fflush(stdout);
    repairs.push_back(repair(file, folder / name, target, check));
    earlier += repairs.back().copy.empty() ? 0 : 1;
    if (!as_json) print_repair(repairs.back(), verifier, target);
  }

  const Usage usage = usage_of(
      repairs, output, runtime::library_folder() / "liboldflame-redirect.so", options.redirect);
  if (as_json) {
    check_fits_json(usage.commands);
    Json files = Json::array();
    for (const Repair& repair : repairs) {
      files.push_back(repair_json(repair, verifier.jit.has_value()));
    }
    print_document({{"machine", machine.json()},
                    {"files", files},
                    {"commands", usage.commands},
                    {"problems", problems}});
  } else {
    if (repairs.empty()) fmt::print("Found nothing that the driver refuses, and wrote nothing.\n");
    print_commands("Put this in your shell or job script, before the program:", usage.commands);
    if (usage.preloads) {
      fmt::print(
          "\nIf the program opens a library by its full path, as ctypes may, run repair again "
          "with --redirect.\n");
    }
  }
  const bool all = std::ranges::none_of(repairs, [](const Repair& r) { return r.copy.empty(); });
  return all && found.problems.empty();
}

}  // namespace oldflame::binaries
