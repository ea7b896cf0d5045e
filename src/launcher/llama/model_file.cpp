#include "launcher/llama/model_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace oldflame::launcher::llama {
namespace {

namespace fs = std::filesystem;

struct BlockSize {
  uint32_t type;
  uint64_t elements;
  uint64_t bytes;
};

// Of every tensor type of the GGUF format, whether or not we have kernels for it.
constexpr auto kBlockSizes = std::to_array<BlockSize>({
    {0, 1, 4},     {1, 1, 2},      {2, 32, 18},    {3, 32, 20},    {6, 32, 22},    {7, 32, 24},
    {8, 32, 34},   {10, 256, 84},  {11, 256, 110}, {12, 256, 144}, {13, 256, 176}, {14, 256, 210},
    {16, 256, 66}, {17, 256, 74},  {18, 256, 98},  {19, 256, 50},  {20, 32, 18},   {21, 256, 110},
    {22, 256, 82}, {23, 256, 136}, {24, 1, 1},     {25, 1, 2},     {26, 1, 4},     {27, 1, 8},
    {28, 1, 8},    {29, 256, 56},  {30, 1, 2},     {34, 256, 54},  {35, 256, 66},  {39, 32, 17},
    {40, 64, 36},  {41, 128, 18},
});

// Metadata values, by type number. Strings and arrays carry their lengths.
constexpr uint32_t kUint16 = 2;
constexpr uint32_t kUint32 = 4;
constexpr uint32_t kString = 8;
constexpr uint32_t kArray = 9;
constexpr std::array<uint64_t, 13> kValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

constexpr uint32_t kNewestVersion = 3;
constexpr uint64_t kLongestName = 65535;
constexpr uint32_t kMostAxes = 4;

struct Split {
  unsigned index = 0;
  unsigned count = 1;
};

// No number in the file is trusted: each read is checked against the file's size, and none decides
// how much memory is taken.
class GgufReader {
 public:
  explicit GgufReader(const fs::path& path)
      : path_(path), size_(fs::file_size(path)), file_(path, std::ios::binary) {
    if (!file_) {
      fail(fmt::format("cannot be read: {}. Check its permissions.",
                       std::generic_category().message(errno)));
    }
  }

  Split check() {
    check_magic();
    const auto version = read<uint32_t>();
    if (version < 2 || (version & 0xffff) == 0) {
      fail("is an obsolete or big-endian GGUF file. Download or convert the model again.");
    }
    if (version > kNewestVersion) return {};  // the host may know it
    const auto tensors = read<uint64_t>();
    for (auto entries = read<uint64_t>(); entries > 0; --entries) read_metadata_entry();

    uint64_t data_bytes = 0;
    for (uint64_t i = 0; i < tensors; ++i) data_bytes = std::max(data_bytes, read_tensor_end());
    const uint64_t data_start = (position_ + alignment_ - 1) / alignment_ * alignment_;
    if (const uint64_t needed = sum(data_start, data_bytes); tensors > 0 && needed > size_) {
      fail(fmt::format(
          "is truncated: it has {} of the {} bytes that its tensors need. Download it again, and "
          "check that the disk is not full.",
          size_, needed));
    }
    return split_;
  }

 private:
  [[noreturn]] void fail(const std::string& what) const {
    throw std::runtime_error(fmt::format("the model '{}' {}", path_.string(), what));
  }
  [[noreturn]] void damaged() const {
    fail(fmt::format("is damaged near byte {}. Download it again.", position_));
  }

  uint64_t sum(uint64_t a, uint64_t b) const {
    if (__builtin_add_overflow(a, b, &a)) damaged();
    return a;
  }
  uint64_t product(uint64_t a, uint64_t b) const {
    if (__builtin_mul_overflow(a, b, &a)) damaged();
    return a;
  }

  void advance(uint64_t bytes) {
    if (bytes > size_ - position_) {
      fail(fmt::format("is truncated: its {} bytes end within its header. Download it again.",
                       size_));
    }
    position_ += bytes;
  }

  void read_into(void* to, uint64_t bytes) {
    advance(bytes);
    if (!file_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes))) damaged();
  }

  template <typename Number>
  Number read() {
    Number value{};
    read_into(&value, sizeof value);
    return value;
  }

  // Seeking drops the stream's buffer, which is slow for the many short strings of a vocabulary.
  void skip(uint64_t bytes) {
    advance(bytes);
    if (bytes > kLongestName) {
      file_.seekg(static_cast<std::streamoff>(position_));
    } else {
      file_.ignore(static_cast<std::streamsize>(bytes));
    }
  }

  std::string read_name() {
    const auto length = read<uint64_t>();
    if (length == 0 || length > kLongestName) damaged();
    std::string name(length, '\0');
    read_into(name.data(), length);
    return name;
  }

  void check_magic() {
    constexpr std::string_view kMagic = "GGUF";
    constexpr std::string_view kLfsPointer = "version https://git-lfs";
    std::string start(std::min<uint64_t>(size_, kLfsPointer.size()), '\0');
    read_into(start.data(), start.size());
    if (start.empty()) fail("is empty. Download it again.");
    if (start == kLfsPointer) {
      fail("is only a Git LFS pointer. Run 'git lfs pull', or download the file itself.");
    }
    if (start.starts_with('<')) {
      fail("is a web page, not a GGUF file. Download it again, from the link to the file itself.");
    }
    if (!start.starts_with(kMagic)) {
      fail(
          "is not a GGUF file. Download the model in GGUF format, or convert it with llama.cpp's "
          "convert_hf_to_gguf.py.");
    }
    position_ = kMagic.size();
    file_.seekg(kMagic.size());
  }

  void read_metadata_entry() {
    const std::string key = read_name();
    auto type = read<uint32_t>();
    if (key == "general.alignment" && type == kUint32) {
      alignment_ = read<uint32_t>();
      if (alignment_ == 0) damaged();
    } else if (key == "split.no" && type == kUint16) {
      split_.index = read<uint16_t>();
    } else if (key == "split.count" && type == kUint16) {
      split_.count = read<uint16_t>();
    } else if (type == kArray) {
      type = read<uint32_t>();
      skip_values(type, read<uint64_t>());
    } else {
      skip_values(type, 1);
    }
  }

  void skip_values(uint32_t type, uint64_t count) {
    if (type >= kValueBytes.size() || type == kArray) damaged();
    if (type != kString) return skip(product(count, kValueBytes.at(type)));
    if (count > size_) damaged();
    for (; count > 0; --count) skip(read<uint64_t>());
  }

  // Past its last byte, from the start of the data. Of a type that we do not know, only the start
  // is checked.
  uint64_t read_tensor_end() {
    read_name();
    const auto axes = read<uint32_t>();
    if (axes > kMostAxes) damaged();
    uint64_t elements = 1;
    for (uint32_t axis = 0; axis < axes; ++axis) elements = product(elements, read<uint64_t>());
    const auto* block = std::ranges::find(kBlockSizes, read<uint32_t>(), &BlockSize::type);
    const auto offset = read<uint64_t>();
    if (block == kBlockSizes.end()) return offset;
    return sum(offset, product(elements / block->elements, block->bytes));
  }

  fs::path path_;
  uint64_t size_;
  std::ifstream file_;
  uint64_t position_ = 0;
  uint64_t alignment_ = 32;
  Split split_;
};

Split check_one_file(const fs::path& path, const char* remedy_if_missing) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  std::string problem;
  if (status.type() == fs::file_type::not_found) {
    problem = fmt::format("does not exist. {}", remedy_if_missing);
  } else if (error) {
    problem = fmt::format("cannot be read: {}. Check the path.", error.message());
  } else if (fs::is_directory(status)) {
    problem = "is a directory. Name the .gguf file itself.";
  } else if (!fs::is_regular_file(status)) {
    problem = "is not a regular file. Save the model to a .gguf file, and name that.";
  } else {
    return GgufReader(path).check();
  }
  throw std::runtime_error(fmt::format("the model '{}' {}", path.string(), problem));
}

std::string part_suffix(unsigned index, unsigned count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

}  // namespace

void check_model_file(const fs::path& path) {
  const Split split = check_one_file(
      path, "Check the path, or let llama.cpp download a model with -hf USER/REPOSITORY.");
  if (split.count <= 1) return;
  const std::string name = path.string();
  const std::string first_suffix = part_suffix(0, split.count);
  if (split.index != 0 || !name.ends_with(first_suffix)) {
    throw std::runtime_error(fmt::format(
        "the model '{}' is part {} of {}. Name the first part, whose name must end in {}.", name,
        split.index + 1, split.count, first_suffix));
  }
  const std::string stem = name.substr(0, name.size() - first_suffix.size());
  for (unsigned index = 1; index < split.count; ++index) {
    check_one_file(stem + part_suffix(index, split.count),
                   "Download all parts of the model into one folder.");
  }
}

}  // namespace oldflame::launcher::llama
