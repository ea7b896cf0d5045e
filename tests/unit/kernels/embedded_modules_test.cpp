#include "kernels/embedded_modules.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <sstream>

namespace oldflame::testing {
namespace {

std::string compiled_file(const std::string& name) {
  std::ostringstream bytes;
  if (name != "none") bytes << std::ifstream(OLDFLAME_KERNELS_FOLDER "/" + name).rdbuf();
  return std::move(bytes).str();
}

TEST(Images, HoldExactlyWhatWasCompiled) {
  std::ifstream listing(OLDFLAME_KERNELS_FOLDER "/images.txt");
  std::map<uint64_t, std::string_view> text_of_digest;
  for (const kernels::EmbeddedModule& image : kernels::embedded_modules()) {
    std::string module, ptx, cubin;
    int target = 0;
    ASSERT_TRUE(listing >> module >> target >> ptx >> cubin);
    ASSERT_EQ(image.module, module);
    ASSERT_EQ(image.target, target);
    const char* const text = kernels::ptx_of(image);
    EXPECT_TRUE(text == compiled_file(ptx)) << ptx;
    EXPECT_TRUE(kernels::cubin_of(image) == compiled_file(cubin)) << cubin;
    EXPECT_EQ(kernels::cubin_of(image).empty(), target == 30) << cubin;
    EXPECT_TRUE(text_of_digest.emplace(image.digest, text).first->second == text) << ptx;
    EXPECT_EQ(kernels::ptx_of(image), text) << "it was decompressed twice";
  }
  EXPECT_TRUE((listing >> std::ws).eof());
}

}  // namespace
}  // namespace oldflame::testing
