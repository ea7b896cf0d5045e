// interpolate(), and the shuffle of channels. The many upsampling operators differ only in a few
// trailing arguments, so one boxed kernel serves them all.
#include "ops/resize/resize.hpp"
#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {
namespace {

struct Method {
  const char* name;
  int axes;
  ops::Filter filter;
  bool careful = false;  // nearest-exact, or antialiased
};

// `options` are align_corners, unless the filter is nearest, and then a scale for each axis.
ops::Resampling resampling_of(const Method& method, const Tensor& in, const Tensor& out,
                              const c10::IValue* options) {
  const bool nearest = method.filter == ops::Filter::kNearest;
  const bool smooth = !nearest && method.careful;
  const bool align_corners = !nearest && (options++)->toBool();
  // These are the methods for which PyTorch ignores the scale of an axis that keeps its size.
  const bool copies_unchanged_axes = nearest ? method.axes == 2 && !method.careful
                                             : method.filter != ops::Filter::kCubic || smooth;
  ops::Resampling how = {.axes = method.axes,
                         .filter = method.filter,
                         .cubic_slope = smooth ? -0.5 : -0.75,
                         .exclude_outside = smooth};
  for (int axis = 0; axis < method.axes; ++axis) {
    const auto from = static_cast<double>(in.size(-1 - axis));
    const auto to = static_cast<double>(out.size(-1 - axis));
    const double scale = options[method.axes - 1 - axis].toOptional<double>().value_or(0);
    ops::PixelMap& map = how.maps.at(axis);
    if (from == to && copies_unchanged_axes) continue;
    map.times = align_corners ? (to > 1 ? (from - 1) / (to - 1) : 0)
                : scale > 0   ? 1 / scale
                              : from / to;
    if (nearest) {
      map.before = method.careful ? 0.5 : 0;
    } else if (smooth || !align_corners) {
      map.before = 0.5;
      map.after = -0.5;
    }
    if (smooth) map.stretch = std::max(map.times, 1.0);
  }
  return how;
}

// The sizes of the output, for an input of `whole`.
at::DimVector resized(const Method& method, IntArrayRef whole, IntArrayRef places) {
  TORCH_CHECK(std::ssize(places) == method.axes, "It is expected output_size equals to ",
              method.axes, ", but got size ", places.size());
  TORCH_CHECK(std::ssize(whole) == method.axes + 2, "It is expected input_size equals to ",
              method.axes + 2, ", but got size ", whole.size());
  TORCH_CHECK(std::ranges::min(places) > 0 && std::ranges::min(whole.slice(1)) > 0,
              "Input and output sizes should be greater than 0, but got input ", whole,
              " and output ", places);
  at::DimVector sizes(whole.slice(0, 2));
  sizes.append(places.begin(), places.end());
  return sizes;
}

void upsample(const Method& method, const Tensor& self, const Tensor& out,
              const c10::IValue* options) {
  if (self.scalar_type() == at::kByte && method.filter == ops::Filter::kNearest) {
    const Tensor real = at::empty_like(out, at::kHalf);
    upsample(method, self.to(at::kHalf), real, options);
    out.copy_(real);
    return;
  }
  run(ops::Resize{view_of(out), view_of(self), resampling_of(method, self, out, options)});
}

void add_method(const Method& method) {
  const std::string name = std::string("aten::") + method.name;
  const size_t options = method.axes + (method.filter == ops::Filter::kNearest ? 0 : 1);
  add_native(name + ".out", options + 3, [=](const auto&, c10::IValue* arguments, Results&) {
    const Tensor& self = arguments[0].toTensor();
    const Tensor& out = arguments[options + 2].toTensor();
    size_output(out, resized(method, self.sizes(), arguments[1].toDimVector()), {},
                self.options().memory_format(self.suggest_memory_format()));
    upsample(method, self, out, arguments + 2);
  });
  add_native(name + "_backward.grad_input", options + 4,
             [=](const auto&, c10::IValue* arguments, Results&) {
               const Tensor& gradient = arguments[0].toTensor();
               const Tensor& out = arguments[options + 3].toTensor();
               const at::DimVector whole = arguments[2].toDimVector();
               const at::DimVector sizes = resized(method, whole, arguments[1].toDimVector());
               TORCH_CHECK(gradient.sizes() == IntArrayRef(sizes),
                           "Expected grad_output to have the same shape as output, ",
                           IntArrayRef(sizes), ", but got ", gradient.sizes());
               size_output(out, whole, {}, gradient.options());
               run(ops::ResizeBackward{view_of(out), view_of(gradient),
                                       resampling_of(method, out, gradient, arguments + 3)});
             });
}

Tensor shuffle_channels(const Tensor& self, int64_t groups) {
  TORCH_CHECK(self.dim() > 2,
              "channel_shuffle expects input with > 2 dims, but got input with sizes ",
              self.sizes());
  TORCH_CHECK(groups > 0 && self.size(1) % groups == 0,
              "Number of channels must be divisible by groups. Got ", self.size(1),
              " channels and ", groups, " groups.");
  const int64_t members = self.size(1) / groups;
  Tensor out = at::empty(self.sizes(), self.options(), self.suggest_memory_format());
  out.unflatten(1, {members, groups}).copy_(self.unflatten(1, {groups, members}).transpose(1, 2));
  return out;
}

OLDFLAME_REGISTER(interpolation) {
  using enum ops::Filter;
  for (const Method& method :
       std::initializer_list<Method>{{"upsample_nearest1d", 1, kNearest},
                                     {"upsample_nearest2d", 2, kNearest},
                                     {"upsample_nearest3d", 3, kNearest},
                                     {"_upsample_nearest_exact1d", 1, kNearest, true},
                                     {"_upsample_nearest_exact2d", 2, kNearest, true},
                                     {"_upsample_nearest_exact3d", 3, kNearest, true},
                                     {"upsample_linear1d", 1, kLinear},
                                     {"upsample_bilinear2d", 2, kLinear},
                                     {"upsample_trilinear3d", 3, kLinear},
                                     {"upsample_bicubic2d", 2, kCubic},
                                     {"_upsample_bilinear2d_aa", 2, kLinear, true},
                                     {"_upsample_bicubic2d_aa", 2, kCubic, true}}) {
    add_method(method);
  }
  native("aten::channel_shuffle", shuffle_channels);
}

}  // namespace
}  // namespace oldflame::pytorch::layers
