// NVIDIA's libcuda 470.256.02, the last for Kepler. These calls need neither a card nor cuInit.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "abi/cuda.hpp"

namespace oldflame::cuda {
namespace {

constexpr int kBranch = 470;

class RealDriver : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(OLDFLAME_REAL_DRIVER)) {
      const char* const ci = std::getenv("CI");
      ASSERT_FALSE(ci != nullptr && ci == std::string_view("true"))
          << OLDFLAME_REAL_DRIVER " is missing";
      GTEST_SKIP() << OLDFLAME_REAL_DRIVER " is missing; `make test` unpacks it on Debian only";
    }
    library_ = dlopen(OLDFLAME_REAL_DRIVER, RTLD_NOW | RTLD_LOCAL);
    ASSERT_NE(library_, nullptr) << dlerror();
  }

  bool exports(const char* name) const { return dlsym(library_, name) != nullptr; }

  template <typename... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library_, name))(arguments...);
  }

  const char* name_of(Result result) const {
    const char* name = nullptr;
    call("cuGetErrorName", result, &name);
    return name;
  }

 private:
  void* library_ = nullptr;
};

TEST_F(RealDriver, IsCuda11Point4) {
  int version = 0;
  EXPECT_EQ(call("cuDriverGetVersion", &version), Result::kSuccess);
  EXPECT_EQ(version, 11040);
  EXPECT_FALSE(exports("cuLaunchKernelEx"));
}

TEST_F(RealDriver, ExportsEveryRequiredCall) {
#define EXPECT_EXPORTED(name, parameters) EXPECT_TRUE(exports(#name));
  OLDFLAME_CUDA_REQUIRED_CALLS(EXPECT_EXPORTED)
}

TEST_F(RealDriver, ExportsTheOptionalCallsOfItsBranch) {
#define EXPECT_EXPORTED_FROM(name, parameters, first) EXPECT_EQ(exports(#name), (first) <= kBranch);
  OLDFLAME_CUDA_OPTIONAL_CALLS(EXPECT_EXPORTED_FROM)
}

TEST_F(RealDriver, NamesEveryResultAsWeDo) {
#define EXPECT_NAMED(name, nvidia_name, value) EXPECT_STREQ(name_of(Result::name), #nvidia_name);
  OLDFLAME_CUDA_RESULTS(EXPECT_NAMED)
}

}  // namespace
}  // namespace oldflame::cuda
