// The calls that load modules and launch their kernels.
#include <type_traits>

#include "emulator/api/call.hpp"

namespace oldflame::cuda {

using emulator::call;
using emulator::Machine;
using emulator::required;

namespace {

// False if the caller asked for no log. The size option comes back as the bytes written.
bool write_log(std::string_view message, std::span<const JitOption> options, void** values) {
  char* buffer = nullptr;
  void** size = nullptr;
  for (size_t i = 0; i < options.size(); ++i) {
    if (options[i] == JitOption::kErrorLogBuffer) buffer = static_cast<char*>(values[i]);
    if (options[i] == JitOption::kErrorLogBufferBytes) size = &values[i];
  }
  if (buffer == nullptr || size == nullptr) return false;
  const auto capacity = static_cast<unsigned>(reinterpret_cast<uintptr_t>(*size));
  if (capacity == 0) return false;
  const size_t length = message.copy(buffer, capacity - 1);
  buffer[length] = '\0';
  *size = reinterpret_cast<void*>(length);
  return true;
}

}  // namespace

OLDFLAME_EXPORT void oldflameEmulatorPairImages(const void* cubin, size_t cubin_bytes,
                                                const char* ptx) {
  call([&](Machine& machine) {
    machine.twins.add({&required(static_cast<const char*>(cubin)), cubin_bytes}, &required(ptx));
  });
}
static_assert(std::is_same_v<decltype(oldflameEmulatorPairImages), PairImages>);

extern "C" {

Result cuModuleLoadDataEx(Module* module, const void* image, unsigned count, JitOption* options,
                          void** values) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    Module& result = required(module);
    required(static_cast<const char*>(image));
    if (count != 0) {
      required(options);
      required(values);
    }
    try {
      result = context.modules.add(std::make_shared<emulator::Module>(
          image, machine.twins, context.card, machine.driver(), context.memory.space()));
      write_log({}, {options, count}, values);
    } catch (const emulator::Error& error) {
      if (write_log(error.what(), {options, count}, values)) throw emulator::Error(error.code());
      throw;
    }
  });
}

Result cuModuleUnload(Module module) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    context.finish_all();
    context.modules.remove(module);
    context.check();
  });
}

Result cuModuleGetFunction(Function* function, Module module, const char* name) {
  return call([&](Machine& machine) {
    emulator::Kernel& kernel = machine.current().modules.at(module).kernel(&required(name));
    required(function) = reinterpret_cast<Function>(&kernel);
  });
}

// The width of the banks changes only the count of bank conflicts.
Result cuFuncSetSharedMemConfig(Function function, unsigned config) {
  return call([&](Machine& machine) {
    const emulator::Kernel& kernel = machine.current().kernel(function);
    if (config > kSharedBanksOfEightBytes) {
      emulator::refuse(Result::kInvalidValue, "kernel {}: unknown configuration {}",
                       kernel.entry->name, config);
    }
    kernel.wide_banks = config == kSharedBanksOfEightBytes;
  });
}

Result cuLaunchKernel(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Stream stream, void** arguments, void** extra) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    if (extra != nullptr)
      emulator::refuse(Result::kNotSupported, "the emulator takes no packed arguments");
    emulator::Launch launch =
        context.kernel(function).prepare(context.card, {grid_x, grid_y, grid_z},
                                         {block_x, block_y, block_z}, shared_bytes, arguments);
    context.ordered_stream(stream).push(
        [&context, launch = std::move(launch)]() mutable { context.run(launch); });
  });
}

}  // extern "C"
}  // namespace oldflame::cuda
