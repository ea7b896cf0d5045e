// A step that no fusion looks into, by which any operator can stand in a benchmark's sequence.
#pragma once

#include <functional>

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// It is taken to read every earlier result.
struct Opaque {
  template <typename Op>
  static Opaque of(const Op& op, const Tensor& out) {
    return {out, [op](Context& context) { run(context, op); }};
  }

  Tensor out;
  std::function<void(Context&)> queue;
};

inline Refusal refusal(const Opaque& /*op*/) { return {}; }
inline void run(Context& context, const Opaque& op) { op.queue(context); }

}  // namespace oldflame::ops
