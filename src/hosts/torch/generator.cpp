#include "torch/generator.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/Functions.h>

#include <cstring>

#include "torch/card.hpp"
#include "torch/graphs/graph.hpp"

namespace oldflame::pytorch {
namespace {

class PhiloxGenerator final : public c10::GeneratorImpl {
 public:
  PhiloxGenerator(c10::DeviceIndex index, RandomState state)
      : GeneratorImpl({kDeviceType, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {
    sequence_->state = state;
  }

  RandomState next(uint64_t count) {
    Graph* const graph = current_graph();
    return graph != nullptr ? graph->random().draw(sequence_, count) : sequence_->advance(count);
  }

  void set_current_seed(uint64_t value) override { move_to({value, 0}); }
  void set_offset(uint64_t offset) override { move_to({current_seed(), offset}); }
  uint64_t get_offset() const override {
    refuse_in_capture("reading a generator's offset");
    return sequence_->advance(0).offset;
  }
  uint64_t current_seed() const override { return sequence_->advance(0).seed; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return current_seed();
  }

  // The layout is that of CUDA's generator, so that a checkpoint made with either loads here.
  void set_state(const c10::TensorImpl& bytes) override {
    RandomState state{};
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state, "the state of an oldflame generator has ",
                sizeof state, " bytes, not ", bytes.numel(), ". Take it from get_state().");
    std::memcpy(&state, bytes.data(), sizeof state);
    if (Graph* const graph = capturing()) return graph->random().rewind(sequence_, state);
    TORCH_CHECK(!CapturedRandom::is_bookmark(state),
                "this state of a generator was taken in a capture, and means nothing outside it");
    move_to(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    Graph* const graph = capturing();
    const RandomState state =
        graph != nullptr ? graph->random().bookmark(sequence_) : sequence_->advance(0);
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state, sizeof state);
    return bytes.getIntrusivePtr();
  }

  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    TORCH_CHECK(other->device().type() == kDeviceType, "Expected the state of a '", kDeviceType,
                "' generator, but found one of '", other->device().type(), "'");
    sequence_ = static_cast<const PhiloxGenerator&>(*other).sequence_;
  }
  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    const auto twin = c10::make_intrusive<PhiloxGenerator>(device_.index(), RandomState{});
    twin->sequence_ = sequence_;
    return twin;
  }

 private:
  Graph* capturing() const { return current_graph(device_.index()); }
  void refuse_in_capture(const char* what) const {
    if (Graph* const graph = capturing()) graph->refuse(what, "Do it before or after a replay.");
  }

  void move_to(RandomState state) {
    refuse_in_capture("seeding a generator");
    const std::scoped_lock lock(sequence_->mutex);
    sequence_->state = state;
  }

  GeneratorImpl* clone_impl() const override {
    refuse_in_capture("cloning a generator");
    return new PhiloxGenerator(device_.index(), sequence_->advance(0));
  }

  CapturedRandom::Sequence sequence_ = std::make_shared<RandomSequence>();
};

struct CardGenerators {
  std::mutex mutex;
  std::map<c10::DeviceIndex, at::Generator> made;
  std::optional<uint64_t> seed;  // for those that are yet to be made
};

CardGenerators& card_generators() {
  static auto& generators = *new CardGenerators;
  return generators;
}

}  // namespace

RandomState RandomSequence::advance(uint64_t count) {
  const std::scoped_lock lock(mutex);
  return {state.seed, std::exchange(state.offset, state.offset + count)};
}

RandomState next_random(const std::optional<at::Generator>& generator, uint64_t count) {
  at::Generator source = generator && generator->defined() ? *generator : default_generator(-1);
  TORCH_CHECK(source.device().type() == kDeviceType, "Expected a '", kDeviceType,
              "' device type for generator but found '", source.device().type(),
              "'. Make it with torch.Generator(device).");
  const std::scoped_lock lock(source.mutex());
  return source.get<PhiloxGenerator>()->next(count);
}

SavedRandom save_random(RandomState state) {
  const auto on_host = [](uint64_t number) {
    return at::scalar_tensor(static_cast<int64_t>(number), at::kLong);
  };
  SavedRandom saved = {on_host(state.seed), on_host(state.offset)};
  if (Graph* const graph = current_graph()) graph->random().save(state, saved);
  return saved;
}

RandomState load_random(const SavedRandom& saved) {
  const SavedRandom on_host = {saved.seed.to(at::kCPU, at::kLong),
                               saved.offset.to(at::kCPU, at::kLong)};
  const RandomState state = {static_cast<uint64_t>(on_host.seed.item<int64_t>()),
                             static_cast<uint64_t>(on_host.offset.item<int64_t>())};
  Graph* const graph = current_graph();
  return graph != nullptr ? graph->random().load(on_host) : state;
}

at::Generator new_generator(c10::DeviceIndex index) {
  return at::make_generator<PhiloxGenerator>(index, RandomState{c10::default_rng_seed_val, 0});
}

const at::Generator& default_generator(c10::DeviceIndex index) {
  if (index < 0) index = current_card();
  CardGenerators& all = card_generators();
  const std::scoped_lock lock(all.mutex);
  at::Generator& generator = all.made[index];
  if (!generator.defined()) {
    const uint64_t seed = all.seed ? *all.seed : c10::detail::getNonDeterministicRandom();
    generator = at::make_generator<PhiloxGenerator>(index, RandomState{seed, 0});
  }
  return generator;
}

void seed_all(uint64_t seed) {
  CardGenerators& all = card_generators();
  const std::scoped_lock lock(all.mutex);
  all.seed = seed;
  for (auto& [index, generator] : all.made) {
    const std::scoped_lock own(generator.mutex());
    generator.set_current_seed(seed);
  }
}

}  // namespace oldflame::pytorch
