// What loading and launching refuse.
#include <algorithm>
#include <array>

#include "harness.hpp"

namespace oldflame::emulator_test {
namespace {

constexpr const char* kStore = "st.global.u32 [%mine], %t;";

TEST(Ptx, VersionMustSuitTheDriver) {
  Gpu gpu("k80@470");
  EXPECT_EQ(gpu.try_load(module_of("", {.version = "7.4"})), Result::kSuccess);
  EXPECT_EQ(gpu.try_load(module_of("", {.version = "7.5"})), Result::kUnsupportedPtxVersion);
  EXPECT_EQ(gpu.log, "Unsupported .version 7.5; current version is '7.4'");
}

TEST(Ptx, TargetMustSuitTheCardAndTheVersion) {
  Gpu gpu("p100");
  EXPECT_EQ(gpu.try_load(module_of("", {30})), Result::kSuccess);
  EXPECT_EQ(gpu.try_load(module_of("", {60})), Result::kSuccess);
  EXPECT_EQ(gpu.try_load(module_of("", {61})), Result::kInvalidPtx);
  EXPECT_EQ(gpu.try_load(module_of("", {60, "4.3"})), Result::kInvalidPtx);
}

struct Gate {
  const char* instruction;
  Header has;
  Header lacks;
};

TEST(Ptx, InstructionsNeedWhatPtxasSaysTheyNeed) {
  const char* mma = R"(mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32
      {%r0,%r1,%r2,%r3,%r4,%r5,%r6,%r7}, {%t,%t}, {%t,%t}, {%t,%t,%t,%t,%t,%t,%t,%t};)";
  Gpu gpu("v100");
  for (const Gate& gate : std::vector<Gate>{
           {"dp4a.s32.s32 %r0, %t, %t, %t;", {61}, {60}},
           {"dp2a.lo.s32.s32 %r0, %t, %t, %t;", {61}, {60}},
           {"fma.rn.f16x2 %r0, %t, %t, %t;", {53}, {52}},
           {"add.f16 %h0, %h1, %h1;", {53}, {52}},
           {"neg.f16x2 %r0, %t;", {60, "6.0"}, {60, "5.0"}},
           {"abs.f16x2 %r0, %t;", {60, "6.5"}, {60, "6.4"}},
           {"ld.global.nc.u32 %r0, [%data];", {32}, {30}},
           {"shf.l.wrap.b32 %r0, %t, %t, 3;", {32}, {30}},
           {"{ .reg .b32 x; lop3.b32 x, %t, %t, %t, 0x80; }", {50}, {37}},
           {"atom.global.add.f64 %d0, [%data], %d1;", {60}, {52}},
           {"atom.global.max.u64 %d0, [%data], %d1;", {32}, {30}},
           {"bar.warp.sync -1;", {35, "6.0"}, {35, "5.0"}},
           {"activemask.b32 %r0;", {35, "6.2"}, {35, "6.0"}},
           {"shfl.bfly.b32 %r0, %t, 1, 31;", {70, "6.3"}, {70, "6.4"}},
           {"@%p0 vote.any.pred %p1, %p0;", {61, "6.4"}, {70, "6.4"}},
           {mma, {70, "6.4"}, {61, "6.4"}},
           {mma, {70, "6.4"}, {70, "6.3"}},
       }) {
    SCOPED_TRACE(gate.instruction);
    const std::string allowed = module_of(gate.instruction, gate.has);
    const std::string refused = module_of(gate.instruction, gate.lacks);
    EXPECT_TRUE(assemble(allowed, std::max(gate.has.target, 35)));
    EXPECT_FALSE(assemble(refused, std::max(gate.lacks.target, 35)));
    EXPECT_NE(gpu.load(allowed), nullptr);
    EXPECT_EQ(gpu.try_load(refused), Result::kInvalidPtx);
    EXPECT_NE(gpu.log.find("requires"), std::string::npos) << gpu.log;
  }
}

TEST(Ptx, NonsenseIsRefused) {
  Gpu gpu;
  EXPECT_EQ(gpu.try_load("hello"), Result::kInvalidImage);
  EXPECT_EQ(gpu.try_load(module_of("frobnicate.b32 %r0;")), Result::kInvalidPtx);
  EXPECT_EQ(gpu.try_load(module_of(".shared .b8 big[49153];")), Result::kInvalidPtx);
  EXPECT_EQ(gpu.try_load(Header().text() + ".entry k(.param .b8 p[4097]) { ret; }"),
            Result::kInvalidPtx);
  EXPECT_EQ(gpu.try_load(Header().text() + ".entry k(.param .b8 p[4096]) { ret; }"),
            Result::kSuccess);
  cuda::Function function = nullptr;
  EXPECT_EQ(gpu.cuModuleGetFunction(&function, gpu.module, "other"), Result::kNotFound);

  // Bodies are decoded when their kernel is first asked for.
  for (const char* body : {"add.u32 %r0, %r1;", "add.u32 %r0, %r1, %r40;", "add.u64 %d0, %r1, 1;",
                           "bra nowhere;", "add.oddly.f32 %r0, %t, %t;", "add %r0, %t, %t;",
                           "ld.v2.u32 {%r0}, [%data];", "mov.b32 1, %t;"}) {
    must(gpu.try_load(module_of(body)));
    EXPECT_EQ(gpu.cuModuleGetFunction(&function, gpu.module, "test"), Result::kInvalidPtx) << body;
  }
}

TEST(Ptx, TruncatedTextIsRefused) {
  Gpu gpu;
  const std::string ptx =
      module_of("/* a */ { again: @!%p0 bra again; } // b\n" + std::string(kStore));
  for (size_t length = ptx.find(".entry") + 1; length < ptx.rfind('}'); ++length) {
    EXPECT_EQ(gpu.try_load(ptx.substr(0, length)), Result::kInvalidPtx) << length;
  }
}

TEST(Launches, KeepToGridAndBlockLimits) {
  Gpu gpu;
  cuda::Function kernel = gpu.load(module_of(""));
  const auto launch = [&](std::array<unsigned, 3> grid, std::array<unsigned, 3> block) {
    DevicePtr data = 0;
    std::array<void*, 1> arguments = {&data};
    return gpu.cuLaunchKernel(kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2], 0,
                              gpu.stream, arguments.data(), nullptr);
  };
  EXPECT_EQ(launch({0x7FFFFFFF, 65535, 65535}, {16, 1, 64}), Result::kSuccess);
  EXPECT_EQ(launch({0x80000000, 1, 1}, {1, 1, 1}), Result::kInvalidValue);
  EXPECT_EQ(launch({1, 65536, 1}, {1, 1, 1}), Result::kInvalidValue);
  EXPECT_EQ(launch({1, 1, 0}, {1, 1, 1}), Result::kInvalidValue);
  EXPECT_EQ(launch({1, 1, 1}, {1, 1, 65}), Result::kInvalidValue);
  EXPECT_EQ(launch({1, 1, 1}, {33, 32, 1}), Result::kInvalidValue);
  kernel = gpu.load(module_of("", {.directives = ".maxntid 16, 4 .minnctapersm 2"}));
  EXPECT_EQ(launch({1, 1, 1}, {64, 1, 1}), Result::kSuccess);
  EXPECT_EQ(launch({1, 1, 1}, {13, 5, 1}), Result::kInvalidValue);
  kernel = gpu.load(module_of("", {.directives = ".reqntid 16, 4"}));
  EXPECT_EQ(launch({1, 1, 1}, {16, 4, 1}), Result::kSuccess);
  EXPECT_EQ(launch({1, 1, 1}, {64, 1, 1}), Result::kInvalidValue);
}

TEST(Launches, KeepToSharedMemoryAndLiveModules) {
  Gpu gpu;
  cuda::Function kernel = gpu.load(module_of(".shared .b8 tile[49000];"));
  EXPECT_EQ(gpu.launch(kernel, 0, {32, 1, 152}), Result::kSuccess);
  EXPECT_EQ(gpu.launch(kernel, 0, {32, 1, 153}), Result::kLaunchOutOfResources);
  EXPECT_EQ(gpu.launch(kernel, 0, {32, 1, 49153}), Result::kInvalidValue);
  EXPECT_EQ(gpu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, gpu.stream, nullptr, nullptr),
            Result::kInvalidValue);
  must(gpu.cuModuleUnload(gpu.module));
  EXPECT_EQ(gpu.launch(kernel, 0), Result::kInvalidHandle);
}

// Registers a copy that is gone by the time the cubin is loaded.
void pair(const Gpu& gpu, const std::string& cubin, const std::string& ptx) {
  auto* pair_images = reinterpret_cast<cuda::PairImages*>(gpu.symbol(cuda::kPairImagesSymbol));
  pair_images(std::string(cubin).data(), cubin.size(), std::string(ptx).c_str());
}

TEST(Cubins, LoadByArchitectureAndDriver) {
  struct Case {
    const char* machine;
    int arch;
    Result result;
  };
  for (const auto& [machine, arch, result] :
       std::vector<Case>{{"k80", 35, Result::kSuccess},
                         {"k80@450", 35, Result::kSuccess},
                         {"k80@440", 35, Result::kInvalidImage},
                         {"gtx770", 35, Result::kNoBinaryForGpu},
                         {"m40", 35, Result::kNoBinaryForGpu},
                         {"m40", 50, Result::kSuccess},
                         {"p100", 61, Result::kNoBinaryForGpu},
                         {"p40@535", 60, Result::kSuccess},
                         {"v100", 70, Result::kSuccess}}) {
    SCOPED_TRACE(machine);
    Gpu gpu(machine);
    // Newer PTX than these drivers compile, which is no obstacle to a cubin.
    const std::string ptx = module_of(kStore, {arch, "7.8"});
    const std::string cubin = assemble(ptx, arch).value();
    pair(gpu, cubin, ptx);
    ASSERT_EQ(gpu.try_load(cubin), result);
    if (result == Result::kSuccess) {
      EXPECT_EQ(gpu.run(gpu.function(), Words(4), {4}).words, (Words{0, 1, 2, 3}));
    }
  }
}

TEST(Cubins, NeedTheirOwnTwin) {
  Gpu gpu;
  pair(gpu, assemble(module_of(""), 35).value(), module_of(""));
  EXPECT_EQ(gpu.try_load(assemble(module_of(kStore), 35).value()), Result::kInvalidImage);
}

TEST(Cubins, BringTheirRegistersAndSharedMemory) {
  // Volatile accesses keep 100 values live at once.
  std::string loads =
      ".reg .b32 %v<100>; .shared .align 4 .b8 tile[40000]; st.volatile.shared.u32 [tile], %t;";
  std::string stores;
  for (int i = 0; i < 100; ++i) {
    loads += "ld.volatile.u32 %v" + std::to_string(i) + ", [%mine];";
    stores += "st.volatile.u32 [%mine], %v" + std::to_string(i) + ";";
  }
  const std::string cubin = assemble(module_of(loads + stores), 35).value();
  Gpu gpu;
  // This twin needs neither, so the limits can only come from the cubin.
  pair(gpu, cubin, module_of(""));
  cuda::Function kernel = gpu.load(cubin);
  EXPECT_EQ(gpu.launch(kernel, 0, {512}), Result::kSuccess);
  EXPECT_EQ(gpu.launch(kernel, 0, {513}), Result::kLaunchOutOfResources);
  EXPECT_EQ(gpu.launch(kernel, 0, {32, 1, 9152}), Result::kSuccess);
  EXPECT_EQ(gpu.launch(kernel, 0, {32, 1, 9153}), Result::kLaunchOutOfResources);
}

}  // namespace
}  // namespace oldflame::emulator_test
