#include "binaries/repair.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "binaries/draft.hpp"
#include "binaries/scan.hpp"

namespace oldflame::binaries {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kComparedBytes = 1 << 20;
constexpr size_t kMostRefusals = 5;

bool same_bytes(Source& a, Source& b) {
  if (a.size() != b.size()) return false;
  for (uint64_t at = 0; at < a.size(); at += kComparedBytes) {
    if (a.read_some(at, kComparedBytes) != b.read_some(at, kComparedBytes)) return false;
  }
  return true;
}

void check_is_same_copy(Source& ours, const fs::path& place) {
  if (fs::is_regular_file(place)) {
    FileSource theirs(place);
    if (same_bytes(ours, theirs)) return;
  }
  throw Unmendable(fmt::format(
      "{} exists and differs. Remove it if it is an earlier copy, or choose another --output",
      place.string()));
}

std::string stamp_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return fmt::format("{}.{}", status.st_size, status.st_mtime);
}

bool is_mendable(Verdict verdict) {
  return verdict == Verdict::kPtxTooNew || verdict == Verdict::kFatbinTooNew;
}

// What rules out a copy before any module is tried.
std::vector<std::string> obstacles(const FileReport& file) {
  if (!file.damage.empty()) return {"it is damaged. Install it again"};
  const bool any_mendable = std::ranges::any_of(file.reasons, &Reason::mendable);
  std::vector<std::string> found;
  for (const Reason& reason : file.reasons) {
    if (reason.verdict == Verdict::kDriverTooOld) {
      found.push_back(reason.text + ". No rewriting helps: use a build for the driver's CUDA");
    } else if (!any_mendable) {
      found.push_back(reason.text + (reason.verdict == Verdict::kNoKernelImage
                                         ? ". Use a build that has this card"
                                         : ". Install one no newer than the driver's CUDA"));
    }
  }
  if (found.empty() && file.in_archive) {
    found.emplace_back("it is in an archive. Install or unpack that, and repair the files");
  }
  return found;
}

void write_copy(Repair& result, const fs::path& copy, const Target& target, const PtxCheck& check) {
  std::error_code absent;
  if (fs::equivalent(result.path, copy, absent)) {
    throw Unmendable("the copy would replace the original. Choose another --output");
  }
  result.stamp = stamp_of(result.path);
  const fs::perms permissions = (fs::status(result.path).permissions() & fs::perms::all) |
                                fs::perms::owner_read | fs::perms::owner_write;
  FileSource source(result.path);
  const Contents contents = scan(source, target.capabilities);
  result.linkage = contents.linkage;
  const std::vector<Verdict> verdicts = judge(contents.modules, target);
  std::optional<Draft> draft;
  for (size_t i = 0; i < verdicts.size() && result.refusals.size() < kMostRefusals; ++i) {
    if (!is_mendable(verdicts[i])) continue;
    const Module& module = contents.modules[i];
    const auto refuse = [&](const std::exception& why) {
      result.refusals.push_back(fmt::format("module {} of {}, at offset {:#x}: {}", i + 1,
                                            verdicts.size(), module.offset, why.what()));
    };
    try {
      const MendedModule mended = mend(source, module, target, check);
      if (!draft) draft.emplace(copy, permissions);
      draft->catch_up(source, module.offset);
      draft->append(mended.bytes);
      ++result.modules;
      result.lowered += mended.lowered;
      result.repacked += mended.repacked;
      result.dropped += mended.dropped;
    } catch (const Unmendable& why) {
      refuse(why);
    } catch (const Damage& why) {
      refuse(why);
    }
  }
  if (!result.refusals.empty()) return;
  if (!draft) throw Damage("it changed while it was read");
  draft->catch_up(source, source.size());

  FileSource written(draft->path());
  const Contents after = scan(written, target.capabilities);
  if (!after.damage.empty() || after.modules.size() != contents.modules.size() ||
      std::ranges::any_of(judge(after.modules, target), is_mendable)) {
    throw Unmendable("the copy does not read back as mended. Please report this");
  }
  if (!draft->publish()) check_is_same_copy(written, copy);
  result.copy = copy;
}

}  // namespace

Repair repair(const FileReport& file, const fs::path& copy, const Target& target,
              const PtxCheck& check) {
  Repair result{.path = file.path, .refusals = obstacles(file)};
  if (!result.refusals.empty()) return result;
  try {
    write_copy(result, copy, target, check);
  } catch (const fs::filesystem_error& error) {
    result.refusals.push_back(
        fmt::format("cannot write {}: {}", copy.string(), error.code().message()));
  } catch (const std::runtime_error& error) {
    result.refusals.emplace_back(error.what());
  }
  if (result.copy.empty()) return {.path = file.path, .refusals = result.refusals};
  for (const Reason& reason : file.reasons) {
    if (!reason.mendable) result.remaining.push_back(reason.text);
  }
  return result;
}

}  // namespace oldflame::binaries
