// The execution provider of one session.
#pragma once

#include "onnxruntime/partition.hpp"
#include "onnxruntime/program.hpp"

namespace oldflame::onnx {

class Provider : public OrtEp {
 public:
  // The card has been prepared.
  Provider(Card& card, Options options);

 private:
  struct Compiled;

  void claim(const OrtGraph* source, OrtEpGraphSupportInfo* support);
  std::unique_ptr<Compiled> compile(const OrtGraph* source, const OrtNode* fused);

  Workspace workspace_;
  Fallbacks fallbacks_;
  bool has_compiled_ = false;
};

// The nodes that run one by one: copies to and from the CPU's part of a graph, If, Loop and Scan.
const OrtKernelRegistry* kernel_registry();

}  // namespace oldflame::onnx
