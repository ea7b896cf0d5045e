#include "emulator/api/injection.hpp"

#include <execinfo.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "cards/emulation.hpp"
#include "emulator/api/call.hpp"

namespace oldflame::emulator {
namespace {

#define OLDFLAME_NAME(name, ...) #name,
constexpr auto kCallNames = std::to_array<std::string_view>(
    {OLDFLAME_CUDA_REQUIRED_CALLS(OLDFLAME_NAME) OLDFLAME_CUDA_OPTIONAL_CALLS(OLDFLAME_NAME)});
#undef OLDFLAME_NAME

// These end the context.
constexpr std::array kStickyResults = {Result::kIllegalAddress,     Result::kLaunchTimeout,
                                       Result::kIllegalInstruction, Result::kMisalignedAddress,
                                       Result::kLaunchFailed,       Result::kUnknown};

struct Rule {
  std::string call;
  int first = 1;
  bool onward = false;
  Result result{};
  int calls_seen = 0;
};

struct Injection {
  std::optional<Rule> rule;
  std::ofstream site_list;
  std::map<std::string_view, int> calls_made;
  std::set<std::vector<void*>> sites;
};

std::string_view without_version(std::string_view name) { return name.substr(0, name.find("_v")); }

std::optional<Rule> parse_rule(const char* set) {
  if (set == nullptr || *set == '\0') return std::nullopt;
  const std::string_view text = set;
  const std::string_view left = text.substr(0, text.find('='));
  const std::string_view result = text.substr(std::min(left.size() + 1, text.size()));
  const std::string_view name = left.substr(0, left.find(':'));

  Rule rule = {std::string(without_version(name))};
  if (name != left) {
    rule.onward = left.ends_with('+');
    const std::string_view count = left.substr(name.size() + 1);
    rule.first = cards::positive_number(count.substr(0, count.size() - (rule.onward ? 1 : 0)));
  }
  rule.result = result == "lost"      ? Result::kUnknown
                : result == "timeout" ? Result::kLaunchTimeout
                                      : static_cast<Result>(cards::positive_number(result));
  if (rule.first == 0 || rule.result == Result::kSuccess) {
    refuse(Result::kInvalidValue,
           "OLDFLAME_EMULATOR_FAIL is '{}'. Write CALL[:N[+]]=RESULT, where RESULT is an error "
           "number, 'lost' or 'timeout', as in cuMemAlloc:3=2",
           text);
  }
  if (std::ranges::count(kCallNames, rule.call, without_version) == 0 ||
      name.starts_with("cuGetError")) {
    refuse(Result::kInvalidValue, "OLDFLAME_EMULATOR_FAIL: '{}' is no driver call that can fail",
           name);
  }
  return rule;
}

// Several processes add to one list, but no other file may be added to.
void refuse_unless_site_list(const char* path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) || std::filesystem::is_empty(path, ignored))
    return;
  std::array<char, 64> start{};
  std::ifstream(path).get(start.data(), start.size(), ':');
  if (std::ranges::count(kCallNames, std::string_view(start.data()), without_version) == 0) {
    refuse(Result::kInvalidValue,
           "OLDFLAME_EMULATOR_CALL_SITES: '{}' holds something other than a list of calls; name "
           "another file",
           path);
  }
}

Injection& injection() {
  // Never destroyed, as the driver is not.
  static Injection& instance = *[] {
    auto made = std::make_unique<Injection>(parse_rule(std::getenv("OLDFLAME_EMULATOR_FAIL")));
    const char* const path = std::getenv("OLDFLAME_EMULATOR_CALL_SITES");
    if (path != nullptr && *path != '\0') {
      refuse_unless_site_list(path);
      made->site_list.open(path, std::ios::app);
      if (!made->site_list) {
        refuse(Result::kInvalidValue, "OLDFLAME_EMULATOR_CALL_SITES: cannot write to '{}'", path);
      }
    }
    return made.release();
  }();
  return instance;
}

// A site is the whole chain of return addresses, so the host's part of it counts too.
void note_site(Injection& state, std::string_view name) {
  std::vector<void*> chain(256);
  chain.resize(backtrace(chain.data(), static_cast<int>(chain.size())));
  const int count = ++state.calls_made[name];
  if (!state.sites.insert(std::move(chain)).second) return;
  state.site_list << name << ':' << count << '\n' << std::flush;
}

// A call that is made with no context current ends them all.
void end_contexts(const Machine& machine, Result result) {
  if (Context* const current = Machine::current_if_any()) return current->fail(result);
  for (const Device& device : machine.devices_if_any()) {
    if (device.context) device.context->fail(result);
  }
}

}  // namespace

void inject_fault(Machine& machine, std::string_view signature) {
  Injection& state = injection();
  if (!state.rule && !state.site_list.is_open()) return;
  const std::string_view name = without_version(name_in(signature));
  if (state.site_list.is_open() && name.starts_with("cu")) note_site(state, name);
  if (!state.rule || name != state.rule->call) return;

  Rule& rule = *state.rule;
  const int count = ++rule.calls_seen;
  if (count < rule.first || (count > rule.first && !rule.onward)) return;
  if (count == rule.first) {
    report(text_of("{}:{} fails with {}, as asked", name, count, static_cast<int>(rule.result)));
  }
  if (std::ranges::count(kStickyResults, rule.result) != 0) {
    // A kernel's fault shows only once something waits for it.
    if (name == "cuLaunchKernel" || name == "cuGraphLaunch") {
      return machine.current().fail_queued_work(rule.result);
    }
    end_contexts(machine, rule.result);
  }
  throw Error(rule.result);
}

OLDFLAME_EXPORT Result oldflameEmulatorFail(const char* rule) {
  return call([&](Machine&) { injection().rule = parse_rule(rule); });
}

}  // namespace oldflame::emulator
