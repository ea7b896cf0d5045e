#include "doctor/log_reader.hpp"

#include <algorithm>
#include <array>

#include "cards/card_models.hpp"
#include "doctor/plain_text.hpp"

namespace oldflame::doctor {
namespace {

constexpr size_t kPieceBytes = 1 << 20;
// Pieces overlap, so that each sign lies well inside one, with the rest of its line.
constexpr size_t kOverlapBytes = 32 << 10;
constexpr size_t kEdgeLetters = 400;
constexpr size_t kContextLetters = 120;

// The first that a log names is taken for its source, so those built on others come first.
constexpr auto kToolNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"ollama", "Ollama"},
    {"whisper.cpp", "whisper.cpp"},
    {"whisper_init", "whisper.cpp"},
    {"ggml", "llama.cpp"},
    {"llama.cpp", "llama.cpp"},
    {"vllm", "vLLM"},
    {"ctranslate2", "CTranslate2"},
    {"faster_whisper", "CTranslate2"},
    {"onnxruntime", "ONNX Runtime"},
    {"jax", "JAX"},
    {"tensorflow", "TensorFlow"},
    {"cupy", "CuPy"},
    {"torch", "PyTorch"},
});

struct Span {
  size_t begin;
  size_t end;
};

// The lines of a match, as far as they are near it.
Span lines_around(const std::string& text, size_t first, size_t last) {
  Span span{first, last + 1};
  while (span.begin > 0 && text[span.begin - 1] != '\n' && first - span.begin < kContextLetters) {
    --span.begin;
  }
  while (span.end < text.size() && text[span.end] != '\n' && span.end - last < kContextLetters) {
    ++span.end;
  }
  return span;
}

std::string one_line(std::string_view text) {
  std::string line;
  for (const std::string& word : split(text, " \n")) line += (line.empty() ? "" : " ") + word;
  return line;
}

// From "3.7" or "37".
int capability_after(const std::string& text, std::string_view label) {
  const std::string rest = after(text, label);
  const int number = leading_number(rest);
  if (number > 0 && number < 10 && rest.size() > 2 && rest[1] == '.' && is_digit(rest[2])) {
    return number * 10 + (rest[2] - '0');
  }
  return number >= 20 && number < 130 ? number : 0;
}

void learn_origin(const std::string& text, LogOrigin& origin) {
  const std::string lower = cards::normalised(text);
  for (const cards::CardModel& model : cards::card_models()) {
    if (!origin.card_name.empty()) break;
    const std::string_view name = model.name.substr(0, model.name.find("-PCIE"));
    const size_t at = text.find(name);
    if (at == std::string::npos || is_digit(text[at + name.size()]) ||
        text.compare(at + name.size(), 3, " Ti") == 0) {
      continue;
    }
    origin.card_name = name;
    // A GT 730 may be of either generation.
    if (origin.capability == 0 && !contains(name, "GT 730")) {
      origin.capability = cards::chip_of(model.pci_device)->capability;
    }
  }
  for (const char* label : {"with cuda capability sm_", "which is of cuda capability",
                            "capability (cc)", "has compute capability", ", compute capability ",
                            "compute capability:", "current capability:", " compute="}) {
    if (origin.capability == 0) origin.capability = capability_after(lower, label);
  }
  for (const char* label :
       {"driver version:", "kernel module for x86_64", "x86_64 kernel module"}) {
    const std::string version = first_version(after(lower, label));
    if (origin.driver_version.empty() && leading_number(version) >= 300) {
      origin.driver_version = version;
    }
  }
  for (const auto& [word, tool] : kToolNames) {
    if (origin.tool.empty() && contains(lower, word)) origin.tool = tool;
  }
}

}  // namespace

LogReader::LogReader() {
  for (const Cause& cause : catalogue()) {
    for (const Entry& entry : cause.entries) {
      if (entry.key == "sign" || entry.key == "hint" || entry.key == "except") {
        seek(cause, entry, entry.text, /*is_strict=*/false);
      } else if (entry.key.ends_with("code")) {
        for (const std::string& number : split(entry.text, " ")) {
          for (const Entry& frame : cause_named("frames").entries) {
            std::string phrase = frame.text;
            seek(cause, entry, phrase.replace(phrase.find('#'), 1, number), /*is_strict=*/true);
          }
        }
      }
    }
  }
}

void LogReader::seek(const Cause& cause, const Entry& entry, const std::string& phrase,
                     bool is_strict) {
  for (const std::string& choice : choices_of(phrase)) {
    phrases_.add(choice, is_strict);
    sought_.push_back({&cause, &entry});
  }
}

void LogReader::feed(std::string_view text) {
  pending_ += text;
  if (pending_.size() < kPieceBytes) return;
  scan(/*is_last=*/false);
  pending_.erase(0, pending_.size() - kOverlapBytes);
  is_first_ = false;
}

void LogReader::finish() { scan(/*is_last=*/true); }

void LogReader::scan(bool is_last) {
  const std::string text = plain_text(pending_);
  learn_origin(text, origin_);
  const Letters letters(text);

  struct Match {
    const Sought* sought;
    Span lines;
  };
  std::vector<Match> signs;
  std::vector<Match> exceptions;
  for (const PhraseSet::Match& match : phrases_.find_in(letters)) {
    const Sought& sought = sought_[match.phrase];
    const size_t first = letters.place_in_text(match.first);
    const size_t last = letters.place_in_text(match.last);
    if (sought.entry->key == "except") {
      exceptions.push_back({&sought, {first, last + 1}});
    } else if ((is_first_ || first >= kEdgeLetters) &&
               (is_last || last + kEdgeLetters < text.size())) {
      signs.push_back({&sought, lines_around(text, first, last)});
    }
  }
  for (const auto& [sought, lines] : signs) {
    const auto cancels = [&](const Match& exception) {
      return exception.sought->cause == sought->cause && exception.lines.begin < lines.end &&
             lines.begin < exception.lines.end;
    };
    if (std::ranges::count(sightings_, sought->entry, &Sighting::entry) > 0) continue;
    const auto first_from = [&](size_t place) {
      return std::ranges::partition_point(exceptions,
                                          [=](const Match& m) { return m.lines.begin < place; });
    };
    if (std::none_of(first_from(lines.begin - std::min(lines.begin, kEdgeLetters)),
                     first_from(lines.end), cancels)) {
      sightings_.push_back({sought->cause, sought->entry,
                            one_line(text.substr(lines.begin, lines.end - lines.begin))});
    }
  }
}

}  // namespace oldflame::doctor
