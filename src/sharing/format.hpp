// A ledger's bytes: a header, then one record for each seat. Numbers are little-endian.
// docs/reference/formats.md describes the format, and tests/unit/sharing holds a sample of it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "sharing/clock.hpp"

namespace oldflame::sharing {

inline constexpr uint32_t kFormat = 1;
inline constexpr size_t kEntryBytes = 256;
inline constexpr int kMostSeats = 511;
inline constexpr int64_t kMostBytes = int64_t{1} << 50;
inline constexpr uint32_t kMostWeight = 1000;

// Padded with zeros.
template <size_t kBytes>
using Text = std::array<char, kBytes>;

// Every format keeps the size, `magic`, `format` and `checksum`, so that it is not taken for
// damage.
struct Header {
  Text<8> magic = {'O', 'L', 'D', 'F', 'L', 'A', 'M', 'E'};
  uint32_t format = kFormat;
  uint32_t emulated = 0;
  int64_t card_bytes = 0;
  Text<64> uuid{};
  Text<128> card_name{};
  std::array<uint64_t, 4> spare{};
  uint64_t checksum = 0;
};

enum class State : uint32_t { kIdle, kWaiting, kRunning };

// Written only by the holder of its seat: one copy of the runtime, in one process.
struct Record {
  uint64_t tenant = 0;
  uint64_t process = 0;
  int64_t limit_bytes = 0;    // 0 for no cap
  int64_t context_bytes = 0;  // counts once for each process
  int64_t held_bytes = 0;
  int64_t claimed_bytes = 0;  // asked for, and not yet known to fit
  Nanos gpu_time = 0;
  Nanos wait_time = 0;
  Nanos charged = 0;  // GPU time over weight; the tenant with the least goes next
  Nanos began = 0;    // `charged` at the start of the last turn
  Nanos since = 0;    // when the last turn ended or the wait began
  Nanos until = 0;    // when `state` lapses to kIdle
  State state = State::kIdle;
  uint32_t weight = 1;
  Text<128> name{};
  std::array<uint64_t, 2> spare{};
  uint64_t checksum = 0;
};

static_assert(sizeof(Header) == kEntryBytes && sizeof(Record) == kEntryBytes);

// 64-bit FNV-1a.
uint64_t hash_of(std::string_view bytes);

// With its checksum.
Header sealed(Header header);
Record sealed(Record record);
// The checksum is right, and no number is out of range. A header may be of any format.
bool is_sound(const Header& header);
bool is_sound(const Record& record);

// Valid UTF-8 without control characters, of at most `most_bytes`. Other bytes become '?'.
std::string printable(std::string_view text, size_t most_bytes);

template <size_t kBytes>
void store(Text<kBytes>& field, std::string_view text) {
  field = {};
  printable(text, kBytes - 1).copy(field.data(), kBytes - 1);
}

template <size_t kBytes>
std::string text_in(const Text<kBytes>& field) {
  const std::string_view all(field.data(), kBytes);
  return printable(all.substr(0, all.find('\0')), kBytes);
}

}  // namespace oldflame::sharing
