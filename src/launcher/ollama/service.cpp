#include "launcher/ollama/service.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <iomanip>
#include <map>
#include <sstream>

#include "base/atomic_file.hpp"
#include "launcher/ollama/public_files.hpp"

namespace oldflame::launcher::ollama {
namespace {

namespace fs = std::filesystem;

// The first has precedence.
constexpr std::array kUnitFolders = {"etc/systemd/system", "usr/local/lib/systemd/system",
                                     "usr/lib/systemd/system", "lib/systemd/system"};
constexpr const char* kUnit = "ollama.service";
constexpr const char* kDropInFolder = "ollama.service.d";

constexpr std::string_view kFirstWords = "# Written by 'oldflame attach ollama'";
constexpr std::string_view kFoldersMade = "# Folders made for this file: ";

// The unit and then its drop-ins, in the order in which systemd reads them.
std::vector<fs::path> unit_files(const fs::path& root) {
  std::vector<fs::path> files;
  std::map<fs::path, fs::path> drop_ins;
  for (const char* folder : kUnitFolders) {
    std::error_code absent;
    if (files.empty() && fs::is_regular_file(root / folder / kUnit, absent)) {
      files.push_back(root / folder / kUnit);
    }
    for (const auto& entry : fs::directory_iterator(root / folder / kDropInFolder, absent)) {
      // One that holds secrets may be for root's eyes only.
      if (entry.path().extension() == ".conf" && entry.is_regular_file(absent) &&
          access(entry.path().c_str(), R_OK) == 0) {
        drop_ins.emplace(entry.path().filename(), entry.path());
      }
    }
  }
  if (files.empty()) return {};
  for (const auto& [name, path] : drop_ins) files.push_back(path);
  return files;
}

// The program, if this line is an ExecStart.
std::optional<fs::path> started_by(const std::string& line) {
  std::istringstream words(line);
  std::string key;
  std::getline(words >> std::ws, key, '=');
  if (key.substr(0, key.find_last_not_of(" \t") + 1) != "ExecStart") return std::nullopt;
  std::string program;
  words >> std::quoted(program);
  return program.erase(0, program.find_first_not_of("@-:+!"));  // systemd's own prefixes
}

// With a checksum (FNV-1a) of the rest, by which we know that no edit would be lost.
std::string first_line_for(std::string_view rest) {
  uint32_t sum = 2166136261U;
  for (const char letter : rest) sum = (sum ^ static_cast<uint8_t>(letter)) * 16777619U;
  return fmt::format("{} ({:08x}).\n", kFirstWords, sum);
}

std::string escaped(std::string_view value) {
  std::string text;
  for (const char letter : value) {
    if (letter == '%') {
      text += "%%";
    } else if (letter == '"' || letter == '\\' || static_cast<uint8_t>(letter) < ' ') {
      text += fmt::format("\\x{:02x}", letter);
    } else {
      text += letter;
    }
  }
  return text;
}

std::string text_of(const Variables& variables, int folders_made) {
  std::string rest = fmt::format(
      "# Do not edit it. Settings made with 'systemctl edit ollama' take precedence.\n"
      "{}{}\n[Service]\n",
      kFoldersMade, folders_made);
  for (const auto& [name, value] : variables) {
    rest += fmt::format("Environment=\"{}={}\"\n", name, escaped(value));
  }
  return first_line_for(rest) + rest;
}

}  // namespace

std::optional<Service> find_service(const fs::path& root) {
  const std::vector<fs::path> files = unit_files(root);
  if (files.empty()) return std::nullopt;
  fs::path program;
  for (const fs::path& file : files) {
    std::istringstream lines(base::read_small_file(file).value_or(""));
    for (std::string line; std::getline(lines, line);) program = started_by(line).value_or(program);
  }
  const bool is_ollama = program.is_absolute() && program.filename() == "ollama";
  return Service{is_ollama ? program : fs::path()};
}

DropIn::DropIn(const fs::path& root)
    : path_(root / kUnitFolders.front() / kDropInFolder / "oldflame.conf") {
  const fs::file_status status = fs::symlink_status(path_);
  if (!fs::exists(status)) return;
  state_ = State::kForeign;
  const std::string text =
      fs::is_regular_file(status) ? base::read_small_file(path_).value_or("") : "";
  if (!text.starts_with(kFirstWords)) return;
  const std::string rest = text.substr(text.find('\n') + 1);
  state_ = text.starts_with(first_line_for(rest)) ? State::kOurs : State::kEdited;
  if (const size_t at = rest.find(kFoldersMade); at != std::string::npos) {
    folders_made_ = static_cast<int>(std::strtol(&rest[at + kFoldersMade.size()], nullptr, 10));
  }
}

bool DropIn::write(const Variables& variables) {
  std::vector<fs::path> missing;
  for (fs::path folder = path_.parent_path(); !fs::exists(folder); folder = folder.parent_path()) {
    missing.insert(missing.begin(), folder);
  }
  folders_made_ += static_cast<int>(missing.size());
  try {
    for (const fs::path& folder : missing) make_public_folder(folder);
    return publish(path_, text_of(variables, folders_made_));
  } catch (const std::system_error&) {
    remove_folders();
    throw;
  }
}

void DropIn::remove() {
  fs::remove(path_);
  base::remove_drafts(path_.parent_path());
  remove_folders();
}

void DropIn::remove_folders() const noexcept {
  fs::path folder = path_;
  for (int i = 0; i < folders_made_; ++i) {
    folder = folder.parent_path();
    rmdir(folder.c_str());
  }
}

}  // namespace oldflame::launcher::ollama
