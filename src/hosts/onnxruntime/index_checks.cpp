#include "onnxruntime/index_checks.hpp"

#include "onnxruntime/card.hpp"
#include "onnxruntime/pass.hpp"
#include "ops/indexing/gather_scatter.hpp"

namespace oldflame::onnx {

void IndexRange::require_all(const Ints& indices) const {
  for (const int64_t index : indices) {
    require((kind == kEitherEnd ? -extent : 0) <= index && index < end(),
            "the {} {} is outside an axis of {} elements", kind == kLength ? "length" : "index",
            index, extent);
  }
}

uint32_t Call::list_check(const Value& indices, IndexRange range) {
  if (indices.elements() == 0) return 0;
  if (indices.is_known() || indices.is_constant()) {
    range.require_all(ints(indices));
    return 0;
  }
  IndexChecks& all = pass_.index_checks;
  // Each layer of a decoder looks up the same positions.
  for (const IndexChecks::Check& done : all.checks) {
    if (done.storage.lock() == indices.storage && done.range == range &&
        done.view.offset == indices.offset && done.view.shape == indices.shape &&
        done.view.strides == indices.strides) {
      return 0;
    }
  }
  all.checks.push_back({&node, range, indices, indices.storage, indices.storage->input});
  all.checks.back().view.storage.reset();
  if (indices.storage->input >= 0) return 0;
  if (all.report == 0) {
    constexpr int64_t kBytes = sizeof(ops::BadIndexReport);
    all.report = (*this)(literal_bytes(DType::kU8, {kBytes}, std::vector<std::byte>(kBytes))).data;
  }
  return static_cast<uint32_t>(all.checks.size());
}

void Call::check_indices(const Value& indices, IndexRange range) {
  const uint32_t check = list_check(indices, range);
  if (check == 0) return;
  const ops::Index index = {.indices = (*this)(indices),
                            .size = std::max<int64_t>(range.end(), 0),
                            .wrap = range.kind == IndexRange::kEitherEnd};
  run(ops::ReportBadIndex{index, pass_.index_checks.report, check});
}

void Call::check_indices(const Value& indices, ops::Places& places, size_t which) {
  ops::Index& index = places.indices.at(which);
  if (places.origin.elements() == 0) return check_indices(indices, {index.size});
  index.check = list_check(indices, {index.size});
  if (index.check != 0) index.report = pass_.index_checks.report;
}

void IndexChecks::clear_report(Card& card) const {
  if (report != 0) card.main().stream().fill(report, 0, sizeof(ops::BadIndexReport));
}

void IndexChecks::require_none_bad(Card& card, const std::vector<Value>& inputs) const {
  // The inputs come by another stream, so this overlaps the card's work.
  for (const Check& check : checks) {
    if (check.input < 0) continue;
    Value indices = check.view;
    indices.storage = inputs[check.input].storage;
    bring_to_host(card, *indices.storage);
    naming(*check.node, [&] { check.range.require_all(indices.read<int64_t>()); });
  }
  if (report == 0) return;
  card.main().stream().synchronize();
  ops::BadIndexReport found;
  card.download(&found, report, sizeof found);
  if (found.check == 0) return;
  const Check& failed = checks.at(found.check - 1);
  naming(*failed.node, [&] { failed.range.require_all({found.value}); });
}

}  // namespace oldflame::onnx
