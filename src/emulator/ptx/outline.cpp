#include "emulator/ptx/outline.hpp"

#include <charconv>
#include <unordered_set>

#include "emulator/error.hpp"

namespace oldflame::emulator::ptx {
namespace {

constexpr uint32_t kMaxParameterBytes = 4096;

class Outliner {
 public:
  explicit Outliner(std::string_view text) : lexer_(text) {}

  Outline run(int max_version) {
    read_header(max_version);
    while (!lexer_.peek().empty()) read_declaration();
    return std::move(outline_);
  }

 private:
  void read_header(int max_version) {
    lexer_.expect(".version");
    const std::string_view version = lexer_.next();
    const size_t dot = version.find('.');
    if (dot == std::string_view::npos) refuse_ptx(lexer_.line(), "bad .version '{}'", version);
    outline_.version = number(version.substr(0, dot)) * 10 + number(version.substr(dot + 1));
    if (outline_.version > max_version) {
      refuse(Result::kUnsupportedPtxVersion, "Unsupported .version {}; current version is '{}.{}'",
             version, max_version / 10, max_version % 10);
    }
    lexer_.expect(".target");
    const std::string_view target = lexer_.next();
    if (!target.starts_with("sm_")) refuse_ptx(lexer_.line(), "bad .target '{}'", target);
    outline_.target = number(target.substr(3));
    while (lexer_.accept(",")) lexer_.next();
    lexer_.expect(".address_size");
    lexer_.expect("64");
  }

  [[nodiscard]] int number(std::string_view digits) const {
    uint16_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc() || end != digits.end())
      refuse_ptx(lexer_.line(), "bad number '{}'", digits);
    return value;
  }

  void read_declaration() {
    if (lexer_.accept(".visible") || lexer_.accept(".extern") || lexer_.accept(".weak")) return;
    const std::string_view token = lexer_.peek();
    if (lexer_.accept(".entry")) {
      read_entry();
    } else if (token == ".shared" || token == ".const" || token == ".global") {
      outline_.variables.push_back(parse_variable(lexer_));
      lexer_.expect(";");
    } else if (token == ".pragma") {
      lexer_.skip_statement();
    } else if (token == ".func") {
      refuse_ptx(lexer_.line(), "the emulator runs no .func; make sure that every call is inlined");
    } else {
      refuse_ptx(lexer_.line(), "unexpected '{}'", token);
    }
  }

  void read_entry() {
    Entry entry{.name = lexer_.next()};
    if (lexer_.accept("(") && !lexer_.accept(")")) {
      do {
        const Variable variable = parse_variable(lexer_);
        const uint32_t offset = round_up(entry.parameter_bytes, variable.alignment);
        entry.parameters.push_back({variable.name, offset, variable.bytes});
        entry.parameter_bytes = offset + variable.bytes;
        if (entry.parameter_bytes > kMaxParameterBytes) {
          refuse_ptx(lexer_.line(), "{} has over {} bytes of parameters", entry.name,
                     kMaxParameterBytes);
        }
      } while (lexer_.accept(","));
      lexer_.expect(")");
    }
    while (lexer_.peek() != "{") read_tuning_directive(entry);
    read_body(entry);
    outline_.entries.push_back(std::move(entry));
  }

  void read_tuning_directive(Entry& entry) {
    const std::string_view directive = lexer_.next();
    if (directive == ".maxntid") {
      const auto [x, y, z] = read_extents();
      entry.max_threads = x * y * z;
    } else if (directive == ".reqntid") {
      entry.required_block = read_extents();
    } else if (directive == ".minnctapersm" || directive == ".maxnreg") {
      lexer_.integer();
    } else if (directive == ".pragma") {
      lexer_.skip_statement();
    } else {
      refuse_ptx(lexer_.line(), "unexpected '{}'", directive);
    }
  }

  std::array<uint64_t, 3> read_extents() {
    std::array<uint64_t, 3> extents = {lexer_.integer(), 1, 1};
    for (size_t axis = 1; axis < 3 && lexer_.accept(","); ++axis) extents[axis] = lexer_.integer();
    return extents;
  }

  void read_body(Entry& entry) {
    entry.body_line = lexer_.line();
    const char* const start = lexer_.next().begin();
    for (int depth = 1; depth > 0;) {
      if (lexer_.peek() == ".shared") entry.shared_bytes += parse_variable(lexer_).bytes;
      const int line = lexer_.line();
      const std::string_view token = lexer_.next();
      if (token == "{") {
        ++depth;
      } else if (token == "}") {
        --depth;
        entry.body = {start, token.end()};
      } else if (token == "@") {
        lexer_.accept("!");
        lexer_.next();
      } else if (token != ";" && !lexer_.accept(":")) {
        if (token.front() != '.' && seen_.insert(token).second) {
          outline_.mnemonics.push_back({token, line});
        }
        lexer_.skip_statement();
      }
    }
  }

  Lexer lexer_;
  Outline outline_;
  std::unordered_set<std::string_view> seen_;
};

}  // namespace

Outline outline_of(std::string_view text, int max_version) {
  return Outliner(text).run(max_version);
}

}  // namespace oldflame::emulator::ptx
