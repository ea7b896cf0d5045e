// scaled_dot_product_attention, and the fast paths of MultiheadAttention and its encoder.
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>

#include <cmath>

#include "ops/attention/flash_sdpa.hpp"
#include "torch/generator.hpp"
#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {
namespace {

// Tensors are [batches, heads, tokens, size]. Under torch.compile their sizes may be symbols.
bool can_attend(const Tensor& q, const Tensor& k, const Tensor& v, const Optional& mask) {
  const at::ScalarType type = q.scalar_type();
  for (const Tensor* tensor : {&q, &k, &v}) {
    if (tensor->is_nested() || tensor->dim() != 4 || tensor->scalar_type() != type ||
        tensor->sym_numel() == 0 || tensor->sym_size(0) != q.sym_size(0)) {
      return false;
    }
  }
  const std::array scores = {q.sym_size(0), q.sym_size(1), q.sym_size(2), k.sym_size(2)};
  return (type == at::kFloat || type == at::kHalf || type == at::kBFloat16) &&
         k.sym_size(3) == q.sym_size(3) && k.sym_size(2) == v.sym_size(2) &&
         k.sym_size(1) == v.sym_size(1) && q.sym_size(1) % k.sym_size(1) == 0 &&
         (!is_given(mask) || at::is_expandable_to(mask->sym_sizes(), c10::SymIntArrayRef(scores)));
}

// A script that asks for any of CUDA's fused kernels gets ours. What they cannot do, or what is an
// error, goes to PyTorch's composition of GEMMs and softmax.
int64_t choose_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Optional& mask,
                         double /*dropout*/, bool causal, std::optional<double> /*scale*/,
                         bool grouped) {
  const at::Context& context = at::globalContext();
  const bool allowed = context.userEnabledOverrideableSDP() || context.userEnabledFlashSDP() ||
                       context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP();
  const bool awkward_mask =
      is_given(mask) && (causal || (mask->requires_grad() && at::GradMode::is_enabled()));
  const bool fused = allowed && !awkward_mask && can_attend(q, k, v, mask) &&
                     (grouped || k.sym_size(1) == q.sym_size(1) || k.sym_size(1) == 1);
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

// The tensor, or a copy whose rows are aligned and padded with zeros.
Tensor in_fours(const Tensor& tensor) {
  if (ops::has_attention_rows(view_of(tensor))) return tensor;
  if (tensor.size(3) % 4 == 0) return tensor.clone(at::MemoryFormat::Contiguous);
  return at::constant_pad_nd(tensor, {0, 4 - tensor.size(3) % 4}).contiguous();
}

Tensor unpadded(const Tensor& tensor, const Tensor& like) {
  return tensor.size(3) == like.size(3) ? tensor : tensor.narrow(3, 0, like.size(3)).contiguous();
}

// Heads lie inside tokens if they do in `like`, so that a model's next reshape copies nothing.
// torch.compile expects the whole layout of `like`, and copies a result that has another.
Tensor empty_heads(const Tensor& like, int64_t size) {
  if (size == like.size(3) && like.stride(3) == 1) {
    if (Tensor same = at::empty_like(like); same.stride(3) == 1) return same;
  }
  if (like.stride(1) > like.stride(2)) {
    return at::empty({like.size(0), like.size(1), like.size(2), size}, like.options());
  }
  return at::empty({like.size(0), like.size(2), like.size(1), size}, like.options())
      .transpose(1, 2);
}

// Holds what the views of ops::SdpaInputs point to.
struct SdpaInputs {
  SdpaInputs(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
             bool causal, std::optional<double> scale) {
    TORCH_CHECK(can_attend(query, key, value, mask),
                "fused attention takes float32, float16 or bfloat16 [batches, heads, tokens, size] "
                "with a mask that broadcasts; call scaled_dot_product_attention for anything else");
    q = in_fours(query);
    k = in_fours(key);
    v = in_fours(value);
    in = {view_of(q), view_of(k), view_of(v), view_if_given(mask),
          static_cast<float>(scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3)))))};
    if (causal) in.diagonal = 0;
    for (int axis = 0; in.mask && axis < 4; ++axis) {
      if (in.mask->stride[axis] == 0) in.mask->extent[axis] = 1;
    }
  }

  Tensor q, k, v;
  ops::SdpaInputs in;
};

auto fused_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                     const Optional& mask, double dropout, bool causal, bool /*debug*/,
                     std::optional<double> scale) {
  SdpaInputs job(query, key, value, mask, causal, scale);
  TORCH_CHECK(dropout >= 0 && dropout <= 1,
              "dropout probability has to be between 0 and 1, but got ", dropout);
  // CUDA's generator takes a saved state only if its offset is a multiple of 4.
  const RandomState random = dropout > 0 ? next_random({}, 4) : RandomState{};
  job.in.dropout = dropout;
  job.in.seed = random.seed;
  job.in.offset = random.offset;
  const Tensor out = empty_heads(query, job.v.size(3));
  const Tensor totals = at::empty(query.sizes().slice(0, 3), wide_options(query));
  run_or_raise(ops::Sdpa{view_of(out), job.in, view_of(totals)});
  const SavedRandom saved = save_random(random);
  return std::tuple(unpadded(out, value), totals, Tensor(), Tensor(), query.size(2), key.size(2),
                    saved.seed, saved.offset, Tensor());
}

auto fused_attention_backward(const Tensor& given_gradient, const Tensor& query, const Tensor& key,
                              const Tensor& value, const Tensor& mask, std::array<bool, 4> wanted,
                              const Tensor& given_out, const Tensor& given_totals,
                              const Tensor& /*query_starts*/, const Tensor& /*key_starts*/,
                              int64_t /*queries*/, int64_t /*keys*/, double dropout, bool causal,
                              const Tensor& seed, const Tensor& offset,
                              std::optional<double> scale) {
  TORCH_CHECK(!wanted[3] || !mask.defined(),
              "fused attention gives its mask no gradient; call scaled_dot_product_attention");
  if (!given_gradient.defined()) return std::tuple(Tensor(), Tensor(), Tensor(), Tensor());
  SdpaInputs job(query, key, value, mask, causal, scale);
  job.in.dropout = dropout;
  const RandomState random = dropout > 0 ? load_random({seed, offset}) : RandomState{};
  job.in.seed = random.seed;
  job.in.offset = random.offset;
  const Tensor gradient = in_fours(given_gradient);
  const Tensor out = in_fours(given_out);
  const Tensor totals = given_totals.contiguous();
  const Tensor workspace = at::empty_like(totals);
  const Tensor of_q = empty_heads(query, job.q.size(3));
  const Tensor of_k = empty_heads(key, job.k.size(3));
  const Tensor of_v = empty_heads(value, job.v.size(3));
  run_or_raise(ops::SdpaBackward{view_of(of_q), view_of(of_k), view_of(of_v), view_of(gradient),
                                 view_of(out), job.in, view_of(totals), view_of(workspace)});
  return std::tuple(unpadded(of_q, query), unpadded(of_k, key), unpadded(of_v, value), Tensor());
}

// From [batches, tokens, heads * size].
Tensor split_heads(const Tensor& tensor, int64_t heads) {
  TORCH_CHECK(tensor.dim() == 3 && heads > 0 && tensor.size(2) % heads == 0,
              "expected [batches, tokens, features] with features that ", heads,
              " heads divide, but got ", tensor.sizes());
  return tensor.unflatten(2, {heads, tensor.size(2) / heads}).transpose(1, 2);
}

Triple split_qkv(const Tensor& qkv, const Tensor& bias, int64_t heads) {
  const std::vector<Tensor> parts = split_heads(qkv + bias, 3 * heads).chunk(3, 1);
  const double scale = 1 / std::sqrt(static_cast<double>(parts[0].size(3)));
  return {(parts[0] * scale).contiguous(), parts[1].contiguous(), parts[2].contiguous()};
}

// The mask hides where it is not zero. Its type 1 is [batches, keys].
Pair multi_head_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                          int64_t features, int64_t heads, const Tensor& weight, const Tensor& bias,
                          const Tensor& out_weight, const Tensor& out_bias, const Optional& mask,
                          bool need_weights, bool average, std::optional<int64_t> mask_type) {
  TORCH_CHECK(query.dim() == 3 && query.size(2) == features, "passed-in embed_dim ", features,
              " didn't match a query of ", query.sizes());
  std::vector<Tensor> qkv = {query, key, value};
  if (query.is_same(key) && query.is_same(value)) {
    qkv = at::linear(query, weight, bias).chunk(3, 2);
  } else {
    for (int i = 0; i < 3; ++i) qkv[i] = at::linear(qkv[i], weight.chunk(3)[i], bias.chunk(3)[i]);
  }
  for (Tensor& tensor : qkv) tensor = split_heads(tensor, heads);
  const Tensor &q = qkv[0], &k = qkv[1], &v = qkv[2];
  Tensor shown = is_given(mask) ? mask->logical_not() : Tensor();
  if (shown.defined() && mask_type == 1 && shown.dim() == 2)
    shown = shown.unsqueeze(1).unsqueeze(1);

  Tensor out, weights;
  if (!need_weights && can_attend(q, k, v, shown)) {
    out = std::get<0>(fused_attention(q, k, v, shown, 0, false, false, {}));
  } else {
    weights = at::matmul(q / std::sqrt(static_cast<double>(q.size(3))), k.transpose(2, 3));
    if (shown.defined()) weights.masked_fill_(shown.logical_not(), -INFINITY);
    weights = weights.softmax(3);
    out = at::matmul(weights, v);
    weights = !need_weights ? Tensor() : average ? weights.mean(1) : weights;
  }
  return {at::linear(out.transpose(1, 2).flatten(2), out_weight, out_bias), weights};
}

OLDFLAME_REGISTER(attention) {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
  native("aten::_fused_sdp_choice", choose_attention);
  native("aten::_scaled_dot_product_fused_attention_overrideable", fused_attention);
  native("aten::_scaled_dot_product_fused_attention_overrideable_backward",
         fused_attention_backward);
  native("aten::_transform_bias_rescale_qkv", split_qkv);
  native("aten::_native_multi_head_attention", multi_head_attention);
  through_stubs("aten::_transformer_encoder_layer_fwd");
  // TransformerEncoder asks this before it turns a padded batch into a nested tensor. This device
  // has none, so no batch qualifies, and the encoder masks the padding instead.
  native("aten::_nested_tensor_from_mask_left_aligned",
         [](const Tensor& /*batch*/, const Tensor& /*mask*/) { return false; });
}

}  // namespace
}  // namespace oldflame::pytorch::layers
