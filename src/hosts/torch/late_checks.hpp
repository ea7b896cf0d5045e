// Checks of values on the card that do not make the host wait, as CUDA's kernels assert.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "torch/card.hpp"

namespace oldflame::pytorch {

// `holds` is one truth value on the current card. Call it before queuing the work that relies on
// it, which must be harmless whatever the answer.
void check_later(const at::Tensor& holds, std::string message);
// Waits for the answer and raises at once, unless the stream is capturing.
void check_soon(const at::Tensor& holds, std::string message);

// For a kernel of the current stream that checks for itself, at no cost in launches.
struct LateReport {
  runtime::DevicePtr address;  // of a kernels::BadIndexReport
  uint32_t check;              // what a failure stores there
};
// The report's value replaces any "{}" in the message. Each distinct message is kept for good.
LateReport late_report(const std::string& message);
std::string with_value(std::string message, int64_t value);

// For a queue that is to replay kernels which may report.
void watch_late_reports(Queue& queue);
// Call one of these before each wait, or event, that a result may be read after.
void fetch_late_reports(Queue& queue);
void fetch_late_reports(const Card& card);

// Raises for a check that has failed. Call it after each wait, so that no result is read first.
void raise_late_failure();

}  // namespace oldflame::pytorch
