// The sliding windows of convolution and pooling.
#pragma once

#include <algorithm>

#include "onnxruntime/graph.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/conv/window.hpp"

namespace oldflame::onnx {

inline constexpr int kMostWindowAxes = 3;

// A node's windows along each axis after the channels.
struct WindowGeometry {
  WindowGeometry(const Node& node, const Ints& shape, Ints window)
      : axes(static_cast<int>(window.size())),
        taps(std::move(window)),
        steps(node.integers("strides", Ints(axes, 1))),
        dilations(node.integers("dilations", Ints(axes, 1))),
        pads(node.integers("pads", Ints(2 * axes))),
        auto_pad(node.text("auto_pad", "NOTSET")) {
    require(std::ssize(shape) == axes + 2 && axes >= 1 && axes <= kMostWindowAxes,
            "an input of shape {} does not fit the window {}", shape, taps);
    const Ints all = taps + steps + dilations;
    require(std::ssize(steps) == axes && std::ssize(dilations) == axes &&
                std::ssize(pads) == 2 * axes && std::ranges::min(all) > 0,
            "the strides {}, dilations {} and pads {} do not fit the window {}", steps, dilations,
            pads, taps);
    extents = part_of(shape, 2, shape.size());
    if (auto_pad == "VALID") pads.assign(2 * axes, 0);
  }

  int64_t span(int i) const { return (taps[i] - 1) * dilations[i] + 1; }
  bool keeps_size() const { return auto_pad.starts_with("SAME"); }
  void share_padding(int i, int64_t total) {
    total = std::max<int64_t>(total, 0);
    pads[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[axes + i] = total - pads[i];
  }

  // Both settle the padding, and give the output's extents.
  Ints places(bool round_up = false) {
    Ints counts(axes);
    for (int i = 0; i < axes; ++i) {
      if (keeps_size()) share_padding(i, span(i) - 1 - (extents[i] + steps[i] - 1) % steps[i]);
      const int64_t room = extents[i] + pads[i] + pads[axes + i] - span(i);
      const int64_t reach = room + (round_up ? steps[i] - 1 : 0);
      require(reach >= 0, "the window {} is larger than the padded image {}", taps, extents);
      counts[i] = reach / steps[i] + 1;
      if (round_up && (counts[i] - 1) * steps[i] >= extents[i] + pads[i]) --counts[i];
    }
    return counts;
  }
  Ints transposed_extents(const Ints& extra, const Ints& wanted) {
    require(std::ssize(extra) == axes && (wanted.empty() || std::ssize(wanted) >= axes),
            "output_padding {} or output_shape {} does not fit the window {}", extra, wanted, taps);
    Ints counts(axes);
    for (int i = 0; i < axes; ++i) {
      const int64_t whole = (extents[i] - 1) * steps[i] + span(i) + extra[i];
      if (wanted.empty() && keeps_size()) share_padding(i, whole - extents[i] * steps[i]);
      counts[i] =
          wanted.empty() ? whole - pads[i] - pads[axes + i] : wanted[wanted.size() - axes + i];
      if (!wanted.empty()) share_padding(i, whole - counts[i]);
    }
    return counts;
  }

  // The fastest axis first, as the ops layer has them.
  std::array<ops::Window, kMostWindowAxes> windows() const {
    std::array<ops::Window, kMostWindowAxes> result;
    for (int i = 0; i < axes; ++i)
      result[axes - 1 - i] = {taps[i], steps[i], pads[i], dilations[i]};
    return result;
  }

  ops::Sliding sliding(int64_t groups) const {
    ops::Sliding result = {.axes = axes, .groups = groups};
    for (int i = 0; i < axes; ++i) {
      result.step[axes - 1 - i] = steps[i];
      result.padding[axes - 1 - i] = pads[i];
      result.dilation[axes - 1 - i] = dilations[i];
    }
    return result;
  }

  int axes;
  Ints taps, steps, dilations, pads, extents;
  std::string auto_pad;
};

inline ops::Refusal refuse_many_window_axes(const Node& node, const Graph& graph) {
  const std::optional<Ints>& shape = graph.edges[node.inputs[0]].shape;
  if (!shape || std::ssize(*shape) <= kMostWindowAxes + 2) return {};
  return "its windows have more than three axes";
}

}  // namespace oldflame::onnx
