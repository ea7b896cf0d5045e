// Bytes that are read piece by piece, so that a file's size does not decide our memory use.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include "base/files.hpp"

namespace oldflame::base {

// The input is unreadable, malformed or beyond a limit. The message leaves out the file's name.
class Damage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual uint64_t size() const = 0;
  // Throws Damage if the source has a checksum, and it is wrong.
  virtual void check() {}

  bool holds(uint64_t offset, uint64_t count) const {
    return offset <= size() && count <= size() - offset;
  }
  // Throws Damage unless the source holds all of the range.
  std::string read(uint64_t offset, uint64_t count);
  // Gives fewer bytes at the end of the source.
  std::string read_some(uint64_t offset, uint64_t count);
  // The first occurrence that starts in [from, to).
  std::optional<uint64_t> find(std::string_view text, uint64_t from, uint64_t to);

 private:
  virtual void fill(uint64_t offset, char* out, size_t count) = 0;
};

// Read, not mapped: a mapping turns an I/O error on a network file system into SIGBUS.
class FileSource : public Source {
 public:
  explicit FileSource(const std::string& path);
  uint64_t size() const override { return size_; }

 private:
  void fill(uint64_t offset, char* out, size_t count) override;

  Descriptor descriptor_;
  uint64_t size_ = 0;
};

class MemorySource : public Source {
 public:
  explicit MemorySource(std::string_view bytes) : bytes_(bytes) {}
  uint64_t size() const override { return bytes_.size(); }

 private:
  void fill(uint64_t offset, char* out, size_t count) override { bytes_.copy(out, count, offset); }

  std::string_view bytes_;
};

// A little-endian number or a plain structure.
template <typename T>
T field(std::string_view bytes, size_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) {
    throw Damage("a header is cut short");
  }
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

}  // namespace oldflame::base
