// The self-check before a card's first use.
#include <algorithm>
#include <filesystem>

#include "kernels/embedded_modules.hpp"
#include "runtime/stats.hpp"
#include "support/environment.hpp"

namespace oldflame::testing {
namespace {

using selftest::Scope;

class FirstUse : public ::testing::Test {
 protected:
  FirstUse() { set_variables({"XDG_CACHE_HOME=" + cache_.string()}); }
  ~FirstUse() override { std::filesystem::remove_all(cache_); }

  // Why a V100 is refused when one of its modules stores nothing, or "" if it is not.
  static std::string refusal_with_faulty(std::string_view module, Scope scope) {
    const runtime::Device& v100 = card("v100");
    const auto image =
        std::ranges::find_if(kernels::embedded_modules(), [&](const kernels::EmbeddedModule& each) {
          return each.module == module && each.target == v100.info().target;
        });
    if (image == kernels::embedded_modules().end()) return "there is no such module";
    char* const ptx = const_cast<char*>(kernels::ptx_of(*image));
    const std::string sound = ptx;
    for (size_t at = 0; (at = sound.find("st.global", at)) != std::string::npos; ++at) {
      const size_t start = sound.rfind('\n', at) + 1;
      std::fill(ptx + start, ptx + sound.find(';', at) + 1, ' ');
    }
    std::string refusal;
    try {
      // A device of its own has loaded no module yet.
      runtime::Device device(v100.handle(), v100.info());
      selftest::check_once(device, scope, true);
    } catch (const std::runtime_error& error) {
      refusal = error.what();
    }
    std::ranges::copy(sound, ptx);
    return refusal;
  }

  static void expect_caught(Scope scope, std::initializer_list<std::string_view> modules) {
    for (const std::string_view module : modules) {
      const std::string refusal = refusal_with_faulty(module, scope);
      EXPECT_NE(refusal.find("failed its self-check"), std::string::npos) << module << refusal;
      // The module loaded, and its results gave it away.
      EXPECT_NE(refusal.find("but should be within"), std::string::npos) << module << refusal;
    }
  }

 private:
  std::filesystem::path cache_ =
      ::testing::TempDir() + "oldflame-cache-" + std::to_string(getpid());
};

TEST_F(FirstUse, IsUncountedAndRememberedForEachCardAndKindOfHost) {
  const auto says = [](std::string_view id, Scope scope) {
    ::testing::internal::CaptureStderr();
    selftest::check_once(card(id), scope, false);
    return ::testing::internal::GetCapturedStderr();
  };
  const int64_t launches_before = runtime::stats().launches;
  EXPECT_EQ(says("gt720", Scope::kGgml), "oldflame: GeForce GT 720 passed its self-check\n");
  EXPECT_EQ(says("gt720", Scope::kGgml), "");
  EXPECT_EQ(says("gt720", Scope::kTensors), "oldflame: GeForce GT 720 passed its self-check\n");
  EXPECT_EQ(says("gt720", Scope::kTensors), "");
  EXPECT_EQ(says("k80", Scope::kGgml), "oldflame: Tesla K80 passed its self-check\n");
  EXPECT_EQ(runtime::stats().launches, launches_before);
}

TEST_F(FirstUse, CatchesAFaultyModuleOfEachKindThatPyTorchAndOnnxRuntimeUse) {
  expect_caught(Scope::kTensors,
                {"gemm_simt_f32", "gemv", "gemm_tensor_cores", "winograd", "depthwise_2d",
                 "pointwise", "pointwise_f32", "pointwise_half", "reduce", "gather", "layer_norm",
                 "int8_gemm", "quantize_linear"});
}

TEST_F(FirstUse, CatchesAFaultyModuleOfEachKindThatGgmlUses) {
  expect_caught(Scope::kGgml, {"qgemv_q4_k", "qgemm_q8_0", "flash_decoding_f16", "pointwise",
                               "pointwise_f32", "rms_norm", "rope", "copy", "im2col", "reduce"});
}

TEST_F(FirstUse, SparesAHostTheModulesOfTheOthers) {
  EXPECT_EQ(refusal_with_faulty("gemm_simt_f32", Scope::kGgml), "");
  EXPECT_EQ(refusal_with_faulty("qgemv_q4_k", Scope::kTensors), "");
}

}  // namespace
}  // namespace oldflame::testing
