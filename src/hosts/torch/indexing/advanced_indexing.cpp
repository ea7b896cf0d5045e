// Subscripts that are tensors, as in x[rows, :, mask].
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>

#include "torch/indexing/gather_scatter.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch::subscripts {
namespace {

using at::Tensor;
using List = c10::List<std::optional<Tensor>>;

bool is_mask(const Tensor& index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

void check_mask_fits(const Tensor& mask, const Tensor& self, int64_t first_dim) {
  for (int64_t k = 0; k < mask.dim(); ++k) {
    TORCH_CHECK_INDEX(first_dim + k < self.dim() && mask.size(k) == self.size(first_dim + k),
                      "The shape of the mask ", mask.sizes(), " at index ", k,
                      " does not match the shape of the indexed tensor ", self.sizes(),
                      " at index ", first_dim + k);
  }
}

struct Subscript {
  int64_t dim;
  Tensor indices;  // on the card or the host
  bool from_mask;
};

// One for each indexed dimension.
std::vector<Subscript> spelled_out(const Tensor& self, const List& given) {
  std::vector<Subscript> subscripts;
  int64_t dim = 0;
  for (const std::optional<Tensor> index : given) {
    TORCH_CHECK_INDEX(dim < self.dim(), "too many indices for tensor of dimension ", self.dim(),
                      " (got ", given.size(), ")");
    if (!index || !index->defined()) {
      ++dim;
      continue;
    }
    TORCH_CHECK(index->is_cpu() || index->device() == self.device(),
                "indices should be either on cpu or on the same device as the indexed tensor (",
                self.device(), ")");
    if (is_mask(*index)) {
      check_mask_fits(*index, self, dim);
      const Tensor found = index->nonzero().to(self.device());
      for (int64_t k = 0; k < index->dim(); ++k)
        subscripts.push_back({dim++, found.select(1, k), true});
    } else {
      TORCH_CHECK_INDEX(index->scalar_type() == at::kLong || index->scalar_type() == at::kInt,
                        "tensors used as indices must be long, int, byte or bool tensors");
      subscripts.push_back({dim++, *index, false});
    }
  }
  return subscripts;
}

// What the subscripts choose. The dimensions of the indices take the place of the indexed ones if
// those are adjacent, and otherwise come first.
class Selection {
 public:
  Selection(const Tensor& self, const List& given) : subscripts_(spelled_out(self, given)) {
    const at::DimVector block = common_shape();
    at::DimVector strides;
    for (int64_t dim = 0; dim < self.dim(); ++dim) {
      if (std::ranges::count(subscripts_, dim, &Subscript::dim) != 0) continue;
      sizes_.push_back(self.size(dim));
      strides.push_back(self.stride(dim));
    }
    const bool adjacent = !subscripts_.empty() &&
                          subscripts_.back().dim - subscripts_[0].dim < std::ssize(subscripts_);
    const int64_t before = adjacent ? subscripts_[0].dim : 0;
    const int64_t after = std::ssize(sizes_) - before;
    sizes_.insert(sizes_.begin() + before, block.begin(), block.end());
    strides.insert(strides.begin() + before, block.size(), 0);
    if (sizes_.size() > ops::kMaxRank) throw Unsupported("the result has over 8 dimensions");

    const ops::Tensor table = view_of(self);
    places_.origin = {table.data, table.type};
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      places_.origin.extent[axis] = sizes_.rbegin()[axis];
      places_.origin.stride[axis] = strides.rbegin()[axis] * self.element_size();
    }
    place_indices(self, after, c10::multiply_integers(block) > 0);
  }

  at::IntArrayRef sizes() const { return sizes_; }
  const ops::Places& places() const { return places_; }

 private:
  at::DimVector common_shape() const {
    at::DimVector shape;
    try {
      for (const Subscript& s : subscripts_)
        shape = at::infer_size_dimvector(shape, s.indices.sizes());
    } catch (const c10::Error&) {
      std::string shapes;
      for (const Subscript& s : subscripts_)
        shapes += c10::str(shapes.empty() ? "" : ", ", s.indices.sizes());
      TORCH_CHECK_INDEX(
          false, "shape mismatch: indexing tensors could not be broadcast together with shapes ",
          shapes);
    }
    return shape;
  }

  // Indices from the host are checked there, and those of a mask need no check.
  void place_indices(const Tensor& self, int64_t dims_after, bool used) {
    std::vector<ops::Index> unchecked;
    std::vector<int64_t> unchecked_dims;
    for (Subscript& s : subscripts_) {
      const int64_t size = self.size(s.dim);
      const bool on_host = s.indices.is_cpu();
      if (on_host && used) {
        for (const Tensor& end : {s.indices.min(), s.indices.max()}) {
          const auto index = end.item<int64_t>();
          TORCH_CHECK_INDEX(index >= -size && index < size,
                            with_value(out_of_bounds(s.dim, size), index));
        }
      }
      s.indices = s.indices.to(self.device());
      ops::Tensor view = view_of(s.indices);
      std::ranges::rotate(view.extent, view.extent.end() - dims_after);
      std::ranges::rotate(view.stride, view.stride.end() - dims_after);
      places_.indices.push_back({view, size, self.stride(s.dim) * self.element_size(), true});
      if (on_host || s.from_mask || !used) continue;
      unchecked.push_back(places_.indices.back());
      unchecked_dims.push_back(s.dim);
    }
    const auto complaint = complain_of(unchecked, [&](size_t which) {
      return out_of_bounds(unchecked_dims[which], unchecked[which].size);
    });
    TORCH_CHECK_INDEX(!complaint, *complaint);
  }

  std::vector<Subscript> subscripts_;
  at::DimVector sizes_;
  ops::Places places_;
};

void require_on_card(const Tensor& self) {
  TORCH_CHECK(!self.is_cpu(),
              "indices should be either on cpu or on the same device as the indexed tensor (cpu)");
}

Tensor read_places(const Tensor& self, const List& indices) {
  require_on_card(self);
  const Selection selection(self, indices);
  Tensor out = at::empty(selection.sizes(), self.options());
  run(ops::Gather{view_of(out), selection.places()});
  return out;
}

// One value under one mask needs no list of places, and so no wait for the card.
bool fill_under_mask(const Tensor& self, const List& indices, const Tensor& values) {
  std::optional<Tensor> mask;
  int64_t first_dim = 0;
  for (const std::optional<Tensor> index : indices) {
    const bool given = index && index->defined();
    if (given && (mask || index->scalar_type() != at::kBool)) return false;
    if (given) mask = index;
    if (!mask) ++first_dim;
  }
  if (!mask || values.numel() != 1) return false;
  check_mask_fits(*mask, self, first_dim);
  for (int64_t dim = first_dim + mask->dim(); dim < self.dim(); ++dim) mask = mask->unsqueeze(-1);
  self.masked_fill_(mask->to(self.device()), values.reshape({}));
  return true;
}

void write_places(const Tensor& self, const List& indices, const Tensor& values, bool accumulate,
                  bool /*unsafe*/) {
  require_on_card(self);
  TORCH_CHECK(values.scalar_type() == self.scalar_type(),
              "Index put requires the source and destination dtypes match, got ",
              self.scalar_type(), " for the destination and ", values.scalar_type(),
              " for the source.");
  at::assert_no_overlap(self, values);
  if (!accumulate && fill_under_mask(self, indices, values)) return;
  for (const std::optional<Tensor> index : indices) {
    if (index && index->defined() && !is_mask(*index)) at::assert_no_overlap(self, *index);
  }
  const Selection selection(self, indices);
  TORCH_CHECK(at::is_expandable_to(values.sizes(), selection.sizes()),
              "shape mismatch: value tensor of shape ", values.sizes(),
              " cannot be broadcast to indexing result of shape ", selection.sizes());
  ops::Scatter op = {.to = selection.places(),
                     .combine = accumulate ? ops::Combine::kAdd : ops::Combine::kAssign};
  if (values.is_cpu() && values.numel() == 1) {
    op.constant = element_bits(values.item(), self.scalar_type());
  } else {
    op.in = view_of(values);
  }
  run_scatter(op);
}

OLDFLAME_REGISTER(advanced_indexing_operators) {
  native("aten::index.Tensor", read_places, "Tensor_out");
  native("aten::_index_put_impl_", write_places);
}

}  // namespace
}  // namespace oldflame::pytorch::subscripts
