// The fuser, for the backend of torch.compile: torch.ops.oldflame.fuser_program and fuser_run.
#include <c10/core/DeviceGuard.h>

#include <map>
#include <mutex>

#include "ops/fuser/fused_kernel.hpp"
#include "torch/generator.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

// A program's handle is its place in the list.
class ProgramHandles {
 public:
  static ProgramHandles& all() {
    static auto& handles = *new ProgramHandles;
    return handles;
  }

  int64_t handle_of(const ops::fuser::Program& program) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = handles_.try_emplace(&program, programs_.size());
    if (is_new) programs_.push_back(&program);
    return entry->second;
  }

  const ops::fuser::Program* program_of(int64_t handle) {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(handle >= 0 && handle < std::ssize(programs_), "there is no fused program ",
                handle);
    return programs_[handle];
  }

 private:
  std::mutex mutex_;
  std::vector<const ops::fuser::Program*> programs_;
  std::map<const ops::fuser::Program*, int64_t> handles_;
};

// Each section has its rank, and then its sizes.
std::vector<ops::Extents> section_shapes(at::IntArrayRef numbers) {
  std::vector<ops::Extents> shapes;
  while (!numbers.empty()) {
    const int64_t rank = numbers[0];
    TORCH_CHECK(rank >= 0 && rank <= ops::kMaxRank && rank < std::ssize(numbers),
                "a fused program's shape must be a rank of at most 8 and so many sizes: ", numbers);
    ops::Extents& shape = shapes.emplace_back(ops::Tensor().extent);
    for (int axis = 0; axis < rank; ++axis) shape[axis] = numbers[rank - axis];
    numbers = numbers.slice(rank + 1);
  }
  return shapes;
}

void run_fused(int64_t handle, at::TensorList tensors, at::IntArrayRef shapes,
               at::ArrayRef<at::Scalar> scalars, std::string_view bad_index_message) {
  ops::FusedKernel op = {ProgramHandles::all().program_of(handle), section_shapes(shapes)};
  TORCH_CHECK(!tensors.empty() && tensors[0].is_privateuseone(),
              "a fused program's tensors must be on a card");
  const c10::DeviceGuard guard(tensors[0].device());
  op.tensors.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) op.tensors.push_back(view_of(tensor));
  for (const at::Scalar& scalar : scalars) {
    op.scalars.push_back(scalar.isFloatingPoint() ? ops::Number(scalar.toDouble())
                                                  : scalar.toLong());
  }
  for (int key = 0; key < op.program->keys; ++key) {
    const RandomState state = next_random({}, 4);
    op.keys.push_back({state.seed, state.offset + 1});
  }
  if (op.program->checks_indices) {
    const LateReport report = late_report(std::string(bad_index_message));
    op.bad_index = {report.address, report.check};
  }
  with_context([&](ops::Context& context) { run(context, op); });
}

OLDFLAME_REGISTER(fuser_operators) {
  static auto& library =
      *new torch::Library(torch::Library::FRAGMENT, "oldflame", std::nullopt, __FILE__, __LINE__);
  library.def("fuser_program", [](const std::string& text) {
    return ProgramHandles::all().handle_of(ops::fuser::program_of(text));
  });
  library.def(
      "fuser_run(int program, Tensor[] tensors, int[] shapes, Scalar[] scalars, "
      "str bad_index_message=\"The index {} is out of range.\") -> ()",
      &run_fused);
}

}  // namespace
}  // namespace oldflame::pytorch
