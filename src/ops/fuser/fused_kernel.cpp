#include "ops/fuser/fused_kernel.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <mutex>

#include "ops/core/generated.hpp"
#include "ops/fuser/generate.hpp"

namespace oldflame::ops {
namespace fuser {
namespace {

Refusal refuse_tensor(const Section& section, const Instruction& user, const Tensor& tensor,
                      const Extents& shape) {
  const auto refused = [&](const std::string& wanted) {
    return refuse(fmt::format("tensor {}", user.slot), tensor, wanted);
  };
  if (tensor.type != user.type) return refused(fmt::format("be {}", ops::name_of(user.type)));
  for (int axis = 0; axis < kMaxRank; ++axis) {
    const bool is_own = user.opcode == Opcode::kLoadPart || is_indexed(user.opcode);
    if (is_own && axis == user.axis) continue;
    bool fits = tensor.extent[axis] == shape[axis] || tensor.extent[axis] == 1;
    if (user.opcode == Opcode::kColumnSum) {
      fits = tensor.extent[axis] == (axis < section.row_axes ? shape[axis] : 1);
    }
    if (!fits) return refused(fmt::format("suit the shape [{}]", fmt::join(shape, ", ")));
  }
  return {};
}

Kernel kernel_for(const Program& program, const Plan& plan) {
  static auto& mutex = *new std::mutex;
  static auto& kernels = *new std::map<const Program*, std::map<Plan, Kernel>>;
  const std::scoped_lock lock(mutex);
  std::map<Plan, Kernel>& variants = kernels[&program];
  auto found = variants.find(plan);
  if (found == variants.end()) {
    found = variants.emplace(plan, keep_generated(generate(program, plan), kKernelName)).first;
  }
  return found->second;
}

}  // namespace
}  // namespace fuser

Refusal refusal(const FusedKernel& op) {
  const fuser::Program& program = *op.program;
  if (op.shapes.size() != program.sections.size() || std::ssize(op.tensors) != program.tensors ||
      std::ssize(op.scalars) < program.scalars || std::ssize(op.keys) != program.keys) {
    return fmt::format("the program takes {} shapes, {} tensors, {} scalars and {} random keys",
                       program.sections.size(), program.tensors, program.scalars, program.keys);
  }
  for (size_t i = 0; i < op.shapes.size(); ++i) {
    if (std::ranges::min(op.shapes[i]) < 0) return "a shape has a negative extent";
    const fuser::Section& section = program.sections[i];
    for (const fuser::Instruction& each : section.instructions) {
      if (!has_tensor(each.opcode)) continue;
      if (auto no = fuser::refuse_tensor(section, each, op.tensors[each.slot], op.shapes[i])) {
        return no;
      }
    }
  }
  return {};
}

void run(Context& context, const FusedKernel& op) {
  require("fused kernel", refusal(op));
  if (op.program->checks_indices && op.bad_index.address == 0) {
    require("fused kernel", "it has nowhere to report a bad index");
  }
  const fuser::Launch launch(context, op);
  if (launch.grid.blocks == 0) return;
  context.launch_in_pieces(fuser::kernel_for(*op.program, launch.plan), launch.grid,
                           std::span(launch.parameters).first(launch.plan.parameter_bytes));
}

}  // namespace oldflame::ops
