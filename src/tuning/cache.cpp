#include "tuning/cache.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <system_error>

#include "base/atomic_file.hpp"
#include "runtime/folders.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"
#include "tuning/fields.hpp"

namespace oldflame::tuning {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// Copying and printing JSON recurse, so a file must not choose how deep they go.
constexpr int kMostDepth = 32;

struct Damage : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct NewerFormat : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Json parse(const std::string& text) {
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMostDepth) throw Damage("it is nested too deeply");
    return true;
  };
  Json cache = Json::parse(text, limit_depth, false);
  if (!cache.is_object()) throw Damage("it is not a JSON object");
  const Json format = cache.value("format", Json());
  if (!format.is_number_unsigned() || format == 0) throw Damage("it has no format number");
  if (format.get<uint64_t>() > kCacheFormat) {
    throw NewerFormat(fmt::format("it has format {}, from a newer Oldflame", format.dump()));
  }
  if (!cache.value("cards", Json()).is_object()) throw Damage("it has no table of cards");
  return cache;
}

std::string target_of(const runtime::DeviceInfo& card) { return fmt::format("sm_{}", card.target); }

// Null if there is no such member.
const Json* object_in(const Json* parent, const std::string& key) {
  if (parent == nullptr || !parent->contains(key)) return nullptr;
  const Json& member = parent->at(key);
  if (!member.is_object()) throw Damage(fmt::format("its '{}' is not a JSON object", key));
  return &member;
}

Loaded read_entry(const Json& cache, const runtime::DeviceInfo& card) {
  const Json* const winners = object_in(
      object_in(object_in(object_in(&cache, "cards"), card.name), target_of(card)), "tuning");
  Loaded loaded = {ops::default_tuning(card), winners != nullptr};
  for (const Field& field : kFields) {
    if (winners == nullptr || !winners->contains(field.name)) continue;
    const Json& value = winners->at(field.name);
    if (std::ranges::none_of(field.candidates, [&](int one) { return value == one; })) {
      throw Damage(fmt::format("{} of {} is {:.40}, but must be one of {}", field.name, card.name,
                               value.dump(-1, ' ', true), fmt::join(field.candidates, ", ")));
    }
    loaded.tuning.*field.member = value.get<int>();
  }
  return loaded;
}

Json& make_object(Json& parent, const std::string& key) {
  Json& member = parent[key];
  if (!member.is_object()) member = Json::object();
  return member;
}

void write_entry(Json& cache, const runtime::DeviceInfo& card, const Tuning& tuning) {
  Json& winners = make_object(
      make_object(make_object(make_object(cache, "cards"), card.name), target_of(card)), "tuning");
  // A field that is left out follows the defaults as they improve.
  const Tuning defaults = ops::default_tuning(card);
  for (const Field& field : kFields) {
    winners.erase(field.name);
    if (tuning.*field.member != defaults.*field.member) winners[field.name] = tuning.*field.member;
  }
}

fs::path keep_aside(const fs::path& path, const std::string& text) {
  fs::path aside = path.string() + ".damaged";
  for (int i = 2; fs::exists(fs::symlink_status(aside)); ++i)
    aside = fmt::format("{}.damaged-{}", path.string(), i);
  base::write_atomically(aside, text);
  return aside;
}

// Calls `change` with the file's text while no other writer can, and words its failures.
template <typename Change>
void while_locked(const fs::path& path, Change change) {
  if (path.empty()) {
    throw std::runtime_error(
        "there is no cache folder to keep the tuning in. Set XDG_CACHE_HOME or HOME to an absolute "
        "path.");
  }
  try {
    fs::create_directories(path.parent_path());
    // A file of its own, since replacing the locked file would leave others locking the old one.
    const base::Descriptor lock_file(path.string() + ".lock", O_RDWR | O_CREAT);
    lock_file.lock();
    change(base::read_small_file(path));
  } catch (const NewerFormat& newer) {
    throw std::runtime_error(
        fmt::format("the tuning cache '{}' is left as it is: {}. Tune with that version, or set "
                    "XDG_CACHE_HOME to another folder.",
                    path.string(), newer.what()));
  } catch (const std::system_error& error) {
    throw std::runtime_error(
        fmt::format("cannot write the tuning cache '{}': {}. Move what is in the way, or set "
                    "XDG_CACHE_HOME to a folder that you can write to.",
                    path.string(), error.code().message()));
  }
}

}  // namespace

fs::path cache_path() {
  const fs::path folder = runtime::cache_folder();
  return folder.empty() ? folder : folder / "tuning.json";
}

Loaded load(const fs::path& path, const runtime::DeviceInfo& card) {
  const Tuning defaults = ops::default_tuning(card);
  const auto ignore = [&](std::string_view reason, std::string_view remedy) {
    return Loaded{
        defaults, false,
        fmt::format("the tuning cache '{}' is ignored: {}. {}", path.string(), reason, remedy)};
  };
  try {
    const std::optional<std::string> text = base::read_small_file(path);
    return text ? read_entry(parse(*text), card) : Loaded{defaults};
  } catch (const Damage& damage) {
    return ignore(damage.what(), "Run 'oldflame tune' to mend it, or delete it.");
  } catch (const NewerFormat& newer) {
    return ignore(newer.what(), "Upgrade Oldflame, or set XDG_CACHE_HOME to another folder.");
  } catch (const std::system_error& error) {
    return ignore(error.code().message(), "Make it a readable file, or delete it.");
  }
}

Loaded load_for_use(const runtime::DeviceInfo& card) {
  if (runtime::settings().safe) return {ops::default_tuning(card)};
  Loaded loaded = load(cache_path(), card);
  static std::mutex mutex;
  static std::set<std::string> reported;
  const std::scoped_lock lock(mutex);
  if (!loaded.problem.empty() && reported.insert(loaded.problem).second) {
    runtime::log_warning(loaded.problem);
  }
  return loaded;
}

void require_writable(const fs::path& path) {
  while_locked(path, [](const std::optional<std::string>& text) {
    try {
      if (text) parse(*text);
    } catch (const Damage&) {  // NOLINT(bugprone-empty-catch): save() sets it aside
    }
  });
}

std::optional<fs::path> save(const fs::path& path, const runtime::DeviceInfo& card,
                             const Tuning& tuning) {
  std::optional<fs::path> aside;
  while_locked(path, [&](const std::optional<std::string>& text) {
    Json cache = {{"format", kCacheFormat}};
    try {
      // If only this card's entry is damaged, the others stay.
      if (text) read_entry(cache = parse(*text), card);
    } catch (const Damage&) {
      aside = keep_aside(path, *text);
    }
    write_entry(cache, card, tuning);
    base::write_atomically(path, cache.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
  });
  return aside;
}

}  // namespace oldflame::tuning
