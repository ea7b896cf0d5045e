#include <iostream>
#include <thread>
#include <tuple>
#include <vector>

#include "runtime/allocator.hpp"
#include "runtime/buffer.hpp"
#include "runtime/machine.hpp"
#include "runtime/modules.hpp"
#include "support/environment.hpp"

namespace oldflame::runtime {
namespace {

using testing::card;

constexpr size_t kMiB = size_t{1} << 20;

TEST(Machine, DescribesEachCard) {
  const DeviceInfo& k80 = card("k80").info();
  EXPECT_EQ(k80.name, "Tesla K80");
  EXPECT_EQ(k80.capability, 37);
  EXPECT_EQ(k80.target, 35);
  EXPECT_TRUE(k80.emulated);
  EXPECT_NEAR(2 * k80.fma_per_second, 4.37e12, 1e10);
  EXPECT_NEAR(k80.bytes_per_second, 240e9, 1e9);
  EXPECT_EQ(k80.uuid.size(), 40U);
  EXPECT_NE(k80.uuid, card("m40").info().uuid);
  EXPECT_NE(k80.pci_address, card("m40").info().pci_address);
}

void print_machine() {
  std::cerr << machine().devices.size() << " usable";
  for (const std::string& problem : machine().problems) std::cerr << "; " << problem;
}

TEST(Machine, SaysWhyACardIsLeftOut) {
  EXPECT_IN_NEW_PROCESS(print_machine, "0 usable; .*found no card", "OLDFLAME_EMULATE=none");
  EXPECT_IN_NEW_PROCESS(print_machine, "0 usable; .*Kepler needs driver 470",
                        "OLDFLAME_EMULATE=k80@535");
  EXPECT_IN_NEW_PROCESS(print_machine, "CUDA_VISIBLE_DEVICES is '9'", "CUDA_VISIBLE_DEVICES=9");
  EXPECT_IN_NEW_PROCESS(print_machine, "0 usable; .*is a Fermi card", "OLDFLAME_EMULATE=fermi@390");
  EXPECT_IN_NEW_PROCESS(print_machine, "older than 418.*Install branch 470",
                        "OLDFLAME_EMULATE=k80@410");
  EXPECT_IN_NEW_PROCESS(print_machine, "1 usable; Tesla K80 .* cannot run the pascal kernels",
                        "OLDFLAME_EMULATE=k80,v100", "OLDFLAME_KERNELS=pascal");
  EXPECT_IN_NEW_PROCESS(print_machine, "0 usable; OLDFLAME_SAFE: 'maybe'", "OLDFLAME_SAFE=maybe");
}

// A quantised tiled product takes three modules on each target.
void print_modules_of_one_product() {
  Device& device = *machine().devices.at(0);
  EXPECT_EQ(device.modules().loaded().cubins + device.modules().loaded().ptx, 0);
  ops::Context context(device);
  testing::expect_pass(context, selftest::qgemm_check({ops::DType::kQ4_0, 64, 64, 40}));
  std::cerr << "sm_" << device.info().target << ": " << device.modules().loaded().cubins
            << " cubins, " << device.modules().loaded().ptx << " PTX";
}

TEST(Machine, NamesAComputeModeThatKeepsUsOut) {
  const auto open = [] {
    try {
      testing::card("k80").context();
    } catch (const driver::Error& error) {
      std::cerr << error.what();
    }
  };
  EXPECT_IN_NEW_PROCESS(open, "PROHIBITED.*nvidia-smi -c", "OLDFLAME_EMULATOR_COMPUTE_MODE=2");
  EXPECT_IN_NEW_PROCESS(open, "another process.*EXCLUSIVE", "OLDFLAME_EMULATOR_COMPUTE_MODE=3");
}

// Half precision takes a module more, for the ranges of the weights.
TEST(Modules, LoadOnFirstUseAsCubinsWherePossible) {
  const auto body = print_modules_of_one_product;
  EXPECT_IN_NEW_PROCESS(body, "sm_35: 3 cubins, 0 PTX", "OLDFLAME_EMULATE=k80");
  EXPECT_IN_NEW_PROCESS(body, "sm_70: 4 cubins, 0 PTX", "OLDFLAME_EMULATE=v100@495");
  EXPECT_IN_NEW_PROCESS(body, "sm_60: 4 cubins, 0 PTX", "OLDFLAME_EMULATE=p40",
                        "OLDFLAME_KERNELS=p100");
}

TEST(Modules, FallBackToPtx) {
  const auto body = print_modules_of_one_product;
  EXPECT_IN_NEW_PROCESS(body, "sm_30: 0 cubins, 3 PTX", "OLDFLAME_EMULATE=gtx770");
  EXPECT_IN_NEW_PROCESS(body, "sm_70: 0 cubins, 4 PTX", "OLDFLAME_EMULATE=v100@418");
  EXPECT_IN_NEW_PROCESS(body, "sm_35: 0 cubins, 3 PTX", "OLDFLAME_EMULATE=k80", "OLDFLAME_SAFE=1");
  EXPECT_IN_NEW_PROCESS(body, "sm_35: 0 cubins, 3 PTX", "OLDFLAME_EMULATE=v100",
                        "OLDFLAME_KERNELS=kepler");
}

TEST(Modules, StayCubinsWhenCachedBlocksHaveFilledTheCard) {
  const auto body = [] {
    Stream stream(*machine().devices.at(0));
    std::ignore = Buffer(stream, kMiB).size();
    print_modules_of_one_product();
  };
  EXPECT_IN_NEW_PROCESS(body, "sm_35: 3 cubins, 0 PTX", "OLDFLAME_EMULATE=k80",
                        "OLDFLAME_EMULATOR_FAIL=cuModuleLoadDataEx:1=2");
}

TEST(Streams, AnEventOrdersWorkAcrossStreams) {
  Device& device = card("m40");
  Stream writer(device);
  Stream reader(device);
  const Buffer buffer(writer, 4);
  const PinnedBuffer host(device, 4);
  Event written(device);
  writer.fill(buffer.address(), 0x5A, 4);
  writer.record(written);
  reader.wait(written);
  reader.download(host.data(), buffer.address(), 4);
  reader.synchronize();
  EXPECT_EQ(*static_cast<uint32_t*>(host.data()), 0x5A5A5A5AU);
  EXPECT_TRUE(written.done());
}

TEST(Streams, AnyThreadMayUseThem) {
  Stream stream(card("p40"));
  auto buffer = std::make_unique<Buffer>(stream, 1, Reuse::kNever);
  uint8_t value = 0;
  std::thread([&] {
    stream.fill(buffer->address(), 7, 1);
    stream.download(&value, buffer->address(), 1);
    buffer.reset();
  }).join();
  EXPECT_EQ(value, 7);
}

TEST(Allocator, ReusesABlockOnlyWhenItsWorkCannotBeOvertaken) {
  Stream first(card("p100"));
  Stream second(card("p100"));
  DevicePtr address = 0;
  {
    const Buffer buffer(first, 100'000);
    address = buffer.address();
    first.fill(address, 1, buffer.size());
  }
  EXPECT_EQ(Buffer(first, 99'000).address(), address);
  const Buffer while_busy(second, 100'000);
  EXPECT_NE(while_busy.address(), address);
  first.synchronize();
  EXPECT_EQ(Buffer(second, 100'000).address(), address);
}

TEST(Allocator, GivesUpItsCacheBeforeItGivesUp) {
  Device& device = card("gtx770");
  Stream stream(device);
  device.allocator().empty_cache();
  const size_t free = device.free_bytes();
  {
    const Buffer cached(stream, 1200 * kMiB);
  }
  EXPECT_EQ(device.allocator().cached_bytes(), 1200 * kMiB);
  EXPECT_EQ(device.free_bytes(), free);
  {
    const Buffer larger(stream, 1500 * kMiB, Reuse::kNever);
    EXPECT_EQ(device.allocator().cached_bytes(), 0U);
    EXPECT_THROW(Buffer(stream, 1000 * kMiB), OutOfMemory);
    EXPECT_THROW(Buffer(stream, SIZE_MAX), OutOfMemory);
  }
  EXPECT_EQ(device.free_bytes(), free);
}

}  // namespace
}  // namespace oldflame::runtime
