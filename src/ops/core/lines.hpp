// Planning a row-wise launch, which gives a team of threads to each line along one axis.
#pragma once

#include "ops/core/real_tensors.hpp"

namespace oldflame::ops {

using kernels::TeamShape;

struct Teams {
  int64_t lanes() const { return int64_t{1} << shape.lanes_log2; }
  int64_t blocks(int64_t lines) const { return divide_up(lines, threads / lanes()); }

  TeamShape shape;
  int threads;
};

// Teams that leave each thread about `share` of a line's items. With `abreast` above 1, so many
// lines are adjacent in memory, and adjacent threads take them.
Teams plan_teams(int64_t items, int64_t share, int64_t abreast, int most_threads);
Grid grid_of_teams(const Teams& teams, int64_t blocks, const Tensor& tensor);

class LinePlan {
 public:
  LinePlan(const Tensor& like, int axis, bool vectors)
      : like_(like), axis_(axis), width_(vectors ? 4 : 1) {
    const int64_t items = like.extent[axis] / width_;
    const int64_t lines = like.elements() / like.extent[axis];
    int64_t abreast = 1;
    if (step_of(like, axis) != 1) {
      for (int before = 0; before < axis; ++before) abreast *= like.extent[before];
    }
    teams_ = plan_teams(items, kernels::chunk_items(like.type == DType::kF64, vectors), abreast,
                        kernels::kMaxTeamThreads);
    walk = {teams_.shape, static_cast<uint32_t>(lines), static_cast<uint32_t>(items)};
  }

  kernels::Lines lines_of(const Tensor& tensor) const {
    return {make_operand(tensor.slice(axis_, 0, 1)), step_of(tensor, axis_) * width_};
  }

  template <typename Params>
  void launch(Context& context, const KernelForms& forms, const Params& params) const {
    context.launch(forms.choose(like_.type, width_ > 1),
                   grid_of_teams(teams_, teams_.blocks(walk.lines), like_), params);
  }

  kernels::LineWalk walk;

 private:
  Tensor like_;
  int axis_;
  uint32_t width_;
  Teams teams_{};
};

}  // namespace oldflame::ops
