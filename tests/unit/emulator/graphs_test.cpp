// CUDA graphs and timed events.
#include "harness.hpp"

namespace oldflame::emulator_test {
namespace {

class GraphGpu : public Gpu {
 public:
  using Gpu::Gpu;

  // Adds 1 and then doubles, if the second node is `ordered` after the first.
  Result instantiate(GraphExec* exec, DevicePtr data, bool ordered) {
    Graph graph = nullptr;
    must(cuGraphCreate(&graph, 0));
    GraphNode first = nullptr;
    GraphNode second = nullptr;
    void* argument = &data;
    KernelNodeParams node = {changing("add.u32 %r0, %r0, 1;"), {1, 1, 1}, {1, 1, 1}, 0, &argument};
    must(cuGraphAddKernelNode(&first, graph, nullptr, 0, &node));
    node.function = changing("add.u32 %r0, %r0, %r0;");
    must(cuGraphAddKernelNode(&second, graph, &first, ordered ? 1 : 0, &node));
    data = 0;  // the nodes have their own copies
    const Result result = cuGraphInstantiate(exec, graph, nullptr, nullptr, 0);
    must(cuGraphDestroy(graph));
    return result;
  }

  cuda::Function changing(const std::string& change) {
    return load(
        module_of("ld.global.u32 %r0, [%data];\n" + change + "\nst.global.u32 [%data], %r0;\n"));
  }
};

uint32_t after_two_launches(bool ordered) {
  GraphGpu gpu;
  const DevicePtr data = gpu.upload({0});
  GraphExec exec = nullptr;
  must(gpu.instantiate(&exec, data, ordered));
  must(gpu.cuGraphLaunch(exec, gpu.stream));
  must(gpu.cuGraphLaunch(exec, gpu.stream));
  must(gpu.cuGraphExecDestroy(exec));
  return gpu.download(data, 1)[0];
}

TEST(Graphs, RunInTheOrderOfTheirDependencies) { EXPECT_EQ(after_two_launches(true), 6U); }

TEST(Graphs, AMissingDependencyGivesAWrongResult) { EXPECT_EQ(after_two_launches(false), 3U); }

TEST(Graphs, NewParametersServeOnlyLaterRuns) {
  GraphGpu gpu;
  const DevicePtr first = gpu.upload({0});
  const DevicePtr second = gpu.upload({10});
  DevicePtr data = first;
  void* argument = &data;
  const KernelNodeParams params = {
      gpu.changing("add.u32 %r0, %r0, 1;"), {1, 1, 1}, {1, 1, 1}, 0, &argument};
  Graph graph = nullptr;
  GraphNode node = nullptr;
  GraphExec exec = nullptr;
  must(gpu.cuGraphCreate(&graph, 0));
  must(gpu.cuGraphAddKernelNode(&node, graph, nullptr, 0, &params));
  must(gpu.cuGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  must(gpu.cuGraphLaunch(exec, gpu.stream));
  data = second;
  must(gpu.cuGraphExecKernelNodeSetParams(exec, node, &params));
  must(gpu.cuGraphLaunch(exec, gpu.stream));
  EXPECT_EQ(gpu.download(first, 1)[0], 1U);
  EXPECT_EQ(gpu.download(second, 1)[0], 11U);

  must(gpu.cuGraphDestroy(graph));
  EXPECT_EQ(gpu.cuGraphExecKernelNodeSetParams(exec, node, &params), Result::kInvalidValue);
}

TEST(Graphs, CanBeRefused) {
  GraphGpu gpu("k80", {{"OLDFLAME_EMULATOR_NO_GRAPHS", "1"}});
  GraphExec exec = nullptr;
  EXPECT_EQ(gpu.instantiate(&exec, gpu.upload({0}), true), Result::kNotSupported);
}

TEST(TimedEvents, GiveATimeOnlyOnceBothAreDone) {
  GraphGpu gpu;
  cuda::Event start = nullptr;
  cuda::Event end = nullptr;
  cuda::Event untimed = nullptr;
  must(gpu.cuEventCreate(&start, 0));
  must(gpu.cuEventCreate(&end, 0));
  must(gpu.cuEventCreate(&untimed, kEventDisableTiming));
  float milliseconds = 0;
  EXPECT_EQ(gpu.cuEventElapsedTime(&milliseconds, start, end), Result::kInvalidHandle);

  const DevicePtr data = gpu.upload({0});
  must(gpu.cuEventRecord(start, gpu.stream));
  must(gpu.launch(gpu.changing(""), data, {1}));
  must(gpu.cuEventRecord(end, gpu.stream));
  must(gpu.cuEventRecord(untimed, gpu.stream));
  EXPECT_EQ(gpu.cuEventElapsedTime(&milliseconds, start, end), Result::kNotReady);
  must(gpu.cuStreamSynchronize(gpu.stream));
  EXPECT_EQ(gpu.cuEventElapsedTime(&milliseconds, start, untimed), Result::kInvalidHandle);
  must(gpu.cuEventElapsedTime(&milliseconds, start, end));
  EXPECT_GT(milliseconds, 0);
}

}  // namespace
}  // namespace oldflame::emulator_test
