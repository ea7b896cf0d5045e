// Against stand-ins for cuBLAS and cuDNN, which read their arguments as the libraries' manuals say
// and compute on the emulated card.
#include <map>
#include <nlohmann/json.hpp>

#include "bench/report.hpp"
#include "support.hpp"

namespace oldflame::testing {
namespace stand_ins {
namespace {

using ops::DType;
using ops::Tensor;

struct Session {
  ops::Context context{card("k80"), {.scratch_bytes = 1 << 20}};
};
int objects = 0;

template <typename T>
int create(T** made) {
  *made = new T;
  ++objects;
  return 0;
}
template <typename T>
int destroy(T* own) {
  delete own;
  --objects;
  return 0;
}

// Column-major.
int sgemm(Session* session, int transpose_a, int transpose_b, int m, int n, int k,
          const float* alpha, ops::DevicePtr a, int lda, ops::DevicePtr b, int ldb,
          const float* beta, ops::DevicePtr c, int ldc) {
  const auto matrix = [](ops::DevicePtr data, int transposed, int rows, int columns, int leading) {
    const Tensor stored =
        Tensor::contiguous(data, DType::kF32, {leading, transposed != 0 ? rows : columns});
    return (transposed != 0 ? stored.transposed(0, 1) : stored).slice(0, 0, rows);
  };
  const Tensor out = matrix(c, 0, m, n, ldc);
  run(session->context, ops::Gemm{out,
                                  matrix(b, transpose_b, k, n, ldb),
                                  matrix(a, transpose_a, m, k, lda),
                                  out,
                                  {},
                                  *alpha,
                                  *beta});
  session->context.stream().synchronize();
  return 0;
}

int set_tensor(Tensor* tensor, int format, int type, int n, int c, int h, int w) {
  const DType half = type == 2 ? DType::kF16 : DType::kBF16;
  *tensor = Tensor::contiguous(0, type == 0 ? DType::kF32 : half, {w, h, c, n});
  return format;
}
int set_filter(Tensor* tensor, int type, int format, int k, int c, int h, int w) {
  return set_tensor(tensor, format, type, k, c, h, w);
}
int set_sliding(ops::Sliding* sliding, int pad_h, int pad_w, int u, int v, int dilation_h,
                int dilation_w, int mode, int /*compute_type*/) {
  *sliding = {2, {v, u}, {pad_w, pad_h}, {dilation_w, dilation_h}};
  return mode == 1 ? 0 : 9;
}
int set_groups(ops::Sliding* sliding, int groups) {
  sliding->groups = groups;
  return 0;
}
// Algorithm 0 wants too much memory, 1 writes nothing, 2 works and the others are not supported.
int workspace_size(Session* /*session*/, Tensor* /*first*/, Tensor* /*second*/,
                   ops::Sliding* /*sliding*/, Tensor* /*out*/, int algorithm, size_t* bytes) {
  *bytes = algorithm == 0 ? size_t{1} << 40 : 256;
  return algorithm <= 2 ? 0 : 9;
}
template <int kPass>
int convolve(Session* session, const float* /*alpha*/, Tensor* first, ops::DevicePtr first_data,
             Tensor* second, ops::DevicePtr second_data, ops::Sliding* sliding, int algorithm,
             void* /*workspace*/, size_t /*bytes*/, const float* /*beta*/, Tensor* out,
             ops::DevicePtr out_data) {
  EXPECT_NE(algorithm, 0);
  if (algorithm != 2) return 0;
  first->data = first_data;
  second->data = second_data;
  out->data = out_data;
  const ops::Step passes[] = {
      ops::Convolution{*out, *first, *second, *sliding},
      ops::Convolution{
          .out = *out, .in = *second, .weights = *first, .sliding = *sliding, .transposed = true},
      ops::ConvolutionBackwardFilter{*out, *first, *second, *sliding}};
  run(session->context, passes[kPass]);
  session->context.stream().synchronize();
  return 0;
}

int refuse() { return 8; }
int accept() { return 0; }

template <typename Function>
void* address(Function* function) {
  return reinterpret_cast<void*>(function);
}

using Table = std::map<std::string, void*>;

Table working() {
  return {{"cublasCreate_v2", address(create<Session>)},
          {"cublasDestroy_v2", address(destroy<Session>)},
          {"cublasSetMathMode", address(accept)},
          {"cublasSgemm_v2", address(sgemm)},
          {"cublasSgemmEx", address(refuse)},
          {"cudnnCreate", address(create<Session>)},
          {"cudnnDestroy", address(destroy<Session>)},
          {"cudnnCreateTensorDescriptor", address(create<Tensor>)},
          {"cudnnDestroyTensorDescriptor", address(destroy<Tensor>)},
          {"cudnnCreateFilterDescriptor", address(create<Tensor>)},
          {"cudnnDestroyFilterDescriptor", address(destroy<Tensor>)},
          {"cudnnCreateConvolutionDescriptor", address(create<ops::Sliding>)},
          {"cudnnDestroyConvolutionDescriptor", address(destroy<ops::Sliding>)},
          {"cudnnSetTensor4dDescriptor", address(set_tensor)},
          {"cudnnSetFilter4dDescriptor", address(set_filter)},
          {"cudnnSetConvolution2dDescriptor", address(set_sliding)},
          {"cudnnSetConvolutionGroupCount", address(set_groups)},
          {"cudnnGetConvolutionForwardWorkspaceSize", address(workspace_size)},
          {"cudnnGetConvolutionBackwardDataWorkspaceSize", address(workspace_size)},
          {"cudnnGetConvolutionBackwardFilterWorkspaceSize", address(workspace_size)},
          {"cudnnConvolutionForward", address(convolve<0>)},
          {"cudnnConvolutionBackwardData", address(convolve<1>)},
          {"cudnnConvolutionBackwardFilter", address(convolve<2>)}};
}

bench::Report report_with(const std::map<std::string, Table>& installed,
                          const std::vector<std::string>& only) {
  bench::Plan plan = tiny_plan(only);
  plan.libraries = [&](const std::string& file) -> bench::Symbols {
    if (!installed.contains(file)) return {};
    return [&table = installed.at(file)](const char* name) {
      return table.contains(name) ? table.at(name) : nullptr;
    };
  };
  ops::Context context(card("k80"), {.scratch_bytes = 2 << 20});
  return bench::run(context, plan);
}

TEST(Vendor, TheNewestLibraryThatStartsIsTimedOnTheSameJob) {
  const bench::Report report =
      report_with({{"libcublas.so.12", {{"cublasCreate_v2", address(refuse)}}},
                   {"libcublas.so.11", working()},
                   {"libcudnn.so.8", working()}},
                  {"gemm.F32", "conv."});
  const auto json = json_of(report);
  ASSERT_GT(report.outcomes.size(), 8);
  for (const auto& one : json["cases"]) {
    const auto& vendor = one.at("vendor");
    ASSERT_FALSE(vendor.contains("problem")) << one.dump();
    EXPECT_EQ(vendor["library"], one["name"] == "gemm.F32" ? "cuBLAS" : "cuDNN");
    EXPECT_DOUBLE_EQ(vendor["speedup"].get<double>() * one["measured"]["seconds"].get<double>(),
                     vendor["seconds"].get<double>());
  }
  EXPECT_PRED2(holds, row_of(report, report.outcomes.back()), "x cuDNN's speed");
  EXPECT_EQ(objects, 0);
}

TEST(Vendor, ALibraryThatFailsIsReportedAndFailsNoCase) {
  Table idle = working();
  idle["cublasSgemm_v2"] = address(accept);
  const bench::Report report = report_with(
      {{"libcublas.so.10", idle}, {"libcudnn.so.9", {{"cudnnCreate", address(refuse)}}}},
      {"gemm.F32", "gemm.BF16", "conv.1x1"});
  EXPECT_TRUE(report.passed());
  EXPECT_PRED2(holds, row_of(report, report.outcomes.at(0)), "cuBLAS: its result differs");
  EXPECT_PRED2(holds, row_of(report, report.outcomes.at(1)), "cublasSgemmEx gave status 8");
  EXPECT_PRED2(holds, row_of(report, report.outcomes.at(2)), "cuDNN: no installed version starts");
}

TEST(Vendor, AnAbsentLibraryIsLeftOut) {
  const bench::Report report = report_with({}, {"gemm.F32"});
  EXPECT_TRUE(report.passed());
  EXPECT_FALSE(report.outcomes.at(0).vendor);
  EXPECT_FALSE(bench::open_installed("liboldflame-absent.so"));
  EXPECT_NE(bench::open_installed("libm.so.6")("cos"), nullptr);
  EXPECT_TRUE(bench::default_plan(false).libraries);
  EXPECT_FALSE(bench::default_plan(true).libraries);
}

}  // namespace
}  // namespace stand_ins
}  // namespace oldflame::testing
