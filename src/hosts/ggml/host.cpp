#include "ggml/host.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <string>

#include "ggml/host_library.hpp"
#include "ggml/probe.hpp"
#include "runtime/log.hpp"

namespace oldflame::ggml {
namespace {

constexpr int kMostOperators = 256;
constexpr const char* kCanFuse = "ggml_can_fuse_subgraph_ext";  // the earliest ggml 0.9 lacks it

// Builds outside a release, Ollama's among them, report nothing or 0.0.
Version read_version(const HostLibrary& library, const Layout& layout) {
  const char* const reported = library.find<const char*()>("ggml_version")();
  const std::string text = reported != nullptr ? reported : "";
  Version version{};
  const char* const end = text.data() + text.size();
  const char* const dot = std::from_chars(text.data(), end, version[0]).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version[1]);
  if (version > layout.newest) {
    runtime::log_warning(
        fmt::format("this program's ggml {} is newer than Oldflame knows, but has the tables of "
                    "ggml {}. Whatever "
                    "is new in it will run on the CPU, and be reported.",
                    text, fmt::join(layout.newest, ".")));
  }
  return std::max(version, layout.oldest);
}

// The host indexes an array with no check and no end mark. In every known version, no operator that
// we have comes after GLU.
std::vector<std::string_view> read_op_names(const HostLibrary& library) {
  const auto op_name = library.find<const char*(int)>("ggml_op_name");
  std::vector<std::string_view> names;
  for (int op = 0; op < kMostOperators; ++op) {
    if (names.emplace_back(op_name(op)) == "GLU") return names;
  }
  throw std::runtime_error("its list of operators has an unknown order");
}

Host connect() {
  const HostLibrary library(kCoreLibrary);
  const Layout& layout = probe_layout(library);
  // The flag came with this function, while the tables stayed as they were.
  Host found{&layout, read_version(library, layout), library.has("ggml_build_forward_select"),
             read_op_names(library)};
  library.bind("ggml_op_desc", found.describe);
  library.bind("ggml_type_name", found.type_name);
  library.bind("ggml_nbytes", found.span_bytes);
  library.bind("ggml_graph_n_nodes", found.node_count);
  library.bind("ggml_graph_node", found.node);
  library.bind("ggml_graph_nodes", found.nodes);
  found.can_fuse = [](const Graph*, const int*, int, const int*, const int*, int) { return false; };
  if (library.has(kCanFuse)) library.bind(kCanFuse, found.can_fuse);
  library.bind("ggml_backend_buffer_init", found.new_buffer);
  library.bind("ggml_backend_buffer_name", found.name_of);
  library.bind("ggml_backend_buffer_get_usage", found.usage_of);
  library.bind("ggml_backend_buffer_is_host", found.is_on_host);
  library.bind("ggml_backend_buffer_get_size", found.size_of);
  return found;
}

Host connect_or_explain() {
  try {
    return connect();
  } catch (const std::runtime_error& error) {
    std::vector<std::string_view> known;
    for (const Layout& layout : known_layouts()) {
      if (!layout.example_host.empty()) known.push_back(layout.example_host);
    }
    throw std::runtime_error(fmt::format(
        "this program is not a host version that Oldflame supports, so it cannot use the card: {}. "
        "Use a newer Oldflame, or a build with shared libraries, such as {}.",
        error.what(), fmt::join(known, ", ")));
  }
}

}  // namespace

const Host& host() {
  // Never destroyed: hosts free buffers from their own static destructors.
  static const Host& instance = *new Host(connect_or_explain());
  return instance;
}

}  // namespace oldflame::ggml
