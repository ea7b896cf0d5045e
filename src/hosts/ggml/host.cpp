#include "ggml/host.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>

namespace oldflame::ggml {
namespace {

constexpr int kMostOperators = 256;

// Which word of an object an accessor reads, found by showing it an object whose words hold their
// own positions. Each table is followed by the member that its accessor returns.
size_t word_read_by(const HostLibrary& library, const char* accessor) {
  std::array<uintptr_t, 4 * kObjectWords> numbered{};
  std::iota(numbered.begin(), numbered.end(), 0);
  return library.find<uintptr_t(void*)>(accessor)(numbered.data());
}

using TableSizes = std::array<size_t, 4>;

TableSizes probe_table_sizes(const HostLibrary& library) {
  return {word_read_by(library, "ggml_backend_buft_get_device"),
          word_read_by(library, "ggml_backend_buffer_get_type"),
          word_read_by(library, "ggml_backend_get_device") - 1,  // a stream starts with its GUID
          word_read_by(library, "ggml_backend_dev_backend_reg")};
}

TableSizes table_sizes_of(const Layout& layout) {
  return {layout.buffer_type.size(), layout.buffer.size(), layout.stream.size(),
          layout.device.size()};
}

// What cannot be read stays 0, which is older than every layout.
Version parse_version(const std::string& text) {
  Version version{};
  const char* const end = text.data() + text.size();
  const char* const dot = std::from_chars(text.data(), end, version[0]).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version[1]);
  return version;
}

const Layout& identify(const HostLibrary& library) {
  const char* const reported = library.find<const char*()>("ggml_version")();
  const std::string text = reported != nullptr ? reported : "unknown";
  const Version version = parse_version(text);
  const auto covers_version = [&](const Layout& layout) {
    return layout.oldest <= version && version <= layout.newest;
  };
  if (std::ranges::none_of(known_layouts(), covers_version)) {
    throw std::runtime_error(fmt::format("its ggml version is {}", text));
  }
  const TableSizes sizes = probe_table_sizes(library);
  const size_t tensor_overhead = library.find<size_t()>("ggml_tensor_overhead")();
  for (const Layout& layout : known_layouts()) {
    if (covers_version(layout) && sizes == table_sizes_of(layout) &&
        tensor_overhead == kTensorOverhead) {
      return layout;
    }
  }
  throw std::runtime_error(
      fmt::format("its ggml {} has an unknown layout (tables of {} slots, tensors of {} bytes)",
                  text, fmt::join(sizes, "/"), tensor_overhead));
}

// The host indexes an array with no check, and GLU is its last entry in every known version.
std::vector<std::string_view> read_op_names(const HostLibrary& library) {
  const auto op_name = library.find<const char*(int)>("ggml_op_name");
  std::vector<std::string_view> names;
  for (int op = 0; op < kMostOperators; ++op) {
    if (names.emplace_back(op_name(op)) == "GLU") return names;
  }
  throw std::runtime_error("its list of operators has an unknown order");
}

Host connect() {
  const HostLibrary library("libggml-base.so.0");
  Host found{&identify(library), read_op_names(library)};
  library.bind("ggml_op_desc", found.describe);
  library.bind("ggml_type_name", found.type_name);
  library.bind("ggml_nbytes", found.span_bytes);
  library.bind("ggml_graph_n_nodes", found.node_count);
  library.bind("ggml_graph_node", found.node);
  library.bind("ggml_graph_nodes", found.nodes);
  library.bind("ggml_can_fuse_subgraph_ext", found.can_fuse);
  library.bind("ggml_backend_buffer_init", found.new_buffer);
  library.bind("ggml_backend_buffer_get_usage", found.usage_of);
  library.bind("ggml_backend_buffer_is_host", found.is_on_host);
  return found;
}

Host connect_or_explain() {
  try {
    return connect();
  } catch (const std::runtime_error& error) {
    std::vector<std::string> known;
    for (const Layout& layout : known_layouts()) {
      known.push_back(fmt::format("ggml {} to {}, such as {}", fmt::join(layout.oldest, "."),
                                  fmt::join(layout.newest, "."), layout.example_host));
    }
    throw std::runtime_error(fmt::format(
        "this program is not a host version that Oldflame supports, so it cannot use the card: {}. "
        "Use a build with shared libraries and {}, or a newer Oldflame.",
        error.what(), fmt::join(known, "; or ")));
  }
}

}  // namespace

const Host& host() {
  // Never destroyed: hosts free buffers from their own static destructors.
  static const Host& instance = *new Host(connect_or_explain());
  return instance;
}

}  // namespace oldflame::ggml
