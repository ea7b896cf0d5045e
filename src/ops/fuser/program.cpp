#include "ops/fuser/program.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

namespace oldflame::ops::fuser {
namespace {

// GCC and clang both spell the enumerator in the function's name.
template <Function kFunction>
std::string_view spelling_of() {
  constexpr std::string_view kBefore = "Function::k";
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.rfind(kBefore) + kBefore.size());
  return name.substr(0, name.find_first_of(";]"));
}

const auto& function_names() {
  static const auto names = []<int... kFunctions>(std::integer_sequence<int, kFunctions...>) {
    return std::array{spelling_of<Function{kFunctions}>()...};
  }(std::make_integer_sequence<int, static_cast<int>(Function::kTan)>());
  return names;
}

// What follows the type: a slot, an axis, the first index's scalar, a number, or a value.
struct Syntax {
  std::string_view word;
  Opcode opcode;
  std::string_view fields;
};

constexpr auto kSyntax = std::to_array<Syntax>({
    {"constant", Opcode::kConstant, "n"},
    {"scalar", Opcode::kScalar, "s"},
    {"iota", Opcode::kIota, "a"},
    {"keep", Opcode::kKeep, "sn"},
    {"load", Opcode::kLoad, "s"},
    {"load_part", Opcode::kLoadPart, "saf"},
    {"gather", Opcode::kGather, "sav"},
    {"cast", Opcode::kCast, "v"},
    {"sum", Opcode::kSum, "v"},
    {"max", Opcode::kMax, "v"},
    {"min", Opcode::kMin, "v"},
    {"store", Opcode::kStore, "sv"},
    {"scatter", Opcode::kScatter, "savv"},
    {"scatter_add", Opcode::kScatterAdd, "savv"},
    {"column_sum", Opcode::kColumnSum, "sv"},
});

template <typename... Args>
void expect(bool holds, fmt::format_string<Args...> format, Args&&... arguments) {
  if (!holds) throw std::invalid_argument(fmt::format(format, std::forward<Args>(arguments)...));
}

template <typename T>
std::optional<T> number_in(std::string_view word) {
  T value{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  return error == std::errc() && end == word.end() ? std::optional(value) : std::nullopt;
}

void find_passes(Section& section) {
  std::vector<Instruction>& all = section.instructions;
  std::vector<int> ready(all.size());  // the first pass that can know the value
  for (size_t i = 0; i < all.size(); ++i) {
    for (const int operand : all[i].operands) ready[i] = std::max(ready[i], ready[operand]);
    all[i].pass = ready[i];
    if (is_reduction(all[i].opcode)) ++ready[i];
  }
  // What only follows from reductions needs no pass over the row, but that is known at launch.
  section.last_pass = ready.empty() ? 0 : std::ranges::max(ready);
  for (Instruction& each : all) {
    if (!is_reduction(each.opcode)) each.pass = section.last_pass;
  }
  for (size_t i = all.size(); i-- > 0;) {
    for (const int operand : all[i].operands) {
      Instruction& source = all[operand];
      if (!is_reduction(source.opcode)) source.pass = std::min(source.pass, all[i].pass);
    }
  }
  for (const Instruction& each : all) {
    for (const int operand : each.operands) all[operand].carried |= all[operand].pass < each.pass;
  }
}

class Parser {
 public:
  Program parse(std::string_view text) {
    for (int number = 1; !text.empty(); ++number) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      rest_ = line.substr(0, line.find('#'));
      try {
        if (!at_end()) read_line();
      } catch (const std::invalid_argument& error) {
        throw std::invalid_argument(
            fmt::format("line {} of a fused program, '{}': {}", number, line, error.what()));
      }
    }
    expect(!program_.sections.empty(), "a fused program needs a section");
    expect(std::ssize(tensors_) == program_.tensors,
           "a fused program must use each of its tensors, from 0 to {}", program_.tensors - 1);
    std::ranges::for_each(program_.sections, find_passes);
    return std::move(program_);
  }

 private:
  static constexpr std::string_view kBlanks = " \t\r";

  bool at_end() const { return rest_.find_first_not_of(kBlanks) == std::string_view::npos; }

  std::string_view word() {
    expect(!at_end(), "it ends too early");
    rest_.remove_prefix(rest_.find_first_not_of(kBlanks));
    const std::string_view found = rest_.substr(0, rest_.find_first_of(kBlanks));
    rest_.remove_prefix(found.size());
    return found;
  }

  int below(int limit) {
    const std::string_view given = word();
    const int value = number_in<int>(given).value_or(-1);
    expect(value >= 0 && value < limit, "'{}' must be from 0 to {}", given, limit - 1);
    return value;
  }

  // One of `count` things, which grows to include it.
  int numbered(int& count, int limit) {
    const int number = below(limit);
    count = std::max(count, number + 1);
    return number;
  }

  Number number() {
    const std::string_view given = word();
    if (const auto whole = number_in<int64_t>(given)) return *whole;
    const auto real = number_in<double>(given);
    expect(real.has_value(), "'{}' is not a number", given);
    return *real;
  }

  int value() {
    const std::string_view name = word();
    const auto found = names_.find(name);
    expect(found != names_.end(), "no earlier line of the section gives '{}'", name);
    return found->second;
  }

  DType type() {
    const std::string_view name = word();
    for (int i = 0; !is_quantised(DType{i}); ++i) {
      if (ops::name_of(DType{i}) == name) return DType{i};
    }
    throw std::invalid_argument(fmt::format("'{}' is not a plain type", name));
  }

  int slot(Opcode opcode) {
    if (opcode == Opcode::kScalar) return numbered(program_.scalars, kMostScalars);
    if (opcode == Opcode::kKeep) return numbered(program_.keys, kMostScalars);
    const int tensor = numbered(program_.tensors, kMostTensors);
    expect(tensors_.insert(tensor).second, "another line has tensor {}", tensor);
    return tensor;
  }

  Instruction application(std::string_view name) {
    const auto* const found = std::ranges::find(function_names(), name);
    expect(found != function_names().end(), "the fuser has no '{}'", name);
    Instruction made = {.opcode = Opcode::kApply,
                        .type = type(),
                        .function = static_cast<Function>(found - function_names().begin())};
    expect(can_apply(made.function, made.type), "{} is not for {}", name, ops::name_of(made.type));
    do {
      made.operands.push_back(value());
    } while (!at_end() && made.operands.size() < kernels::kMaxArguments);
    return made;
  }

  Instruction instruction(std::string_view name) {
    const auto* const syntax = std::ranges::find(kSyntax, name, &Syntax::word);
    if (syntax == kSyntax.end()) return application(name);
    Instruction made = {syntax->opcode, type()};
    for (const char field : syntax->fields) {
      if (field == 's') made.slot = slot(made.opcode);
      if (field == 'a') made.axis = below(kMaxRank);
      if (field == 'f') made.first = numbered(program_.scalars, kMostScalars);
      if (field == 'n') made.number = number();
      if (field == 'v') made.operands.push_back(value());
    }
    const double chance = made.opcode == Opcode::kKeep ? made.number.real() : 0;
    expect(chance >= 0 && chance <= 1, "the chance must be from 0 to 1");
    expect(made.opcode != Opcode::kScatterAdd || made.type == DType::kF32, "it only adds to F32");
    return made;
  }

  void read_line() {
    const bool is_named = rest_.find('=') != std::string_view::npos;
    const std::string_view first = word();
    if (!is_named && first == "section") {
      expect(program_.sections.size() < kMostSections, "there are over {} sections", kMostSections);
      program_.sections.push_back({below(kMaxRank + 1)});
      names_.clear();
    } else {
      expect(!program_.sections.empty(), "a section must begin first");
      expect(!is_named || word() == "=", "'=' must follow the name");
      Section& section = program_.sections.back();
      const Opcode opcode =
          section.instructions.emplace_back(instruction(is_named ? word() : first)).opcode;
      expect(is_named != writes(opcode), "{}", is_named ? "it has no value" : "it needs a name");
      if (is_named) names_[first] = static_cast<int>(section.instructions.size()) - 1;
      section.reduces |= is_reduction(opcode);
      section.column_sums += opcode == Opcode::kColumnSum ? 1 : 0;
      program_.checks_indices |= is_indexed(opcode);
    }
    expect(at_end(), "it goes on too long");
  }

  Program program_;
  std::set<int> tensors_;
  std::map<std::string_view, int> names_;
  std::string_view rest_;  // of the line
};

}  // namespace

bool can_apply(Function function, DType type) {
  return !is_special(function) &&
         !(is_real(type) ? needs_integers(function) : needs_reals(function));
}

std::string_view name_of(Function function) {
  return function_names().at(static_cast<size_t>(function));
}

const Program& program_of(std::string_view text) {
  static auto& mutex = *new std::mutex;
  static auto& programs = *new std::map<std::string, Program, std::less<>>;
  const std::scoped_lock lock(mutex);
  auto found = programs.find(text);
  if (found == programs.end()) found = programs.emplace(text, Parser().parse(text)).first;
  return found->second;
}

}  // namespace oldflame::ops::fuser
