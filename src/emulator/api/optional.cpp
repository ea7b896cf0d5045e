// The calls that only newer drivers export. Each is an indirect function: dlsym runs its resolver,
// and returns null as for a missing symbol when the emulated branch is too old.
#include <tuple>

#include "emulator/api/call.hpp"
#include "emulator/device/copies.hpp"
#include "emulator/settings.hpp"

namespace oldflame::cuda {
namespace {

namespace implementation {

using emulator::call;
using emulator::Machine;
using emulator::required;

Result cuDevicePrimaryCtxRelease_v2(Device device) {
  return call([&](Machine& machine) { machine.release(device); });
}

Result cuMemcpy2DAsync_v2(const Copy2D* copy, Stream stream) {
  return call([&](Machine& machine) { emulator::copy_rows(machine, stream, required(copy)); });
}

Result cuDeviceCanAccessPeer(int* can, Device device, Device peer) {
  return call([&](Machine& machine) {
    required(can) = machine.device(device).can_access(machine.device(peer)) ? 1 : 0;
  });
}

Result cuCtxEnablePeerAccess(Context peer, unsigned flags) {
  return call([&](Machine& machine) {
    emulator::check_flags(flags, 0);
    machine.enable_peer_access(peer);
  });
}

Result cuMemcpyPeerAsync(DevicePtr to, Context to_context, DevicePtr from, Context from_context,
                         size_t bytes, Stream stream) {
  return call([&](Machine& machine) {
    const emulator::Context& target = machine.context(to_context);
    const emulator::Context& source = machine.context(from_context);
    if (bytes != 0) {
      std::ignore = target.memory.find(to, bytes);
      std::ignore = source.memory.find(from, bytes);
    }
    emulator::copy_on_cards(machine, stream, to, from, bytes);
  });
}

Result cuGraphCreate(Graph* graph, unsigned flags) {
  return call([&](Machine& machine) {
    emulator::check_flags(flags, 0);
    Graph& result = required(graph);
    result = machine.current().graphs.add(std::make_shared<emulator::Graph>());
  });
}

Result cuGraphDestroy(Graph graph) {
  return call([&](Machine& machine) { machine.current().graphs.remove(graph); });
}

emulator::Launch launch_of(const emulator::Context& context, const KernelNodeParams* params) {
  const KernelNodeParams& kernel = required(params);
  if (kernel.extra != nullptr) {
    emulator::refuse(Result::kNotSupported, "the emulator takes no packed arguments");
  }
  return context.kernel(kernel.function)
      .prepare(context.card, kernel.grid, kernel.block, kernel.shared_bytes, kernel.arguments);
}

Result cuGraphAddKernelNode(GraphNode* node, Graph graph, const GraphNode* dependencies,
                            size_t count, const KernelNodeParams* params) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    GraphNode& result = required(node);
    if (count != 0) required(dependencies);
    result = context.graphs.at(graph).add(launch_of(context, params), {dependencies, count});
  });
}

Result cuGraphInstantiate(GraphExec* exec, Graph graph, GraphNode* /*failed*/, char* /*log*/,
                          size_t /*log_bytes*/) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    GraphExec& result = required(exec);
    if (emulator::settings().no_graphs) throw emulator::Error(Result::kNotSupported);
    result = context.graph_execs.add(
        std::make_shared<emulator::GraphExec>(context.graphs.at(graph).instantiate()));
  });
}

Result cuGraphExecKernelNodeSetParams(GraphExec exec, GraphNode node,
                                      const KernelNodeParams* params) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    context.graph_execs.at(exec).replace(node, launch_of(context, params));
  });
}

Result cuGraphExecDestroy(GraphExec exec) {
  return call([&](Machine& machine) { machine.current().graph_execs.remove(exec); });
}

Result cuGraphLaunch(GraphExec exec, Stream stream) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    context.ordered_stream(stream).push(
        [&context, launches = context.graph_execs.at(exec).launches] {
          for (emulator::Launch& launch : *launches) context.run(launch);
        });
  });
}

}  // namespace implementation

bool is_exported(int first_branch) noexcept {
  try {
    return emulator::configured_machine().driver.branch >= first_branch;
  } catch (const std::exception&) {
    return true;  // cuInit will say what is wrong
  }
}

}  // namespace

#define OLDFLAME_DEFINE(name, parameters, first_branch)                \
  extern "C" auto resolve_##name() -> Result(*) parameters {           \
    return is_exported(first_branch) ? implementation::name : nullptr; \
  }                                                                    \
  OLDFLAME_EXPORT [[gnu::ifunc("resolve_" #name)]] Result name parameters;
OLDFLAME_CUDA_OPTIONAL_CALLS(OLDFLAME_DEFINE)

}  // namespace oldflame::cuda
