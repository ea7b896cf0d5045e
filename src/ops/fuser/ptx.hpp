// Writing the body of a PTX kernel. Its registers' names differ from all that clang gives.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <iterator>
#include <string>
#include <string_view>
#include <tuple>

namespace oldflame::ops::fuser {

// The name of a register, or a number. As a predicate, an empty one always holds.
using Register = std::string;

enum class Bits : uint8_t { k1, k16, k32, k64 };

class Ptx {
 public:
  explicit Ptx(bool wide_indices) : wide_(wide_indices) {}

  Register fresh(Bits bits) {
    const auto kind = static_cast<size_t>(bits);
    return fmt::format("{}{}", kPrefixes[kind], counts_[kind]++);
  }
  std::string fresh_label() { return fmt::format("$L{}", labels_++); }

  void append(std::string_view text) { text_ += text; }
  void place(std::string_view label) { text_ += fmt::format("{}:\n", label); }

  template <typename... Operands>
  void emit(std::string_view opcode, const Operands&... operands) {
    fmt::format_to(std::back_inserter(text_), "{} {};\n", opcode,
                   fmt::join(std::tie(operands...), ", "));
  }
  template <typename... Operands>
  void emit_if(const Register& predicate, std::string_view opcode, const Operands&... operands) {
    if (!predicate.empty()) text_ += fmt::format("@{} ", predicate);
    emit(opcode, operands...);
  }

  // Each of these gives an instruction a new register for its result.
  template <typename... Operands>
  Register compute(Bits bits, std::string_view opcode, const Operands&... operands) {
    Register result = fresh(bits);
    emit(opcode, result, operands...);
    return result;
  }
  template <typename... Operands>
  Register word(std::string_view opcode, const Operands&... operands) {
    return compute(Bits::k32, opcode, operands...);
  }
  template <typename... Operands>
  Register pair(std::string_view opcode, const Operands&... operands) {
    return compute(Bits::k64, opcode, operands...);
  }
  template <typename... Operands>
  Register test(std::string_view opcode, const Operands&... operands) {
    return compute(Bits::k1, opcode, operands...);
  }
  // The opcode lacks the number of bits, as in "add.s".
  template <typename... Operands>
  Register index(std::string_view opcode, const Operands&... operands) {
    return compute(wide_ ? Bits::k64 : Bits::k32, for_indices(opcode), operands...);
  }

  bool has_wide_indices() const { return wide_; }
  std::string for_indices(std::string_view opcode) const {
    return fmt::format("{}{}", opcode, wide_ ? 64 : 32);
  }
  Register index_from_word(const Register& word) {
    return wide_ ? pair("cvt.u64.u32", word) : word;
  }
  Register word_from_index(const Register& index) {
    return wide_ ? word("cvt.u32.u64", index) : index;
  }
  Register is_below(const Register& index, const Register& limit) {
    return test(for_indices("setp.lt.u"), index, limit);
  }
  Register both(const Register& a, const Register& b) {
    return a.empty() ? b : b.empty() ? a : test("and.pred", a, b);
  }
  Register address(const Register& base, const Register& index, int bytes) {
    return pair(wide_ ? "mad.lo.s64" : "mad.wide.s32", index, bytes, base);
  }

  static std::string parameter(int place) { return fmt::format("[parameters+{}]", place); }
  Register word_parameter(int place) { return word("ld.param.b32", parameter(place)); }
  Register pair_parameter(int place) { return pair("ld.param.b64", parameter(place)); }
  Register index_parameter(int place) { return index("ld.param.b", parameter(place)); }

  // With the declarations of its registers.
  std::string body() const {
    constexpr std::array kTypes = {"pred", "b16", "b32", "b64"};
    std::string all;
    for (size_t kind = 0; kind < kTypes.size(); ++kind) {
      all += fmt::format(".reg .{} {}<{}>;\n", kTypes[kind], kPrefixes[kind], counts_[kind] + 1);
    }
    return all + text_;
  }

 private:
  static constexpr std::array kPrefixes = {"%q", "%h", "%v", "%w"};

  bool wide_;
  std::array<int, 4> counts_ = {};
  int labels_ = 0;
  std::string text_;
};

}  // namespace oldflame::ops::fuser
