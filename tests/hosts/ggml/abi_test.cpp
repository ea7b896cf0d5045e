// Our declarations of ggml's structures, against its public headers and its own CPU objects.
#include "ggml/abi.hpp"

#include <algorithm>
#include <cstddef>

#include "ggml/layout.hpp"
#include "ggml/names.hpp"
#include "harness.hpp"

namespace oldflame::testing {
namespace {

#define EXPECT_SAME_MEMBER(Ours, ours, Theirs, theirs)             \
  EXPECT_EQ(offsetof(ggml::Ours, ours), offsetof(Theirs, theirs)); \
  EXPECT_EQ(sizeof(decltype(ggml::Ours::ours)), sizeof(decltype(Theirs::theirs)))

#define EXPECT_SAME_NUMBER(ours, theirs) \
  EXPECT_EQ(static_cast<int>(ggml::ours), static_cast<int>(theirs))

// NOLINTBEGIN(bugprone-sizeof-expression): some of the members are pointers
TEST(Abi, TensorMatchesThePublicHeader) {
  EXPECT_SAME_MEMBER(Tensor, type, ggml_tensor, type);
  EXPECT_SAME_MEMBER(Tensor, buffer, ggml_tensor, buffer);
  EXPECT_SAME_MEMBER(Tensor, extent, ggml_tensor, ne);
  EXPECT_SAME_MEMBER(Tensor, stride, ggml_tensor, nb);
  EXPECT_SAME_MEMBER(Tensor, op, ggml_tensor, op);
  EXPECT_SAME_MEMBER(Tensor, parameters, ggml_tensor, op_params);
  EXPECT_SAME_MEMBER(Tensor, flags, ggml_tensor, flags);
  EXPECT_SAME_MEMBER(Tensor, sources, ggml_tensor, src);
  EXPECT_SAME_MEMBER(Tensor, view_source, ggml_tensor, view_src);
  EXPECT_SAME_MEMBER(Tensor, view_offset, ggml_tensor, view_offs);
  EXPECT_SAME_MEMBER(Tensor, data, ggml_tensor, data);
  EXPECT_SAME_MEMBER(Tensor, name, ggml_tensor, name);
  EXPECT_EQ(ggml::kTensorOverhead, ggml_tensor_overhead());
}

TEST(Abi, PropertiesMatchThePublicHeader) {
  using Theirs = ggml_backend_dev_props;
  EXPECT_EQ(sizeof(ggml::DeviceProperties), sizeof(Theirs));
  EXPECT_SAME_MEMBER(DeviceProperties, name, Theirs, name);
  EXPECT_SAME_MEMBER(DeviceProperties, description, Theirs, description);
  EXPECT_SAME_MEMBER(DeviceProperties, memory_free, Theirs, memory_free);
  EXPECT_SAME_MEMBER(DeviceProperties, memory_total, Theirs, memory_total);
  EXPECT_SAME_MEMBER(DeviceProperties, type, Theirs, type);
  EXPECT_SAME_MEMBER(DeviceProperties, pci_address, Theirs, device_id);
  EXPECT_SAME_MEMBER(DeviceProperties, capabilities.asynchronous, Theirs, caps.async);
  EXPECT_SAME_MEMBER(DeviceProperties, capabilities.host_buffer, Theirs, caps.host_buffer);
  EXPECT_SAME_MEMBER(DeviceProperties, capabilities.buffer_from_host_pointer, Theirs,
                     caps.buffer_from_host_ptr);
  EXPECT_SAME_MEMBER(DeviceProperties, capabilities.events, Theirs, caps.events);
}
// NOLINTEND(bugprone-sizeof-expression)

// Ollama packages no header.
TEST(Abi, OllamasPropertiesHaveTheirKnownOffsets) {
  using Properties = ggml::OllamaDeviceProperties;
  EXPECT_EQ(offsetof(Properties, id), 24);
  EXPECT_EQ(offsetof(Properties, pci_address), 48);
  EXPECT_EQ(offsetof(Properties, driver_version), 60);
  EXPECT_EQ(offsetof(Properties, library), 80);
  EXPECT_EQ(sizeof(Properties), 88);
}

TEST(Abi, NumbersMatchThePublicHeader) {
  EXPECT_SAME_NUMBER(Type::kF32, GGML_TYPE_F32);
  EXPECT_SAME_NUMBER(Type::kF16, GGML_TYPE_F16);
  EXPECT_SAME_NUMBER(Type::kBF16, GGML_TYPE_BF16);
  EXPECT_SAME_NUMBER(Type::kI32, GGML_TYPE_I32);
  EXPECT_SAME_NUMBER(Type::kI64, GGML_TYPE_I64);
  EXPECT_SAME_NUMBER(Type::kQ4_0, GGML_TYPE_Q4_0);
  EXPECT_SAME_NUMBER(Type::kQ5_0, GGML_TYPE_Q5_0);
  EXPECT_SAME_NUMBER(Type::kQ8_0, GGML_TYPE_Q8_0);
  EXPECT_SAME_NUMBER(Type::kQ4_K, GGML_TYPE_Q4_K);
  EXPECT_SAME_NUMBER(Type::kQ5_K, GGML_TYPE_Q5_K);
  EXPECT_SAME_NUMBER(Type::kQ6_K, GGML_TYPE_Q6_K);
  EXPECT_SAME_NUMBER(Status::kAllocationFailed, GGML_STATUS_ALLOC_FAILED);
  EXPECT_SAME_NUMBER(Status::kFailed, GGML_STATUS_FAILED);
  EXPECT_SAME_NUMBER(Status::kSuccess, GGML_STATUS_SUCCESS);
  EXPECT_SAME_NUMBER(Usage::kAny, GGML_BACKEND_BUFFER_USAGE_ANY);
  EXPECT_SAME_NUMBER(Usage::kWeights, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  EXPECT_SAME_NUMBER(Usage::kCompute, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
  EXPECT_SAME_NUMBER(DeviceType::kCpu, GGML_BACKEND_DEVICE_TYPE_CPU);
  EXPECT_SAME_NUMBER(DeviceType::kGpu, GGML_BACKEND_DEVICE_TYPE_GPU);
  EXPECT_SAME_NUMBER(DeviceType::kIntegratedGpu, GGML_BACKEND_DEVICE_TYPE_IGPU);
  EXPECT_SAME_NUMBER(DeviceType::kAccelerator, GGML_BACKEND_DEVICE_TYPE_ACCEL);
  EXPECT_SAME_NUMBER(kComputeFlag, GGML_TENSOR_FLAG_COMPUTE);
}

TEST(Abi, RegistryMatchesTheCpusOwn) {
  ggml_backend_reg* const theirs = ggml_backend_dev_backend_reg(cpu());
  auto* const registry = reinterpret_cast<ggml::Registry*>(theirs);
  EXPECT_EQ(registry->api_version, ggml::known_layouts().front().api_version);
  EXPECT_STREQ(registry->get_name(registry), "CPU");
  EXPECT_EQ(registry->get_device_count(registry), 1);
  EXPECT_EQ(registry->get_device(registry, 0), cpu());
  EXPECT_EQ(registry->get_proc_address(registry, "ggml_backend_set_n_threads"),
            ggml_backend_reg_get_proc_address(theirs, "ggml_backend_set_n_threads"));
}

void* word_of(void* object, size_t index) { return static_cast<void**>(object)[index]; }

// Calls the function that our layout puts in a slot, on an object of the host's own.
template <typename Result, typename... Arguments>
Result call(std::span<const ggml::Slot> order, ggml::Slot slot, size_t first, void* object,
            Arguments... arguments) {
  void* const function = word_of(object, first + (std::ranges::find(order, slot) - order.begin()));
  return reinterpret_cast<Result (*)(void*, Arguments...)>(function)(object, arguments...);
}

TEST(Abi, TablesMatchTheCpusOwn) {
  using ggml::Slot;
  const ggml::Layout& layout = ggml::known_layouts().front();
  const ggml_backend_ptr stream = open_backend(cpu());
  ggml_backend_buffer_type* const type = ggml_backend_dev_buffer_type(cpu());
  const ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(type, 64));

  EXPECT_EQ(word_of(cpu(), layout.device.size()), ggml_backend_dev_backend_reg(cpu()));
  EXPECT_EQ(word_of(stream.get(), 1 + layout.stream.size()), cpu());
  EXPECT_EQ(word_of(buffer.get(), layout.buffer.size()), type);

  EXPECT_STREQ(call<const char*>(layout.device, Slot::kGetDescription, 0, cpu()),
               ggml_backend_dev_description(cpu()));
  EXPECT_EQ(call<void*>(layout.device, Slot::kGetBufferType, 0, cpu()), type);
  EXPECT_TRUE(call<bool>(layout.device, Slot::kSupportsBufferType, 0, cpu(), type));
  EXPECT_STREQ(call<const char*>(layout.stream, Slot::kGetName, 1, stream.get()), "CPU");
  EXPECT_EQ(call<size_t>(layout.buffer_type, Slot::kGetAlignment, 0, type),
            ggml_backend_buft_get_alignment(type));
  EXPECT_TRUE(call<bool>(layout.buffer_type, Slot::kIsHost, 0, type));
  call<void>(layout.buffer, Slot::kClear, 0, buffer.get(), uint8_t{0x5a});
  EXPECT_EQ(call<uint8_t*>(layout.buffer, Slot::kGetBase, 0, buffer.get())[63], 0x5a);
}

// The launcher turns the other types away before the host starts.
TEST(Abi, TheListedCacheTypesAreThoseThatCanBeWritten) {
  for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    const bool is_number = ggml_is_quantized(type) || std::ranges::count(kFloatTypes, type) > 0;
    if (ggml_blck_size(type) == 0 || !is_number) continue;
    const Inputs in;
    const ggml_tensor* const store = ggml_set_rows(in, ggml_new_tensor_2d(in, type, 256, 8),
                                                   ggml_new_tensor_2d(in, GGML_TYPE_F32, 256, 1),
                                                   ggml_new_tensor_1d(in, GGML_TYPE_I64, 1));
    EXPECT_EQ(ggml_backend_dev_supports_op(device_of("k80"), store),
              std::ranges::count(ggml::kCacheTypes, ggml_type_name(type)) > 0)
        << ggml_type_name(type);
  }
}

}  // namespace
}  // namespace oldflame::testing
