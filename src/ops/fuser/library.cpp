#include "ops/fuser/library.hpp"

#include <algorithm>
#include <cstddef>
#include <map>
#include <stdexcept>

#include "kernels/embedded_modules.hpp"
#include "kernels/random/random.hpp"

namespace oldflame::ops::fuser {
namespace {

// The lines between the braces of each function of fuser_functions.cu, by the arguments of its
// template as they are mangled: "fLi12" is function 12 for float.
const auto& function_bodies() {
  static const auto& bodies = *[] {
    const auto modules = kernels::embedded_modules();
    const std::string_view text = kernels::ptx_of(
        *std::ranges::find(modules, "fuser_functions", &kernels::EmbeddedModule::module));
    constexpr std::string_view kName = "PastedI", kOpen = "\n{\n", kClose = "ret;\n}\n";
    auto* const found = new std::map<std::string_view, std::string_view>;
    for (size_t open = text.find(kOpen); open != std::string_view::npos;) {
      const size_t name = text.rfind(kName, open) + kName.size(), first = open + kOpen.size();
      const size_t end = text.find(kClose, first);
      found->emplace(text.substr(name, text.find('E', name) - name),
                     text.substr(first, end - first));
      open = text.find(kOpen, end);
    }
    return found;
  }();
  return bodies;
}

bool is_test(Function function) {
  return is_among(function, Function::kEqual, Function::kXor) ||
         is_among(function, Function::kIsNan, Function::kSignBit);
}

}  // namespace

Value apply(Ptx& ptx, Function function, Form form, std::span<const Value> arguments) {
  const char type = form == Form::kF32 ? 'f' : form == Form::kF64 ? 'd' : 'l';
  std::string_view body =
      function_bodies().at(fmt::format("{}Li{}", type, static_cast<int>(function)));
  std::vector<Register> inputs(kernels::kMaxArguments, "0");
  for (size_t i = 0; i < arguments.size(); ++i) inputs[i] = convert(ptx, arguments[i], form).in;
  const Value result = {ptx.fresh(bits_in(form)), form};
  const std::string move = untyped("mov", form);

  // The braces keep its registers and labels to itself.
  ptx.append("{\n");
  while (!body.empty()) {
    const std::string_view line = body.substr(0, body.find('\n') + 1);
    body.remove_prefix(line.size());
    const size_t name = line.find('%');
    const auto its_register = [&] {
      return line.substr(name, line.find_first_of(",;", name) - name);
    };
    if (line.starts_with("ld.param")) {
      ptx.emit(move, its_register(), inputs.at(line[line.find(']') - 1] - '0'));
    } else if (line.starts_with("st.param")) {
      ptx.emit(move, result.in, its_register());
    } else if (line.starts_with("ret") || line.starts_with("call")) {
      throw std::logic_error("the fuser cannot paste a function that calls, or returns early");
    } else {
      ptx.append(line);
    }
  }
  ptx.append("}\n");
  return is_test(function) ? convert(ptx, result, Form::kPredicate) : result;
}

std::array<Register, 4> draw(Ptx& ptx, int source, const Register& index) {
  using kernels::RandomSource;
  const auto field = [&](size_t offset) { return ptx.pair_parameter(source + offset); };
  const auto halves = [&](const Register& whole) {
    std::array words = {ptx.fresh(Bits::k32), ptx.fresh(Bits::k32)};
    ptx.emit("mov.b64", fmt::format("{{{}, {}}}", words[0], words[1]), whole);
    return words;
  };
  std::array key = halves(field(offsetof(RandomSource, seed)));
  const std::array position = halves(index);
  const Register base = field(offsetof(RandomSource, stream_base));
  const Stored moved =
      load(ptx, "ld.global", ptx.test("setp.ne.b64", base, 0), base, DType::kI64, 1);
  const std::array stream =
      halves(ptx.pair("add.u64", field(offsetof(RandomSource, stream)), moved.registers[0]));
  std::array counter = {position[0], position[1], stream[0], stream[1]};
  for (int round = 0; round < 10; ++round) {
    const std::array first = halves(ptx.pair("mul.wide.u32", counter[0], "0xD2511F53"));
    const std::array second = halves(ptx.pair("mul.wide.u32", counter[2], "0xCD9E8D57"));
    const auto mixed = [&](const Register& a, const Register& b, const Register& c) {
      return ptx.word("xor.b32", ptx.word("xor.b32", a, b), c);
    };
    counter = {mixed(second[1], counter[1], key[0]), second[0], mixed(first[1], counter[3], key[1]),
               first[0]};
    key = {ptx.word("add.u32", key[0], "0x9E3779B9"), ptx.word("add.u32", key[1], "0xBB67AE85")};
  }
  return counter;
}

}  // namespace oldflame::ops::fuser
